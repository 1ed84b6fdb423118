//! Timers: each key's own, and the queue that orders a task's by time.
//!
//! A key's timers are stored with its state, so they are checkpointed and rescaled with it. The
//! queue is only an index, and is rebuilt after a restore.

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::times::Times;
use crate::ids::{GroupRange, KeyHash};
use crate::metrics::{Rare, TaskCounters};

const TIMERS_PREFETCHED: usize = 4;
/// How many of the latest timers of one time are searched for one that is cancelled.
const SEARCHED_MAX: usize = 64;

/// Event time in one task.
pub(crate) struct TimerQueue {
    /// A cancelled timer that is too far back to look for stays until its time, and is then skipped.
    due: BTreeMap<i64, Vec<KeyHash>>,
    time: i64,
    first_group: usize,
    /// How far each key group's time had come before the restore.
    floors: Vec<i64>,
    ended: bool,
    counters: Arc<TaskCounters>,
}

impl TimerQueue {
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
            due: BTreeMap::new(),
            time,
            first_group: groups.start,
            floors,
            ended: false,
            counters,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    pub(super) fn advance(&mut self, time: i64) {
        self.time = self.time.max(time);
    }

    /// At the end of input every timer is due.
    pub(super) fn end(&mut self) {
        self.ended = true;
    }

    /// The handle to one key's `times`.
    #[inline]
    pub(super) fn timers<'a>(&'a mut self, hash: KeyHash, times: &'a mut Times) -> Timers<'a> {
        Timers { times, hash, timer_queue: self, _local: PhantomData }
    }

    pub(super) fn add(&mut self, time: i64, hash: KeyHash) {
        self.due.entry(time).or_default().push(hash);
    }

    /// Drops a cancelled timer now. A job that moves its timeout with every record would otherwise
    /// keep one entry per record.
    fn withdraw(&mut self, time: i64, hash: KeyHash) {
        let Entry::Occupied(mut hashes) = self.due.entry(time) else { return };
        let mut latest = hashes.get().iter().enumerate().rev().take(SEARCHED_MAX);
        if let Some((place, _)) = latest.find(|(_, other)| **other == hash) {
            hashes.get_mut().swap_remove(place);
        }
        if hashes.get().is_empty() {
            hashes.remove();
        }
    }

    /// The key of a timer that fires a few places from now.
    pub(super) fn upcoming(&self) -> Option<KeyHash> {
        self.due.values().next()?.iter().nth_back(TIMERS_PREFETCHED).copied()
    }

    pub(super) fn pop_due(&mut self) -> Option<(i64, KeyHash)> {
        let mut first =
            self.due.first_entry().filter(|first| self.ended || *first.key() <= self.time)?;
        let (time, hash) = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        // The end of input is never saved, but how far it has moved time must be.
        self.time = self.time.max(time);
        Some((time, hash))
    }

    pub(super) fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        let overdue = self.due.keys().next().is_some_and(|&time| time <= self.time);
        Rare::CheckpointAmongTimers.reached_if(overdue);
        let times: Vec<_> = self.floors.iter().map(|floor| self.time.max(*floor)).collect();
        let mut start = self.first_group;
        let range = |same: &[i64]| {
            start += same.len();
            (GroupRange { start: start - same.len(), end: start }, same[0])
        };
        times.chunk_by(i64::eq).map(range).collect()
    }
}

/// The current key's timers. Times are event time, in milliseconds since the epoch.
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
    times: &'a mut Times,
    hash: KeyHash,
    timer_queue: &'a mut TimerQueue,
    /// Neither `Send` nor `Sync`, so that it may come to hold what belongs to one core.
    _local: PhantomData<*const ()>,
}

impl fmt::Debug for Timers<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timers").field("watermark", &self.watermark()).finish_non_exhaustive()
    }
}

impl Timers<'_> {
    /// Sets a timer, which fires once the watermark reaches `time`. A key has one for each time.
    pub fn set(&mut self, time: i64) {
        if self.times.insert(time) {
            self.timer_queue.add(time, self.hash);
        }
    }

    /// Removes the timer for `time`, if there is one.
    pub fn cancel(&mut self, time: i64) {
        if self.times.contains(time) {
            self.times.remove(time);
            self.timer_queue.withdraw(time, self.hash);
        }
    }

    /// How far event time has come for this key. A restart never turns it back. After the end of
    /// input it is `i64::MAX` and every timer fires, so a timer that sets another should look here.
    #[inline]
    pub fn watermark(&self) -> i64 {
        let TimerQueue { time, first_group, floors, ended, .. } = &*self.timer_queue;
        if *ended { i64::MAX } else { floors[self.hash.group() - first_group].max(*time) }
    }

    /// Clears a timer that the queue has just given out.
    pub(super) fn clear_fired(&mut self, time: i64) {
        self.times.remove(time);
    }

    /// Counts a record in [`Stats::late_records`](crate::Stats::late_records), as windows do.
    pub fn count_late(&self) {
        self.timer_queue.counters.late_records.add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_that_is_put_off_leaves_nothing_behind_and_spares_a_key_of_the_same_hash() {
        let mut timer_queue = TimerQueue::new(GroupRange::of_task(0, 1), &[], Arc::default());
        let (hash, mut busy, mut quiet) = (KeyHash(7), Times::default(), Times::default());
        timer_queue.timers(hash, &mut quiet).set(5);
        for time in 0..100 {
            let mut timers = timer_queue.timers(hash, &mut busy);
            timers.cancel(time - 1);
            timers.cancel(time - 1);
            timers.set(time);
        }
        timer_queue.end();
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| timer_queue.pop_due())),
            [(5, hash), (99, hash)]
        );
    }
}
