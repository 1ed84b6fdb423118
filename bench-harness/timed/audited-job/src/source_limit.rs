//! How a scenario tells its sources, from outside the job, how far and how fast to go.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;

use resurge_workload::Moment;

const SECOND_NS: u128 = 1_000_000_000;
const UNPACED: u64 = 0;

/// How far the sources may go. It counts a stream's records from its very start, all splits
/// together. A new limit allows none.
#[derive(Default)]
pub struct SourceLimit {
    limit: AtomicU64,
    /// Whether the input ends at the limit.
    is_final: AtomicBool,
    rate: AtomicU64,
    opened_at: OnceLock<Moment>,
    emitted: AtomicU64,
    wakers: Mutex<Vec<Waker>>,
}

/// The stream's first `records` records may be emitted.
pub(crate) struct Allowance {
    pub records: u64,
    pub then: Afterwards,
}

pub(crate) enum Afterwards {
    End,
    /// The next record falls due after this long.
    Due(Duration),
    /// The sources are woken when the limit changes.
    Wait,
}

impl SourceLimit {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// Makes record `n` due `n / rate` seconds after the limit was first opened.
    pub fn pace(&self, rate: Option<u64>) {
        self.rate.store(rate.unwrap_or(UNPACED), Relaxed);
        self.wake();
    }

    pub fn open_to(&self, limit: u64) {
        self.opened_at.get_or_init(Moment::now);
        self.limit.store(limit, Release);
        self.wake();
    }

    pub fn end_at(&self, limit: u64) {
        self.open_to(limit);
        self.is_final.store(true, Release);
        self.wake();
    }

    pub fn end_now(&self) {
        self.end_at(0);
    }

    pub fn opened_at(&self) -> Option<Moment> {
        self.opened_at.get().copied()
    }

    /// The records emitted, including those before a restore. A source adds its count only when it
    /// reaches the limit, which keeps this cache line from bouncing between the cores.
    pub fn emitted(&self) -> u64 {
        self.emitted.load(Acquire)
    }

    pub(crate) fn count(&self, records: u64) {
        self.emitted.fetch_add(records, Release);
    }

    /// A source calls this before it first asks for its allowance.
    pub(crate) fn subscribe(&self, waker: &Waker) {
        self.wakers.lock().expect("no holder panics").push(waker.clone());
    }

    pub(crate) fn allowance(&self) -> Allowance {
        let then = if self.is_final.load(Acquire) { Afterwards::End } else { Afterwards::Wait };
        let (limit, rate) = (self.limit.load(Acquire), self.rate.load(Relaxed));
        if let Some(opened_at) = self.opened_at().filter(|_| rate != UNPACED) {
            let elapsed = Moment::now().since(opened_at);
            let records = records_due(elapsed, rate);
            if records < limit {
                let wait = due_after(records, rate).saturating_sub(elapsed);
                return Allowance { records, then: Afterwards::Due(wait) };
            }
        }
        Allowance { records: limit, then }
    }

    fn wake(&self) {
        self.wakers.lock().expect("no holder panics").iter().for_each(Waker::wake_by_ref);
    }
}

pub fn records_due(elapsed: Duration, rate: u64) -> u64 {
    (elapsed.as_nanos() * u128::from(rate) / SECOND_NS) as u64 + 1
}

/// `rate` is at most a billion, so nothing overflows.
#[inline]
pub(crate) fn due_after(record: u64, rate: u64) -> Duration {
    Duration::new(record / rate, (record % rate * SECOND_NS as u64).div_ceil(rate) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_allowed_from_the_nanosecond_that_it_is_due() {
        for rate in [1, 3, 7_000, 999_999_999] {
            for record in [1, 2, 1_000, 123_456_789] {
                let due = due_after(record, rate);
                assert_eq!(records_due(due, rate), record + 1);
                assert_eq!(records_due(due - Duration::from_nanos(1), rate), record);
            }
        }
    }
}
