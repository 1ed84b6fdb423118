//! The cells that hold the numbers, and how a reader gets their values.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// One or more series that are added and removed together.
pub trait Series: Send + Sync {
    /// `now` is the job's time.
    fn read(&self, now: Duration, each: &mut dyn FnMut(Name, Value));
}

#[derive(Clone, Copy)]
pub struct Name {
    pub name: &'static str,
    pub help: &'static str,
}

pub enum Value {
    Counter(f64),
    Gauge(f64),
    /// A count for each bound and one for what lies above them all, and then the sum.
    Histogram(&'static [f64], Vec<f64>),
}

/// A number with a single writer, so that an update needs no locked instruction.
#[derive(Default)]
pub struct Number(AtomicU64);

impl Number {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    pub(super) fn counter(&self) -> Value {
        Value::Counter(self.get() as f64)
    }

    pub(super) fn gauge(&self) -> Value {
        Value::Gauge(self.get() as f64)
    }
}

/// A time in milliseconds, shown in seconds. It starts at the least, which shows as minus infinity.
#[derive(Default)]
pub(crate) struct Timestamp(Number);

impl Timestamp {
    pub(crate) fn set(&self, time: i64) {
        self.0.set(time.abs_diff(i64::MIN));
    }

    pub(super) fn gauge(&self) -> Value {
        Value::Gauge(match self.0.get() {
            0 => f64::NEG_INFINITY,
            above_least => i64::MIN.wrapping_add_unsigned(above_least) as f64 / 1e3,
        })
    }
}

/// Time spent in one state. A reader sees it rise even while the writer's core is parked, which is
/// when back-pressure and idleness matter.
#[derive(Default)]
pub(crate) struct Stopwatch {
    /// The lowest bit says whether the watch runs, and the rest are nanoseconds. While it is
    /// stopped they are the total. While it runs they are the time not counted, so the total is the
    /// present less these.
    state: Number,
    /// Keeps readings from falling. A writer's time is a little stale, and Prometheus takes any
    /// fall for a restart.
    highest_read: AtomicU64,
}

impl Stopwatch {
    pub(crate) fn run_if(&self, running: bool, now: Duration) {
        let state = self.state.get();
        if running != (state & 1 == 1) {
            self.state.set(since_offset(now, state) << 1 | u64::from(running));
        }
    }

    pub(super) fn counter(&self, now: Duration) -> Value {
        let state = self.state.get();
        let total = if state & 1 == 1 { since_offset(now, state) } else { state >> 1 };
        Value::Counter(self.highest_read.fetch_max(total, Relaxed).max(total) as f64 / 1e9)
    }
}

fn since_offset(now: Duration, state: u64) -> u64 {
    (now.as_nanos() as u64).saturating_sub(state >> 1)
}

/// A histogram's cells, for any number of writers.
pub(super) struct Buckets {
    bounds: &'static [f64],
    counts: Box<[AtomicU64]>,
    sum_bits: AtomicU64,
}

impl Buckets {
    pub(super) fn new(bounds: &'static [f64]) -> Self {
        let counts = (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect();
        Self { bounds, counts, sum_bits: AtomicU64::new(0) }
    }

    pub(super) fn observe(&self, value: f64) {
        if !value.is_nan() {
            self.counts[self.bounds.partition_point(|bound| *bound < value)].fetch_add(1, Relaxed);
            let add = |bits| Some((f64::from_bits(bits) + value).to_bits());
            let _ = self.sum_bits.fetch_update(Relaxed, Relaxed, add);
        }
    }

    pub(super) fn histogram(&self) -> Value {
        let counts = self.counts.iter().map(|count| count.load(Relaxed) as f64);
        let sum = f64::from_bits(self.sum_bits.load(Relaxed));
        Value::Histogram(self.bounds, counts.chain([sum]).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stopwatch_rises_while_its_writer_sleeps_and_never_falls() {
        let (watch, at) = (Stopwatch::default(), Duration::from_secs);
        let reads =
            |now, total| matches!(watch.counter(at(now)), Value::Counter(it) if it == total);
        watch.run_if(true, at(10));
        watch.run_if(true, at(11));
        assert!(reads(14, 4.0));
        watch.run_if(false, at(13));
        assert!(reads(20, 4.0));
        watch.run_if(true, at(30));
        assert!(reads(35, 8.0));
    }
}
