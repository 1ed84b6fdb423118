//! The audited job as each scenario needs it. Each record size and each [`RecordCheck`] is a copy of
//! the job for the compiler to optimise, so a size is fixed only where a published rate depends on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use resurge::{Config, Dataflow, Throttle};
use resurge_workload::{HEADER_BYTES, Moment, Workload, is_intact};

use crate::audit::{AuditOnly, Padded, RecordCheck, audit, audited_flow, plain_check};
use crate::codec::ANY;
use crate::{AuditResults, BacklogTracker, Input, LatencyRecorder, ShortSplits, SourceLimit};

/// The job that audits records and measures nothing else.
pub fn throughput_flow(workload: &Workload, limit: &Arc<SourceLimit>) -> (Dataflow, AuditResults) {
    let flow = match workload.fixed_size() {
        Some(16) => audited_flow::<16>,
        Some(100) => audited_flow::<100>,
        _ => audited_flow::<ANY>,
    };
    flow(
        vec![Input::new(workload, limit).making_ahead()],
        Throttle::unlimited(),
        AuditOnly,
        plain_check(workload.seed),
    )
}

/// Like [`throughput_flow`], with each key's state padded by `padding_bytes`. The first pass only
/// makes that state.
pub fn padded_throughput_flow(
    workload: &Workload,
    padding_bytes: usize,
    limit: &Arc<SourceLimit>,
) -> (Dataflow, AuditResults) {
    let inputs = vec![Input::new(workload, limit).with_bare_first_pass()];
    let check = plain_check(workload.seed);
    audited_flow::<ANY>(inputs, Throttle::unlimited(), Padded(padding_bytes), check)
}

/// How many of `tasks` tasks own one of the first `keys` keys. A small job finds that out.
pub fn tasks_with_keys(keys: u64, tasks: usize) -> resurge::Result<usize> {
    /// This many keys for each task reach every task.
    const ENOUGH_KEYS: u64 = 64;
    let (keys, limit) = (keys.min(ENOUGH_KEYS * tasks as u64), SourceLimit::new());
    limit.end_at(keys);
    let (flow, results) = throughput_flow(&Workload::generated(keys, HEADER_BYTES, 1, 0), &limit);
    flow.start(Config::default().parallelism(tasks).cores(1).pin(false))?.wait()?;
    Ok(results.tasks_with_keys())
}

/// The job that tells restored records from live ones, and pads each key's state by
/// `padding_bytes`. `record_size` is that of every record, if they are all alike.
pub fn recovery_flow(
    input: Input,
    record_size: Option<usize>,
    padding_bytes: usize,
    throttle: &Throttle,
    backlog: &BacklogTracker,
) -> (Dataflow, AuditResults) {
    let (inputs, throttle, check) = (vec![input], throttle.clone(), backlog.check());
    match (padding_bytes, record_size) {
        (0, Some(16)) => audited_flow::<16>(inputs, throttle, AuditOnly, check),
        (0, Some(100)) => audited_flow::<100>(inputs, throttle, AuditOnly, check),
        (0, _) => audited_flow::<ANY>(inputs, throttle, AuditOnly, check),
        (padding, _) => audited_flow::<ANY>(inputs, throttle, Padded(padding), check),
    }
}

/// The job that times each record from when it was due.
pub fn latency_flow(
    workload: &Workload,
    limit: &Arc<SourceLimit>,
    recorder: &LatencyRecorder,
) -> (Dataflow, AuditResults) {
    let (inputs, check) = (vec![Input::new(workload, limit)], recorder.check(workload, limit));
    audited_flow::<ANY>(inputs, Throttle::unlimited(), AuditOnly, check)
}

/// The job that keeps the longest gap between two records of one task. Its records are headers
/// without a payload.
pub fn checkpoint_flow(
    inputs: Vec<Input>,
    seed: u64,
    throttle: &Throttle,
    longest_gap_ns: &Arc<AtomicU64>,
) -> (Dataflow, AuditResults) {
    let check = gap_check(seed, Arc::clone(longest_gap_ns));
    audited_flow::<HEADER_BYTES>(inputs, throttle.clone(), AuditOnly, check)
}

/// The job whose source finishes splits without end.
pub fn leak_flow(source: ShortSplits, throttle: Throttle) -> (Dataflow, AuditResults) {
    let (flow, check) = (Dataflow::new("leak"), plain_check(source.seed));
    let results = audit(flow.source("splits", source), throttle, AuditOnly, check);
    (flow, results)
}

fn gap_check(seed: u64, longest_ns: Arc<AtomicU64>) -> impl RecordCheck {
    let (mut previous, mut longest) = (None, Duration::ZERO);
    move |record: &[u8]| {
        let now = Moment::now();
        let gap = now.since(previous.replace(now).unwrap_or(now));
        if gap > longest {
            longest = gap;
            longest_ns.fetch_max(gap.as_nanos() as u64, Ordering::Relaxed);
        }
        is_intact(record, seed)
    }
}
