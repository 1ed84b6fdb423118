//! Keeps the time by which state expires, and finds the keys in memory that have.
//!
//! A key carries the time of its latest write, and has no timer. An access finds it expired, or a
//! sweep deletes it from the table, or a compaction from the layers.

use super::table::ErasedTable;
use crate::error::Result;
use crate::ids::TimeDomain;

/// A step of a sweep visits about this many keys, besides four for each record since the last.
const SWEEP_KEYS_PER_STEP: usize = 2048;
/// An idle task sweeps no more often than this, in milliseconds of the wall clock.
const WALL_SWEEP_PAUSE_MIN: i64 = 10;

/// How long state outlives its latest write, and by which clock.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    pub milliseconds: i64,
    pub domain: TimeDomain,
}

/// When a key is accessed.
#[derive(Clone, Copy, Default)]
pub(crate) struct Moment {
    /// State that was last written at or before this time has expired.
    pub expired_until: i64,
    /// The time of a write.
    pub now: i64,
}

pub(crate) struct Expiry {
    /// `None` if nothing expires.
    domain: Option<TimeDomain>,
    lifetime: i64,
    /// Every timer of the domain up to this time has fired, and no access is as of an earlier one.
    settled: i64,
    /// An epoch that is not yet durable, and the settled time at its end.
    frozen: Option<(u32, i64)>,
    /// The layers have every write from before this time, and every checkpoint that may yet refer to
    /// a new layer is from this time or later.
    stored: i64,
    /// The next shard of the sweep that is under way.
    hand: Option<usize>,
    next_sweep: i64,
    records: usize,
}

impl Expiry {
    pub(super) fn new(lifetime: Option<Lifetime>) -> Self {
        Self {
            domain: lifetime.map(|lifetime| lifetime.domain),
            lifetime: lifetime.map_or(i64::MAX, |lifetime| lifetime.milliseconds),
            settled: i64::MIN,
            frozen: None,
            stored: i64::MIN,
            hand: None,
            next_sweep: i64::MIN + 1,
            records: 0,
        }
    }

    /// For an access at `time` that sees the state as it was at `as_of`.
    #[inline]
    fn moment(&self, as_of: i64, time: i64) -> Moment {
        let expired_until = as_of.max(self.settled).saturating_sub(self.lifetime);
        Moment { expired_until, now: time.max(self.settled) }
    }

    /// `time` is on the clock by which state expires.
    #[inline]
    pub(crate) fn at(&self, time: i64) -> Moment {
        self.moment(time, time)
    }

    /// For an access that has no event time of its own.
    pub(crate) fn present(&self, wall: i64) -> Moment {
        self.at(if self.domain == Some(TimeDomain::Wall) { wall } else { i64::MIN })
    }

    /// A timer of the same clock sees the state as it was at its time, however late it fires.
    #[inline]
    pub(crate) fn at_timer(&self, domain: TimeDomain, time: i64, wall: i64) -> Moment {
        match domain {
            _ if self.domain != Some(domain) => self.present(wall),
            TimeDomain::Event => self.at(time),
            TimeDomain::Wall => self.moment(time, wall),
        }
    }

    pub(crate) fn settle(&mut self, domain: TimeDomain, time: i64) {
        if self.domain == Some(domain) {
            self.settled = self.settled.max(time);
        }
    }

    /// How far event time has come, if state expires by that.
    pub(crate) fn event_time(&self) -> Option<i64> {
        (self.domain == Some(TimeDomain::Event)).then_some(self.settled)
    }

    /// When `domain`'s clock must have come for the next sweep to begin.
    pub(crate) fn next_sweep(&self, domain: TimeDomain) -> Option<i64> {
        (self.domain == Some(domain) && self.hand.is_none()).then_some(self.next_sweep)
    }

    pub(super) fn count_input(&mut self, records: usize) {
        self.records += records;
    }

    pub(super) fn note_frozen(&mut self, epoch: u32) {
        self.frozen.get_or_insert((epoch, self.settled));
    }

    /// Says whether more may now be dropped from the layers.
    pub(super) fn note_durable(&mut self, durable: u32) -> bool {
        let Some((_, time)) = self.frozen.take_if(|(epoch, _)| *epoch <= durable) else {
            return false;
        };
        std::mem::replace(&mut self.stored, time) < time
    }

    /// A compaction may drop what was last written at or before this time. The present would not do:
    /// a patch in memory may need the value, and so may a checkpoint that is being saved (I19).
    pub(super) fn droppable_until(&self) -> Option<i64> {
        self.stored.checked_sub(self.lifetime).filter(|_| self.domain.is_some())
    }

    /// One step of a sweep, if one is due. Gives how many keys it found expired, if it did anything.
    pub(super) fn sweep(&mut self, table: &mut dyn ErasedTable) -> Result<Option<usize>> {
        let mut budget = SWEEP_KEYS_PER_STEP + 4 * std::mem::take(&mut self.records);
        if self.hand.is_none() && self.settled >= self.next_sweep && table.entries() > 0 {
            // Twice in a lifetime, so that the table holds at most half as much again as is alive.
            let least =
                if self.domain == Some(TimeDomain::Wall) { WALL_SWEEP_PAUSE_MIN } else { 1 };
            let Some(next) = self.settled.checked_add(least.max(self.lifetime / 2)) else {
                return Ok(None);
            };
            (self.hand, self.next_sweep) = (Some(0), next);
        }
        let Some(mut shard) = self.hand else { return Ok(None) };
        let (moment, mut expired) = (self.at(i64::MIN), 0);
        while shard < table.shards() && budget > 0 {
            let (visited, found) = table.expire(shard, moment.expired_until, moment.now)?;
            // A deletion takes several times as long as a visit.
            budget = budget.saturating_sub(1 + visited + found);
            (shard, expired) = (shard + 1, expired + found);
        }
        self.hand = (shard < table.shards()).then_some(shard);
        Ok(Some(expired))
    }
}

/// What a key keeps of its latest write: its time, or `()` if its state never expires.
pub trait WriteTime: Copy + Default + 'static {
    const IS_KEPT: bool;

    fn get(self) -> Option<i64>;
    fn from_stored(time: Option<i64>) -> Self;
}

impl WriteTime for () {
    const IS_KEPT: bool = false;

    #[inline(always)]
    fn get(self) -> Option<i64> {
        None
    }

    #[inline(always)]
    fn from_stored(_: Option<i64>) -> Self {}
}

/// `i64::MIN` stands for no time, which is what state has that was stored before it could expire.
#[derive(Clone, Copy)]
pub(crate) struct Written(i64);

impl Default for Written {
    #[inline]
    fn default() -> Self {
        Self(i64::MIN)
    }
}

impl WriteTime for Written {
    const IS_KEPT: bool = true;

    #[inline(always)]
    fn get(self) -> Option<i64> {
        (self.0 > i64::MIN).then_some(self.0)
    }

    #[inline(always)]
    fn from_stored(time: Option<i64>) -> Self {
        Self(time.unwrap_or(i64::MIN))
    }
}
