//! Names for tasks, checkpoints, clocks and ranges of keys.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// Keys are hashed into this many groups, the unit that moves when a job is rescaled.
pub(crate) const KEY_GROUPS: usize = 1 << GROUP_BITS;
const GROUP_BITS: u32 = 10;

/// The most tasks that a stage can have: each owns at least one key group.
pub const MAX_PARALLELISM: usize = KEY_GROUPS;

/// One task of one stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskId {
    pub stage: usize,
    pub index: usize,
}

/// Checkpoints are numbered from 1, so the default stands for "none yet".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CheckpointId(pub u64);

/// The cut between what a checkpoint covers and what it does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Barrier {
    pub id: CheckpointId,
    /// The latest completed checkpoint, so that a lost notice does no harm (I3).
    pub completed: CheckpointId,
    /// Wait behind queued data instead of overtaking it.
    pub aligned: bool,
    /// Cease input after the snapshot, until the outcome is known.
    pub synchronous: bool,
    /// The checkpoint is to become a savepoint.
    pub savepoint: bool,
}

/// How far event time has come in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Watermark {
    /// No timely record older than this will follow. Times are milliseconds since the epoch.
    At(i64),
    /// There is nothing to read for now, so other streams need not wait for this one.
    Idle,
}

impl Watermark {
    /// Holds event time back altogether.
    pub const START: Self = Self::At(i64::MIN);
}

/// One of a job's two clocks. Both count milliseconds since the epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeDomain {
    /// The time of the records, which watermarks move on.
    Event,
    /// The time of the machine.
    Wall,
}

pub(crate) const DOMAINS: [TimeDomain; 2] = [TimeDomain::Event, TimeDomain::Wall];

/// A value for each clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByDomain<T>(pub [T; 2]);

impl<T> ByDomain<T> {
    #[inline]
    pub fn from_fn(make: impl FnMut(TimeDomain) -> T) -> Self {
        Self(DOMAINS.map(make))
    }
}

impl<T> Index<TimeDomain> for ByDomain<T> {
    type Output = T;

    #[inline]
    fn index(&self, domain: TimeDomain) -> &T {
        &self.0[domain as usize]
    }
}

impl<T> IndexMut<TimeDomain> for ByDomain<T> {
    #[inline]
    fn index_mut(&mut self, domain: TimeDomain) -> &mut T {
        &mut self.0[domain as usize]
    }
}

/// A key's hash. It travels with the record, so a key is hashed once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyHash(pub u32);

impl KeyHash {
    /// The least hash in `group`.
    pub fn first_in(group: usize) -> Self {
        Self((group as u32) << (u32::BITS - GROUP_BITS))
    }

    #[inline]
    pub fn group(self) -> usize {
        (self.0 >> (u32::BITS - GROUP_BITS)) as usize
    }

    /// The task whose [`GroupRange`] holds this key.
    #[inline]
    pub fn task(self, parallelism: usize) -> usize {
        (self.group() * parallelism) >> GROUP_BITS
    }
}

/// A place in a table of keyed state.
#[derive(Clone, Copy, Default)]
pub struct BucketIndex {
    pub shard: u32,
    pub bucket: u32,
}

impl BucketIndex {
    pub(crate) fn next(self) -> Self {
        Self { bucket: self.bucket + 1, ..self }
    }
}

/// The key groups from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupRange {
    pub start: usize,
    pub end: usize,
}

impl GroupRange {
    pub fn of_task(index: usize, parallelism: usize) -> Self {
        let first = |task: usize| (task * KEY_GROUPS).div_ceil(parallelism);
        Self { start: first(index), end: first(index + 1) }
    }

    pub fn count(self) -> usize {
        self.end - self.start
    }

    #[inline]
    pub fn contains(self, group: usize) -> bool {
        group.wrapping_sub(self.start) < self.count()
    }

    pub fn overlap(self, other: Self) -> Option<Self> {
        let (start, end) = (self.start.max(other.start), self.end.min(other.end));
        (start < end).then_some(Self { start, end })
    }

    /// What is left on either side once `hole` is taken out.
    pub fn without(self, hole: Self) -> impl Iterator<Item = Self> {
        let sides = [Self { start: 0, end: hole.start }, Self { start: hole.end, end: KEY_GROUPS }];
        sides.into_iter().filter_map(move |side| self.overlap(side))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_group_is_routed_to_the_one_task_that_owns_it() {
        for parallelism in (1..40).chain([1000, MAX_PARALLELISM]) {
            let mut next = 0;
            for task in 0..parallelism {
                let range = GroupRange::of_task(task, parallelism);
                assert!(range.start == next && range.count() > 0);
                for group in range.start..range.end {
                    assert_eq!(KeyHash::first_in(group).task(parallelism), task);
                }
                next = range.end;
            }
            assert_eq!(next, KEY_GROUPS);
        }
    }

    #[test]
    fn a_hole_leaves_at_most_two_sides() {
        let range = |start, end| GroupRange { start, end };
        let left = |hole| range(10, 20).without(hole).collect::<Vec<_>>();
        assert_eq!(left(range(12, 15)), [range(10, 12), range(15, 20)]);
        assert_eq!(left(range(0, 15)), [range(15, 20)]);
        assert_eq!(left(range(30, 40)), [range(10, 20)]);
        assert_eq!(left(range(10, 20)), []);
    }
}
