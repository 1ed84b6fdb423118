//! Times each record from when it was due, so that a stall delays every record that waits behind it.

use std::sync::Arc;
use std::time::Duration;

use hdrhistogram::Histogram;
use resurge_workload::{Moment, Workload, is_intact, key_of, latency_histogram, sequence_of};

use crate::audit::RecordCheck;
use crate::per_task::PerTask;
use crate::source_limit::{SourceLimit, due_after};

pub struct LatencyRecorder {
    rate: u64,
    stall: Option<(u64, Duration)>,
    latencies: PerTask<Latencies>,
}

struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(latency_histogram())
    }
}

impl LatencyRecorder {
    /// `stall` names a record by its number, and how long its task is to sleep on it.
    pub fn new(rate: u64, stall: Option<(u64, Duration)>) -> Self {
        Self { rate, stall, latencies: PerTask::default() }
    }

    /// All tasks' latencies in nanoseconds, once the job has ended.
    pub fn collect(self) -> Histogram<u64> {
        self.latencies.collect().into_iter().map(|task| task.0).sum()
    }

    pub(crate) fn check(
        &self,
        workload: &Workload,
        limit: &Arc<SourceLimit>,
    ) -> impl RecordCheck + use<> {
        let (rate, stall, mut latencies) = (self.rate, self.stall, self.latencies.clone());
        let (seed, workload, limit) = (workload.seed, workload.clone(), Arc::clone(limit));
        move |record: &[u8]| {
            let Some(start) = limit.opened_at().filter(|_| is_intact(record, seed)) else {
                return false;
            };
            let number = workload.number_of(key_of(record), sequence_of(record));
            if let Some((stall_at, length)) = stall
                && number == stall_at
            {
                std::thread::sleep(length);
            }
            let latency = Moment::now().since(start + due_after(number, rate));
            latencies.own().0.saturating_record(latency.as_nanos() as u64);
            true
        }
    }
}
