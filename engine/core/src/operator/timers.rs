//! The clocks of a keyed task, and the handle to one key's timers.
//!
//! A key's timers are stored with its state, so they are checkpointed, evicted and rescaled with it.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use crate::ids::{GroupRange, KeyHash, TimeDomain};
use crate::metrics::TaskCounters;
use crate::state::{TimerIndexes, Times};

pub(crate) struct Clocks {
    /// Event time.
    time: i64,
    /// As of the start of this step.
    pub(super) wall: i64,
    /// The clock of the timer that is firing.
    pub(super) firing: Option<TimeDomain>,
    first_group: usize,
    /// How far each key group's time had come before the restore.
    floors: Vec<i64>,
    ended: bool,
    counters: Arc<TaskCounters>,
}

impl Clocks {
    pub(crate) fn new(
        groups: GroupRange,
        restored: &[(GroupRange, i64)],
        counters: Arc<TaskCounters>,
    ) -> Self {
        let mut floors = vec![i64::MIN; groups.count()];
        for (range, time) in restored {
            floors[range.start - groups.start..range.end - groups.start].fill(*time);
        }
        let time = floors.iter().copied().min().unwrap_or(i64::MIN);
        Self {
            time,
            wall: i64::MIN,
            firing: None,
            first_group: groups.start,
            floors,
            ended: false,
            counters,
        }
    }

    #[inline]
    pub(super) fn advance(&mut self, time: i64) {
        self.time = self.time.max(time);
    }

    /// At the end of input every timer is due.
    pub(super) fn end(&mut self) {
        self.ended = true;
    }

    #[inline]
    pub(super) fn due_until(&self, domain: TimeDomain) -> i64 {
        match domain {
            _ if self.ended => i64::MAX,
            TimeDomain::Event => self.time,
            TimeDomain::Wall => self.wall,
        }
    }

    pub(super) fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        let times: Vec<_> = self.floors.iter().map(|floor| self.time.max(*floor)).collect();
        let mut start = self.first_group;
        let range = |same: &[i64]| {
            start += same.len();
            (GroupRange { start: start - same.len(), end: start }, same[0])
        };
        times.chunk_by(i64::eq).map(range).collect()
    }
}

/// The current key's timers. Times are in milliseconds since the epoch, and are event time unless a
/// method names the wall clock.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow};
/// let flow = Dataflow::new("reminders");
/// let orders = Generator::new(100, |n| (n, n as i64 * 1000)).timed(|n| n as i64 * 1000);
/// flow.source("orders", orders)
///     .key_by(|(order, _)| order)
///     .process_with_timers::<(), String>(
///         "remind",
///         |_, timers, (_, time), _| timers.set(time + 60_000),
///         |order, _, _, _, out| out.emit(format!("order {order} is a minute old")),
///     )
///     .sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
pub struct Timers<'a> {
    hash: KeyHash,
    times: &'a mut Times,
    changed: &'a Cell<bool>,
    index: &'a mut TimerIndexes,
    time: &'a Clocks,
}

impl fmt::Debug for Timers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timers").field("watermark", &self.watermark()).finish_non_exhaustive()
    }
}

impl<'a> Timers<'a> {
    #[inline]
    pub(super) fn new(
        hash: KeyHash,
        times: &'a mut Times,
        changed: &'a Cell<bool>,
        index: &'a mut TimerIndexes,
        time: &'a Clocks,
    ) -> Self {
        Self { hash, times, changed, index, time }
    }
}

impl Timers<'_> {
    /// Sets a timer, which fires once the watermark reaches `time`. A key has one for each time.
    pub fn set(&mut self, time: i64) {
        self.insert(TimeDomain::Event, time);
    }

    /// Removes the timer for `time`, if there is one.
    pub fn cancel(&mut self, time: i64) {
        self.remove(TimeDomain::Event, time);
    }

    /// Sets a timer that fires once the [wall clock](Self::wall_time) reaches `time`, whether or not
    /// records come. A key has one for each time.
    ///
    /// After a restart, overdue timers wait for the restored records, which may cancel them. A stop
    /// saves them. At the end of input they all fire at once, after those of event time, and no new one
    /// is set.
    pub fn set_wall(&mut self, time: i64) {
        if !self.time.ended {
            self.insert(TimeDomain::Wall, time);
        }
    }

    /// Removes the wall-clock timer for `time`, if there is one.
    pub fn cancel_wall(&mut self, time: i64) {
        self.remove(TimeDomain::Wall, time);
    }

    /// The machine's time, as of the start of this batch. It does not fall while the task runs.
    #[inline]
    pub fn wall_time(&self) -> i64 {
        self.time.wall
    }

    /// The clock of the timer that is firing. For a record it is `None`.
    #[inline]
    pub fn firing(&self) -> Option<TimeDomain> {
        self.time.firing
    }

    #[inline]
    fn insert(&mut self, domain: TimeDomain, time: i64) {
        if self.times.insert(domain, time) {
            self.changed.set(true);
            self.index[domain].add(time, self.hash);
        }
    }

    #[inline]
    fn remove(&mut self, domain: TimeDomain, time: i64) {
        if self.times.contains(domain, time) {
            self.times.remove(domain, time);
            self.changed.set(true);
            self.index[domain].withdraw(time, self.hash);
        }
    }

    /// How far event time has come for this key. A restart never turns it back. After the end of
    /// input it is `i64::MAX` and every timer fires, so a timer that sets another should look here.
    #[inline]
    pub fn watermark(&self) -> i64 {
        let Clocks { first_group, floors, .. } = self.time;
        floors[self.hash.group() - first_group].max(self.time.due_until(TimeDomain::Event))
    }

    /// Counts a record in [`Stats::late_records`](crate::Stats::late_records), as windows do.
    pub fn count_late(&self) {
        self.count_late_records(1);
    }

    pub(crate) fn count_late_records(&self, records: u32) {
        self.time.counters.late_records.add(records.into());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::ByDomain;
    use crate::state::TimerIndex;

    #[test]
    fn a_timeout_that_is_put_off_leaves_nothing_behind_and_spares_a_key_of_the_same_hash() {
        let now = Clocks::new(GroupRange::of_task(0, 1), &[], Arc::default());
        let (hash, mut busy, mut quiet) = (KeyHash(7), Times::default(), Times::default());
        let (mut index, changed) = (ByDomain::from_fn(TimerIndex::new), Cell::new(false));
        Timers::new(hash, &mut quiet, &changed, &mut index, &now).set(5);
        for time in 0..100 {
            let mut timers = Timers::new(hash, &mut busy, &changed, &mut index, &now);
            timers.cancel(time - 1);
            timers.cancel(time - 1);
            timers.set(time);
        }
        assert_eq!(
            [4, 5, 98, i64::MAX].map(|until| index[TimeDomain::Event].upcoming(until).count()),
            [0, 1, 1, 2]
        );
    }
}
