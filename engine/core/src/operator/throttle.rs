//! Slows a stage down on purpose, to cause back-pressure.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::context::Context;

const UNLIMITED: u64 = u64::MAX;
/// A task reserves a millisecond's worth of records at a time, which is called a turn.
const TURNS_PER_SECOND: u64 = 1000;
/// A stage that fell behind its rate may make up for this much lost time.
const CATCH_UP: Duration = Duration::from_millis(2);
/// How often a waiting task looks for a new rate.
const RECHECK: Duration = Duration::from_millis(10);

/// A limit on the records that a stage takes per second, all its tasks together.
///
/// Clones share the limit, so one can be kept to change it while the job runs.
#[derive(Clone, Debug)]
pub struct Throttle(Arc<AtomicU64>);

impl Throttle {
    /// No limit, until one is [set](Self::set).
    pub fn unlimited() -> Self {
        Self::per_second(UNLIMITED)
    }

    /// With 0, the stage takes nothing. Checkpoints go on regardless.
    pub fn per_second(records: u64) -> Self {
        Self(Arc::new(AtomicU64::new(records)))
    }

    /// Changes the limit, or lifts it.
    pub fn set(&self, per_second: Option<u64>) {
        self.0.store(per_second.unwrap_or(UNLIMITED), Relaxed);
    }
}

/// One task's side of a throttle. Tasks reserve time slots from a shared counter, so none starves.
#[derive(Clone)]
pub(crate) struct Pacer {
    throttle: Throttle,
    /// The time, in nanoseconds, up to which the stage's turns are booked.
    booked: Arc<AtomicU64>,
    /// Of the stage's tasks, how many are in this process, and how many there are.
    share: (u128, u128),
    rate: u64,
    turn: Duration,
    credit: usize,
}

impl Pacer {
    /// Makes a stage's pacer, to be cloned for each of its tasks.
    pub(crate) fn new(throttle: Throttle, own_tasks: usize, tasks: usize) -> Self {
        let rate = throttle.0.load(Relaxed);
        let share = (own_tasks as u128, tasks as u128);
        Self { throttle, booked: Arc::default(), share, rate, turn: Duration::ZERO, credit: 0 }
    }

    /// How many records may be taken now. If none, the task will be woken.
    pub(crate) fn allowance(&mut self, cx: &mut Context<'_>) -> usize {
        let rate = self.throttle.0.load(Relaxed);
        if rate != std::mem::replace(&mut self.rate, rate) {
            self.booked.store(0, Relaxed);
            self.credit = 0;
        }
        match rate {
            UNLIMITED => return usize::MAX,
            0 => self.turn = Duration::MAX,
            _ if self.credit == 0 => self.book(cx.now()),
            _ => {}
        }
        if self.turn <= cx.now() {
            return self.credit;
        }
        cx.wake_at(self.turn.min(cx.now() + RECHECK));
        0
    }

    pub(crate) fn spend(&mut self, records: usize) {
        self.credit = self.credit.saturating_sub(records);
    }

    fn book(&mut self, now: Duration) {
        let (records, (own_tasks, tasks)) = (self.rate.div_ceil(TURNS_PER_SECOND), self.share);
        let length = (u128::from(records) * 1_000_000_000 * tasks
            / (u128::from(self.rate) * own_tasks)) as u64;
        self.booked.fetch_max(now.saturating_sub(CATCH_UP).as_nanos() as u64, Relaxed);
        self.turn = Duration::from_nanos(self.booked.fetch_add(length, Relaxed));
        self.credit = records as usize;
    }
}
