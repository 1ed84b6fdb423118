//! Makes buckets resident just before records and timers need them. Nothing here waits.

use super::StateStore;
use crate::channel::Fetch;
use crate::error::Result;
use crate::ids::{KeyHash, TimeDomain};
use crate::metrics::Rare;
use crate::state::table::ErasedTable;
use crate::state::timer_index::NextTimer;

/// As many as the task has registered buffers for.
const LOOKUPS_MAX: usize = 32;
/// How many timers after one that waits have their keys fetched with its own.
const TIMERS_AHEAD: usize = 256;

impl StateStore {
    /// Starts a lookup if the bucket needs one. `is_next` says that the task cannot go on without it.
    #[inline]
    pub(crate) fn fetch(
        &mut self,
        table: &mut impl ErasedTable,
        hash: KeyHash,
        is_next: bool,
    ) -> Result<Fetch> {
        if table.is_resident(hash) { Ok(Fetch::Ready) } else { self.look_up(table, hash, is_next) }
    }

    fn look_up(
        &mut self,
        table: &mut dyn ErasedTable,
        hash: KeyHash,
        is_next: bool,
    ) -> Result<Fetch> {
        if is_next {
            self.awaited = Some(hash);
        }
        if self.lookups.has(hash) {
            return Ok(Fetch::Pending);
        }
        if !self.may_look_up() {
            return Ok(Fetch::Full);
        }
        Rare::MissDuringCheckpoint.reached_if(self.saving.is_for_checkpoint());
        self.lookups_allowed -= 1;
        self.uncounted_misses += 1;
        self.counters.state_misses.add(1);
        self.memory.retry_eviction();
        Ok(if self.lookups.start(hash, &self.layers, table)? {
            Fetch::Ready
        } else {
            Fetch::Pending
        })
    }

    fn may_look_up(&self) -> bool {
        let pending = self.lookups.len();
        // Index pages can be evicted only while no lookup is under way, so let them run out.
        let has_room = pending < LOOKUPS_MAX
            && pending * self.memory.mean_heap() < self.memory.limit / 16
            && !self.has_too_much_index();
        // A step is kept short, and the memory is measured between steps.
        let has_time = self.lookups_allowed > 0 && self.lookups.found_bytes < 4 * self.step_bytes();
        has_time && (pending == 0 || has_room)
    }

    pub(super) fn has_too_much_index(&self) -> bool {
        self.files.index_bytes() > self.memory.limit / 2
    }

    pub(super) fn cancel_lookups(&mut self) {
        self.lookups.clear();
        self.files.release_handles();
    }

    /// Counts processed records as hits, apart from one for each lookup.
    #[inline]
    pub(crate) fn count_input(&mut self, records: usize, bytes: usize) {
        self.memory.heap.count_input(bytes);
        self.expiry.count_input(records);
        let misses = self.uncounted_misses.min(records);
        self.uncounted_misses -= misses;
        self.counters.state_hits.add((records - misses) as u64);
    }

    /// Takes the earliest timer's hint if it is no later than `until`, once its bucket is resident.
    #[inline]
    pub(crate) fn next_timer(
        &mut self,
        table: &mut impl ErasedTable,
        domain: TimeDomain,
        until: i64,
    ) -> Result<NextTimer> {
        let next = self.timers[domain].next(until, &self.layers)?;
        let NextTimer::Due(time, hash) = next else { return Ok(next) };
        if self.fetch(table, hash, true)? == Fetch::Ready {
            return Ok(next);
        }
        Rare::TimerOfStoredKey.reached();
        self.timers[domain].put_back(time, hash);
        self.fetch_upcoming(table, domain, until).map(|()| NextTimer::Waiting)
    }

    /// Drops the earliest hint of event time if its timer is not set, and gives it as due. Gives
    /// `NoneDue` once the index's earliest time is exact.
    pub(crate) fn drop_stale_hint(&mut self, table: &mut impl ErasedTable) -> Result<NextTimer> {
        // This hint does not fire, and must not keep those of its time from being shed.
        let latest = self.timers[TimeDomain::Event].latest;
        let next = self.next_timer(table, TimeDomain::Event, i64::MAX)?;
        self.timers[TimeDomain::Event].latest = latest;
        match next {
            NextTimer::Due(time, hash) if table.has_event_timer(hash, time) => {
                self.timers[TimeDomain::Event].put_back(time, hash);
                Ok(NextTimer::NoneDue)
            }
            other => Ok(other),
        }
    }

    fn fetch_upcoming(
        &mut self,
        table: &mut dyn ErasedTable,
        domain: TimeDomain,
        until: i64,
    ) -> Result<()> {
        for hash in Vec::from_iter(self.timers[domain].upcoming(until).take(TIMERS_AHEAD)) {
            if !table.is_resident(hash) && self.look_up(table, hash, false)? == Fetch::Full {
                break;
            }
        }
        Ok(())
    }
}
