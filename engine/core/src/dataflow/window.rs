//! Windows of event time, built on keyed state and timers.

use std::fmt;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::keyed::{KeyedStream, OwnedKey};
use super::open_windows::OpenWindows;
use super::stream::Stream;
use crate::ids::TimeDomain;
use crate::operator::{KeySelector, State, Timers};
use crate::record::{Either, OneOf, Record};

/// The most windows that may overlap. A record is added to each of its windows, so this bounds its
/// cost.
const OVERLAP_MAX: i64 = 10_000;

/// A span of event time, in milliseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// Its first millisecond.
    pub start: i64,
    /// The millisecond after its last.
    pub end: i64,
}

/// How to cut event time into windows that each hold an `S`. Lengths are whole milliseconds.
///
/// [`KeyedStream::window`] and [`KeyedStream::join`] take these.
///
/// ```
/// # use std::time::Duration;
/// # use resurge::Windows;
/// let minute = Duration::from_secs(60);
/// let each_minute = Windows::<u64>::tumbling(minute);
/// let last_hour = Windows::<u64>::sliding(60 * minute, minute);
/// let visits = Windows::session(30 * minute, |clicks: &mut u64, later| *clicks += later);
/// ```
pub struct Windows<S>(Shape<S>);

pub(super) enum Shape<S> {
    Sliding { size: i64, slide: i64 },
    Session { gap: i64, merge: fn(&mut S, S), admits_late: bool },
}

impl<S> Windows<S> {
    /// Windows of one size, end to end from the epoch.
    pub fn tumbling(size: Duration) -> Self {
        Self::sliding(size, size)
    }

    /// Windows of one size that start at each multiple of `slide`. At most 10,000 may overlap.
    pub fn sliding(size: Duration, slide: Duration) -> Self {
        Self(Shape::Sliding { size: milliseconds(size), slide: milliseconds(slide) })
    }

    /// Each window ends once `gap` has passed without a record. When a record bridges two,
    /// `merge` adds the later to the earlier.
    pub fn session(gap: Duration, merge: fn(&mut S, S)) -> Self {
        Self(Shape::Session { gap: milliseconds(gap), merge, admits_late: false })
    }

    /// Lets a record that is behind the watermark join a session that is still open, if it lies within
    /// the gap of one. That session may then reach back over one that has been emitted.
    ///
    /// Other windows always take a record while they are open, so it changes nothing for them.
    #[must_use]
    pub fn admit_late(mut self) -> Self {
        if let Shape::Session { admits_late, .. } = &mut self.0 {
            *admits_late = true;
        }
        self
    }

    pub(super) fn shape(&self) -> Shape<S> {
        self.0
    }

    /// Has the job refused if these windows, of the operator `name`, are not possible.
    pub(super) fn check<T: Record, K>(&self, name: &str, keyed: &KeyedStream<T, K>) {
        let stream = &keyed.stream;
        if keyed.lifetime.is_some() {
            let hint = "leave the expiry out, since a window's state goes when it is emitted";
            stream.refuse(format!("the windows of {name:?} cannot expire"), hint);
        }
        let is_possible = match self.0 {
            Shape::Sliding { size, slide } => {
                (1..=size).contains(&slide) && size / slide <= OVERLAP_MAX
            }
            Shape::Session { gap, .. } => gap > 0,
        };
        if !is_possible {
            let hint = "whole milliseconds above 0, and a slide from a 10,000th of the size up to the size";
            stream.refuse(format!("the windows of {name:?} are not possible"), hint);
        }
    }

    pub(super) fn size_and_slide(&self) -> Option<(i64, i64)> {
        match self.0 {
            Shape::Sliding { size, slide } => Some((size, slide)),
            Shape::Session { .. } => None,
        }
    }

    /// Checkpoints store this text, and a start compares it.
    pub(super) fn definition(&self) -> String {
        match self.0 {
            Shape::Sliding { size, slide } if size == slide => {
                format!("tumbling windows of {size} ms")
            }
            Shape::Sliding { size, slide } => {
                format!("windows of {size} ms that slide by {slide} ms")
            }
            Shape::Session { gap, .. } => format!("sessions with a gap of {gap} ms"),
        }
    }
}

impl<S> Clone for Windows<S> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<S> fmt::Debug for Windows<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Windows");
        match &self.0 {
            Shape::Sliding { size, slide } => {
                fields.field("size_ms", size).field("slide_ms", slide)
            }
            Shape::Session { gap, .. } => fields.field("gap_ms", gap),
        }
        .finish()
    }
}

/// The length in milliseconds. If that is not a whole number, this is 0, which is refused later.
pub(super) fn milliseconds(length: Duration) -> i64 {
    let whole = length.subsec_nanos().is_multiple_of(1_000_000);
    if whole { i64::try_from(length.as_millis()).unwrap_or(0) } else { 0 }
}

impl<S> Clone for Shape<S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Shape<S> {}

impl<S: Default> Shape<S> {
    /// Calls `add` for each open window of a record of this time. Gives false if the record is late.
    #[inline(always)]
    pub(super) fn add(
        self,
        state: &mut State<'_, OpenWindows<S>>,
        timers: &mut Timers<'_>,
        time: i64,
        add: impl FnMut(&mut S),
    ) -> bool {
        let watermark = timers.watermark();
        if self.is_late(state.get(), time, watermark) {
            timers.count_late();
            return false;
        }
        let open = state.or_default();
        let armed = open.first().map(|window| window.end);
        self.assign(open, time, watermark, add);
        // One timer, at the end of the key's first window, is enough: each firing sets the next.
        let end = open.at(0).0.end;
        if armed.is_none_or(|armed| end < armed) {
            timers.set(end);
        }
        true
    }

    #[inline]
    fn is_late(self, open: Option<&OpenWindows<S>>, time: i64, watermark: i64) -> bool {
        match self {
            Self::Sliding { size, slide } => {
                time < watermark && last_start(time, slide).saturating_add(size) <= watermark
            }
            // An older record might belong to a session that has already been emitted.
            Self::Session { admits_late: false, .. } => time < watermark,
            Self::Session { gap, .. } => {
                let joins =
                    |(it, _): &(Window, S)| it.start < time.saturating_add(gap) && time < it.end;
                time < watermark && !open.is_some_and(|open| open.iter().any(joins))
            }
        }
    }

    /// Calls `add` for each window of `time` that is still open.
    #[inline]
    fn assign(
        self,
        open: &mut OpenWindows<S>,
        time: i64,
        watermark: i64,
        mut add: impl FnMut(&mut S),
    ) {
        match self {
            Self::Sliding { size, slide } => {
                // Most records belong to their key's newest window, and a division is slow.
                let newest = open.last_mut().filter(|(window, _)| {
                    // A start that saturated at `i64::MIN` is not a multiple of the slide.
                    (i64::MIN + 1..=time).contains(&window.start)
                        && time < window.start.saturating_add(slide)
                        && window.end == window.start.saturating_add(size)
                });
                let last = match newest {
                    Some((window, state)) if size == slide && window.end > watermark => {
                        return add(state);
                    }
                    Some((window, _)) => window.start,
                    None => last_start(time, slide),
                };
                let starts = std::iter::successors(Some(last), |start| start.checked_sub(slide));
                let windows = starts.map(|start| Window { start, end: start.saturating_add(size) });
                for window in
                    windows.take_while(|window| window.end > time.max(watermark).min(i64::MAX - 1))
                {
                    add(open.or_default(window));
                }
            }
            Self::Session { gap, merge, .. } => {
                let own = Window { start: time, end: time.saturating_add(gap) };
                let place = open.count_while(|window| window.end <= own.start);
                let overlaps = |open: &OpenWindows<S>, place| {
                    open.get(place).is_some_and(|window| window.start < own.end)
                };
                if !overlaps(open, place) {
                    open.insert(place, (own, S::default()));
                }
                // A session is at least as long as the gap, so a record can bridge only two.
                let bridged = if overlaps(open, place + 1) { open.remove(place + 1) } else { None };
                let (window, state) = open.at(place);
                *window =
                    Window { start: window.start.min(own.start), end: window.end.max(own.end) };
                add(state);
                if let Some((later, later_state)) = bridged {
                    window.end = later.end;
                    merge(state, later_state);
                }
            }
        }
    }
}

/// At a timer: takes the key's first window if that has ended, and sets the timer for the next.
#[inline(always)]
pub(super) fn close_first<S>(
    state: &mut State<'_, OpenWindows<S>>,
    timers: &mut Timers<'_>,
    time: i64,
) -> Option<(Window, S)> {
    let open = state.get_mut()?;
    let closed = if open.at(0).0.end <= time { open.remove(0) } else { None };
    match open.first() {
        Some(window) => timers.set(window.end),
        None => drop(state.take()),
    }
    closed
}

#[inline]
fn last_start(time: i64, slide: i64) -> i64 {
    time.saturating_sub(time.rem_euclid(slide))
}

/// Gives each side a stream of its own.
pub(super) fn split<L: Record, R: Record>(both: Stream<OneOf<L, R>>) -> (Stream<L>, Stream<R>) {
    both.fork(|either, left, right| match either {
        Either::Left(view) => left.emit(view),
        Either::Right(view) => right.emit(view),
    })
}

/// What a window operator gives: its results, and the records that came too late for any window.
pub(super) type WithLate<U, T> = (Stream<U>, Stream<T>);

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    /// Adds each record to its key's windows, and emits each window once the watermark reaches its
    /// end. The second stream has the records whose windows had all been emitted, which for
    /// sessions is any record older than the watermark, unless they [admit](Windows::admit_late) it.
    ///
    /// `time` gives a record's event time. A later window operator should take `end - 1` as a result's.
    ///
    /// ```
    /// use std::time::Duration;
    /// use resurge::connectors::{Discard, Generator};
    /// use resurge::{Config, Dataflow, Windows};
    ///
    /// let flow = Dataflow::new("clicks per second");
    /// let clicks = Generator::new(10_000, |n| (n % 7, n as i64)).timed(|n| n as i64);
    /// let (counts, late) = flow.source("clicks", clicks).key_by(|(user, _)| user).window(
    ///     "count",
    ///     Windows::tumbling(Duration::from_secs(1)),
    ///     |(_, time)| *time,
    ///     |count: &mut u64, _| *count += 1,
    /// );
    /// counts.sink("counts", Discard::new());
    /// late.sink("late", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn window<S>(
        self,
        name: &str,
        windows: Windows<S>,
        time: impl Fn(&T::View<'_>) -> i64 + Clone + Send + 'static,
        mut add: impl FnMut(&mut S, &T::View<'_>) + Clone + Send + 'static,
    ) -> WithLate<(OwnedKey<T, K>, Window, S), T>
    where
        S: Default + Serialize + DeserializeOwned + 'static,
    {
        windows.check(name, &self);
        let shape = windows.0;
        let both = self
            .process_with_timers::<OpenWindows<S>, OneOf<(OwnedKey<T, K>, Window, S), T>>(
                name,
                move |state, timers, view, out| {
                    if !shape.add(state, timers, time(&view), |state| add(state, &view)) {
                        out.emit(Either::Right(view));
                    }
                },
                |key, state, timers, time, out| {
                    // A program with early results may have left wall-clock timers.
                    if timers.firing() == Some(TimeDomain::Event)
                        && let Some((window, result)) = close_first(state, timers, time)
                    {
                        out.emit(Either::Left((key.to_owned(), window, result)));
                    }
                },
            );
        both.define_windows(windows.definition());
        split(both)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn windows_of(
        shape: Windows<Vec<i64>>,
        times: &[i64],
        watermark: i64,
    ) -> Vec<(i64, i64, Vec<i64>)> {
        let mut open = OpenWindows::default();
        times
            .iter()
            .for_each(|&time| shape.0.assign(&mut open, time, watermark, |seen| seen.push(time)));
        open.iter().map(|(window, seen)| (window.start, window.end, seen.clone())).collect()
    }

    #[test]
    fn a_record_goes_into_each_sliding_window_that_is_still_open() {
        let sliding = || Windows::sliding(Duration::from_millis(10), Duration::from_millis(5));
        let expected = [(-10, 0, vec![-1]), (-5, 5, vec![0, -1]), (0, 10, vec![0])];
        assert_eq!(windows_of(sliding(), &[0, -1], i64::MIN), expected);
        assert_eq!(windows_of(sliding(), &[7], 10), [(5, 15, vec![7])]);
        assert!(!sliding().0.is_late(None, 7, 14) && sliding().0.is_late(None, 7, 15));
        assert_eq!(windows_of(sliding(), &[i64::MIN, i64::MAX], i64::MIN).len(), 3);
    }

    #[test]
    fn a_restored_window_of_another_size_takes_no_record() {
        let mut open = OpenWindows::One((Window { start: 0, end: 2 }, 1));
        Windows::tumbling(Duration::from_millis(10)).0.assign(&mut open, 5, 0, |count| *count += 1);
        assert!(
            open.iter().eq(&[(Window { start: 0, end: 2 }, 1), (Window { start: 0, end: 10 }, 1)])
        );
    }

    #[test]
    fn a_record_bridges_two_sessions_and_a_full_gap_parts_them() {
        let session = Windows::session(Duration::from_millis(10), |seen: &mut Vec<i64>, later| {
            seen.extend(later)
        });
        let expected = [(0, 28, vec![0, 9, 18]), (28, 38, vec![28])];
        assert_eq!(windows_of(session, &[18, 0, 28, 9], i64::MIN), expected);
    }
}
