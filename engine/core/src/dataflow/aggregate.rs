//! Windows whose sums can be merged: each record is added once, to its pane, before the exchange.

use std::borrow::Borrow;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keyed::{KeyedStream, OwnedKey};
use super::open_windows::OpenWindows;
use super::slot::Template;
use super::stream::Stream;
use super::window::{Window, Windows, split};
use crate::operator::{Combiner, KeySelector, Partial, Sealed, WINDOW_LENGTH_MAX};
use crate::record::{Either, Key, OneOf, Record};

/// A key, a span of time, and the sum of its records there.
type Sums<T, K, S> = Stream<(OwnedKey<T, K>, Window, S)>;

/// Sliding windows, cut into panes: the longest spans that no window's edge divides.
#[derive(Clone, Copy)]
struct Grid {
    size: i64,
    slide: i64,
    pane: i64,
}

impl Grid {
    fn new((size, slide): (i64, i64)) -> Self {
        let (mut pane, mut rest) = (size, slide);
        while rest > 0 {
            (pane, rest) = (rest, pane % rest);
        }
        Self { size, slide, pane }
    }

    /// The end of the pane's first window that ends after `time`, if it has one.
    #[inline]
    fn next_end(self, pane: Window, time: i64) -> Option<i64> {
        let last = pane.start + self.size;
        let after = time.max(pane.start).min(last);
        let end = after + self.slide - (after - self.size).rem_euclid(self.slide);
        (end <= last).then_some(end)
    }

    /// Adds up the window that ends at `end`, and drops the panes that no later one has.
    #[inline]
    fn close<S: Default>(
        self,
        panes: &mut OpenWindows<S>,
        end: i64,
        merge: impl Fn(&mut S, &S),
    ) -> Option<S> {
        if self.pane == self.size {
            return panes
                .first()
                .filter(|pane| pane.end <= end)
                .and_then(|_| Some(panes.remove(0)?.1));
        }
        let (mut sum, next_start) = (None, end - self.size + self.slide);
        for (_, part) in panes.iter().take_while(|(pane, _)| pane.end <= end) {
            merge(sum.get_or_insert_with(S::default), part);
        }
        while panes.first().is_some_and(|pane| pane.start < next_start) {
            panes.remove(0);
        }
        sum
    }
}

/// Finds the key of a partial sum.
struct PartialKey<K: ?Sized>(PhantomData<fn(&K)>);

impl<K: ?Sized> Sealed for PartialKey<K> {
    type Written = ();
}

impl<K: ?Sized> Clone for PartialKey<K> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<K: Key + ?Sized, S: Serialize + DeserializeOwned + 'static> KeySelector<Partial<K::Owned, S>>
    for PartialKey<K>
{
    type Key = K;

    #[inline]
    fn with_key<R>(&self, partial: &Partial<K::Owned, S>, then: impl FnOnce(&K) -> R) -> R {
        then(partial.key.borrow())
    }
}

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    /// Like [`window`](Self::window), for tumbling or sliding windows whose sums can be merged. It
    /// is much faster where keys repeat or windows overlap.
    ///
    /// Each record is added once, to its *pane*, in the task that has the record. Only those sums
    /// cross to the key's owner, where `merge` adds them up. So the result must not depend on how
    /// the records are grouped or ordered, and `S::default()` must add nothing.
    ///
    /// The second stream has the sums, by pane, of records whose windows had all been emitted.
    ///
    /// ```
    /// use std::time::Duration;
    /// use resurge::connectors::{Discard, Generator};
    /// use resurge::{Config, Dataflow, Windows};
    ///
    /// let flow = Dataflow::new("clicks in the last minute");
    /// let clicks = Generator::new(10_000, |n| (n % 7, n as i64)).timed(|n| n as i64);
    /// let (counts, late) = flow.source("clicks", clicks).key_by(|(user, _)| user).aggregate(
    ///     "count",
    ///     Windows::sliding(Duration::from_secs(60), Duration::from_secs(1)),
    ///     |(_, time)| *time,
    ///     |count: &mut u64, _| *count += 1,
    ///     |count, more| *count += more,
    /// );
    /// counts.sink("counts", Discard::new());
    /// late.sink("late", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn aggregate<S>(
        self,
        name: &str,
        windows: Windows<S>,
        time: impl Fn(&T::View<'_>) -> i64 + Clone + Send + 'static,
        add: impl FnMut(&mut S, &T::View<'_>) + Clone + Send + 'static,
        merge: impl Fn(&mut S, &S) + Clone + Send + 'static,
    ) -> (Sums<T, K, S>, Sums<T, K, S>)
    where
        S: Default + Serialize + DeserializeOwned + 'static,
    {
        windows.check(name, &self);
        let Self { stream, selector, throttle, on_poison, .. } = self;
        let lengths = windows.size_and_slide().filter(|(size, _)| *size <= WINDOW_LENGTH_MAX);
        if lengths.is_none() || on_poison.is_some() {
            let message = format!("{name:?} cannot aggregate sessions, or set records aside");
            stream.refuse(message, "`window` in place of `aggregate`");
        }
        let grid = Grid::new(lengths.unwrap_or((1, 1)));
        let functions = Arc::new(Template::new((selector, time, add)));
        let partials = stream.fuse(|| {
            let functions = functions.clone();
            move |next| Combiner::<T, K, S, _, _>::new(functions.instance(), grid.pane, next)
        });
        let selector = PartialKey::<K::Key>(PhantomData);
        let keyed =
            KeyedStream { stream: partials, selector, throttle, on_poison: None, lifetime: None };
        let merge_panes = merge.clone();
        let both = keyed.process_with_timers::<OpenWindows<S>, OneOf<_, _>>(
            name,
            move |state, timers, Partial { key, start, records, sum }, out| {
                let pane = Window { start, end: start + grid.pane };
                let Some(end) = grid.next_end(pane, timers.watermark()) else {
                    timers.count_late_records(records);
                    return out.emit(Either::Right((key, pane, sum)));
                };
                let panes = state.or_default();
                let place = panes.count_while(|other| *other < pane);
                if panes.get(place) == Some(pane) {
                    return merge(&mut panes.at(place).1, &sum);
                }
                panes.insert(place, (pane, sum));
                // The first pane's timer is enough, since each firing sets the next.
                if place == 0 {
                    timers.set(end);
                }
            },
            move |key, state, timers, end, out| {
                let Some(panes) = state.get_mut() else { return };
                if let Some(sum) = grid.close(panes, end, &merge_panes) {
                    let window = Window { start: end - grid.size, end };
                    out.emit(Either::Left((key.to_owned(), window, sum)));
                }
                match panes.first().and_then(|pane| grid.next_end(pane, end)) {
                    Some(next) => timers.set(next),
                    None => drop(state.take()),
                }
            },
        );
        both.define_windows(format!("{}, by pane", windows.definition()));
        split(both)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pane_is_in_each_window_that_covers_it_and_no_other() {
        for (size, slide) in [(1, 1), (6, 6), (6, 2), (7, 3), (10, 4)] {
            let grid = Grid::new((size, slide));
            for start in (-20..20).map(|number| number * grid.pane) {
                let pane = Window { start, end: start + grid.pane };
                let first = grid.next_end(pane, i64::MIN);
                let ends = std::iter::successors(first, |end| grid.next_end(pane, *end));
                let covers = |end: &i64| end - size <= pane.start && pane.end <= *end;
                assert!(ends.eq((-200..200).map(|number| number * slide + size).filter(covers)));
                assert_eq!(grid.next_end(pane, i64::MAX), None);
            }
        }
    }
}
