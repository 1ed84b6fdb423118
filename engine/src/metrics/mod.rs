//! Numbers that a core writes without contention and any thread may read.

mod rare;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use rare::Rare;

/// A number with a single writer, so that an update needs no locked instruction.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }
}

/// The control thread's numbers.
#[derive(Default)]
pub struct JobCounters {
    pub checkpoints: Counter,
    pub failed_checkpoints: Counter,
    pub checkpoint_nanos: Counter,
    pub ack_bytes: Counter,
    pub restore_message_bytes: Counter,
}

/// One task's numbers, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
pub struct TaskCounters {
    pub source_records: Counter,
    pub processed_records: Counter,
    pub late_records: Counter,
    pub read_bytes: Counter,
    pub spilled_bytes: Counter,
    pub source_segments_peak: Counter,
    pub backlog_bytes: Counter,
}
