//! Windows that also emit what they hold so far.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keyed::{KeyedStream, OwnedKey};
use super::open_windows::OpenWindows;
use super::window::{Window, Windows, WithLate, close_first, milliseconds, split};
use crate::ids::TimeDomain;
use crate::operator::KeySelector;
use crate::record::{Either, OneOf, Record};

/// A key, a window, its value, and whether that is final.
type Update<T, K, S> = (OwnedKey<T, K>, Window, S, bool);

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    /// Like [`window`](Self::window), with early results. At each multiple of `every` on the wall clock,
    /// a key that has had a record since the last one emits a copy of each of its open windows.
    ///
    /// The last field of a result says whether it is the window's final one, which no early one follows.
    /// A session may grow, or merge with another, after an early result. An operator can be changed from
    /// `window` to this and back, and keep its state.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow, Windows};
    /// let flow = Dataflow::new("clicks so far this hour");
    /// let clicks = Generator::new(10_000, |n| (n % 7, n as i64)).timed(|n| n as i64);
    /// let (counts, late) = flow.source("clicks", clicks).key_by(|(user, _)| user).window_early(
    ///     "count",
    ///     Windows::tumbling(Duration::from_secs(3600)),
    ///     Duration::from_secs(5),
    ///     |(_, time)| *time,
    ///     |count: &mut u64, _| *count += 1,
    /// );
    /// counts
    ///     .map(|(user, _, count, is_final)| format!("{user}: {count}, final: {is_final}"))
    ///     .sink("counts", Discard::new());
    /// late.sink("late", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn window_early<S>(
        self,
        name: &str,
        windows: Windows<S>,
        every: Duration,
        time: impl Fn(&T::View<'_>) -> i64 + Clone + Send + 'static,
        mut add: impl FnMut(&mut S, &T::View<'_>) + Clone + Send + 'static,
    ) -> WithLate<Update<T, K, S>, T>
    where
        S: Clone + Default + Serialize + DeserializeOwned + 'static,
    {
        windows.check(name, &self);
        let (shape, every) = (windows.shape(), milliseconds(every));
        if every == 0 {
            let message = format!("{name:?} cannot give early results that often");
            self.stream.refuse(message, "an interval of whole milliseconds above 0");
        }
        let both = self.process_with_timers::<OpenWindows<S>, OneOf<Update<T, K, S>, T>>(
            name,
            move |state, timers, view, out| {
                if !shape.add(state, timers, time(&view), |state| add(state, &view)) {
                    return out.emit(Either::Right(view));
                }
                let now = timers.wall_time();
                timers.set_wall((now - now.rem_euclid(every)).saturating_add(every));
            },
            |key, state, timers, time, out| {
                if timers.firing() == Some(TimeDomain::Wall) {
                    for (window, so_far) in state.get().into_iter().flat_map(OpenWindows::iter) {
                        out.emit(Either::Left((key.to_owned(), *window, so_far.clone(), false)));
                    }
                } else if let Some((window, result)) = close_first(state, timers, time) {
                    out.emit(Either::Left((key.to_owned(), window, result, true)));
                }
            },
        );
        both.define_windows(windows.definition());
        split(both)
    }
}
