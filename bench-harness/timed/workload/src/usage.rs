//! What a timed job measures: time, CPU time, allocations and latencies.

use std::ops::Add;
use std::time::Duration;

use hdrhistogram::Histogram;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::allocator;

/// A reading of the monotonic clock. Unlike an `Instant`, it can be sent to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(Duration);

impl Moment {
    #[inline]
    pub fn now() -> Self {
        Self(read(ClockId::Monotonic))
    }

    pub fn seconds(self) -> f64 {
        self.0.as_secs_f64()
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, later: Duration) -> Self {
        Self(self.0 + later)
    }
}

/// The time, and the CPU time and allocations that the process has used by then.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usage {
    pub at: Moment,
    pub cpu: Duration,
    pub allocations: u64,
}

impl Usage {
    pub fn now() -> Self {
        let cpu = read(ClockId::ProcessCPUTime);
        Self { at: Moment::now(), cpu, allocations: allocator::allocations() }
    }

    /// Adds up the usage of several processes. `pick` chooses among their times.
    pub fn total(each: &[Self], pick: fn(Moment, Moment) -> Moment) -> Self {
        each[1..].iter().fold(each[0], |total, one| Self {
            at: pick(total.at, one.at),
            cpu: total.cpu + one.cpu,
            allocations: total.allocations + one.allocations,
        })
    }
}

/// An empty histogram of nanoseconds, to three digits. It covers days, so it never has to grow.
pub fn latency_histogram() -> Histogram<u64> {
    Histogram::new_with_max(1 << 50, 3).expect("the bounds are valid")
}

#[inline]
fn read(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}
