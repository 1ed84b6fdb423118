//! The keyed stage of every scenario: it audits each record in checkpointed state.

use resurge::connectors::Discard;
use resurge::{Dataflow, Stream, Throttle};
use resurge_workload::{
    Audit, AuditTotals, HEADER_BYTES, KeyAudit, RecordSpec, Usage, is_intact, key_of,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::per_task::PerTask;
use super::source::{Input, WorkloadSource};
use crate::codec::Bytes;

/// What a job keeps for each key.
pub(crate) trait KeyState: Copy + Send + 'static {
    type State: Serialize + DeserializeOwned + Send + 'static;

    fn open(self, key: u32) -> Self::State;
    fn audit(entry: &mut Self::State) -> &mut KeyAudit;
    fn close(self, key: u32, entry: Self::State) -> KeyAudit;
}

/// A key's state is its audit alone.
#[derive(Clone, Copy)]
pub(crate) struct AuditOnly;

impl KeyState for AuditOnly {
    type State = KeyAudit;

    #[inline(always)]
    fn open(self, _: u32) -> KeyAudit {
        KeyAudit::default()
    }

    #[inline(always)]
    fn audit(entry: &mut KeyAudit) -> &mut KeyAudit {
        entry
    }

    fn close(self, _: u32, entry: KeyAudit) -> KeyAudit {
        entry
    }
}

/// A key's state is its audit and this many bytes of padding. The padding has the form of a record,
/// so it is checked too.
#[derive(Clone, Copy)]
pub(crate) struct Padded(pub usize);

#[derive(Serialize, Deserialize)]
pub(crate) struct PaddedState {
    audit: KeyAudit,
    padding: ByteBuf,
}

impl KeyState for Padded {
    type State = PaddedState;

    fn open(self, key: u32) -> PaddedState {
        let mut padding = vec![0; self.0.max(HEADER_BYTES)];
        RecordSpec { seed: 0, key, sequence: 0, size: padding.len(), row: None }
            .write(&mut padding);
        PaddedState { audit: KeyAudit::default(), padding: padding.into() }
    }

    #[inline(always)]
    fn audit(entry: &mut PaddedState) -> &mut KeyAudit {
        &mut entry.audit
    }

    fn close(self, key: u32, PaddedState { mut audit, padding }: PaddedState) -> KeyAudit {
        if !is_intact(&padding, 0) || key_of(&padding) != key {
            audit.observe_checked(&padding, false);
        }
        audit
    }
}

/// Says whether a record is intact, and records whatever the scenario measures. Each task has its
/// own clone.
pub(crate) trait RecordCheck: FnMut(&[u8]) -> bool + Clone + Send + 'static {}

impl<F: FnMut(&[u8]) -> bool + Clone + Send + 'static> RecordCheck for F {}

/// Checks a record's bytes, and measures nothing.
pub(crate) fn plain_check(seed: u64) -> impl RecordCheck {
    #[inline(always)]
    move |record: &[u8]| is_intact(record, seed)
}

/// What the tasks found when their input ended.
pub struct AuditResults(PerTask<TaskResult>);

#[derive(Default)]
struct TaskResult {
    totals: AuditTotals,
    input_ended: Option<Usage>,
}

impl AuditResults {
    /// The audit of a job that has ended, and the process's usage when the last task ran out of
    /// records.
    pub fn against(self, emitted: u64) -> (Audit, Option<Usage>) {
        let (totals, ended) = self.collect();
        (totals.against(emitted), ended)
    }

    pub(crate) fn tasks_with_keys(self) -> usize {
        self.0.collect().iter().filter(|task| task.input_ended.is_some()).count()
    }

    /// Like [`against`](Self::against), for a caller that adds up the totals of several processes.
    pub fn collect(self) -> (AuditTotals, Option<Usage>) {
        let tasks = self.0.collect();
        let ends = tasks.iter().filter_map(|task| task.input_ended);
        (tasks.iter().map(|task| task.totals).sum(), ends.max_by_key(|usage| usage.at))
    }
}

/// The job of every scenario: sources, an exchange by key, and the audit.
pub(crate) fn audited_flow<const SIZE: usize>(
    inputs: Vec<Input>,
    throttle: Throttle,
    key_state: impl KeyState,
    check: impl RecordCheck,
) -> (Dataflow, AuditResults) {
    let flow = Dataflow::new("benchmark");
    let results =
        audit(flow.source("records", WorkloadSource::<SIZE>(inputs)), throttle, key_state, check);
    (flow, results)
}

pub(crate) fn audit<const SIZE: usize, A: KeyState>(
    records: Stream<Bytes<SIZE>>,
    throttle: Throttle,
    key_state: A,
    mut check: impl RecordCheck,
) -> AuditResults {
    let results = AuditResults(PerTask::default());
    let mut task_results = results.0.clone();
    records
        .key_by_value(|record| key_of(record))
        .throttle(throttle)
        .process_to_end::<A::State, ()>(
            "audit",
            #[inline(always)]
            move |state, record, _| {
                let is_intact = check(record);
                let entry = state.or_insert_with(|| key_state.open(key_of(record)));
                A::audit(entry).observe_checked(record, is_intact);
            },
            move |key, entry, _| {
                let result = task_results.own();
                result.input_ended.get_or_insert_with(Usage::now);
                result.totals.add(&key_state.close(key, entry));
            },
        )
        .sink("nothing", Discard::default());
    results
}

#[cfg(test)]
mod tests {
    use resurge::{Config, Out};
    use resurge_workload::{Workload, sequence_of};

    use super::*;
    use crate::codec::ANY;
    use crate::source_limit::SourceLimit;

    const CLEAN: Audit =
        Audit { records: 1000, lost: 0, duplicated: 0, reordered: 0, corrupted: 0 };

    /// Runs the job with the fourth record of one key replaced by `now`, and followed, after that
    /// key's next record, by `later`.
    fn audit_with(now: fn(&[u8]) -> Vec<Vec<u8>>, later: bool) -> Audit {
        let (limit, flow) = (SourceLimit::new(), Dataflow::new("tampered"));
        limit.end_at(CLEAN.records);
        let input = Input::new(&Workload::generated(100, 40, 2, 9), &limit);
        let mut held = Vec::new();
        let tamper = move |record: &[u8], out: &mut Out<'_, Bytes<ANY>>| {
            let identity = (key_of(record), sequence_of(record));
            if identity == (7, 3) {
                held = record.to_vec();
                return now(record).iter().for_each(|record| out.emit(record));
            }
            out.emit(record);
            if identity == (7, 4) && later {
                out.emit(&held);
            }
        };
        let records = flow.source("records", WorkloadSource::<ANY>(vec![input])).flat_map(tamper);
        let results = audit(records, Throttle::unlimited(), AuditOnly, plain_check(9));
        flow.start(Config::default().parallelism(2)).unwrap().wait().unwrap();
        results.against(limit.emitted()).0
    }

    #[test]
    fn the_audit_sees_what_is_done_to_records_inside_a_job() {
        let flipped = |record: &[u8]| vec![[&record[..39], &[!record[39]]].concat()];
        assert_eq!(audit_with(|record| vec![record.into()], false), CLEAN);
        assert_eq!(audit_with(flipped, false), Audit { corrupted: 1, lost: 1, ..CLEAN });
        assert_eq!(audit_with(|_| vec![], false), Audit { lost: 1, ..CLEAN });
        assert_eq!(audit_with(|it| vec![it.into(); 2], false), Audit { duplicated: 1, ..CLEAN });
        assert_eq!(audit_with(|_| vec![], true), Audit { reordered: 1, ..CLEAN });
    }

    #[test]
    fn padding_that_is_damaged_or_another_keys_counts_as_corrupted() {
        let corrupted = |entry| {
            let mut totals = AuditTotals::default();
            totals.add(&Padded(50).close(1, entry));
            totals.against(0).corrupted
        };
        let mut damaged = Padded(50).open(1);
        damaged.padding[49] ^= 1;
        assert_eq!([Padded(50).open(1), Padded(50).open(2), damaged].map(corrupted), [0, 1, 1]);
    }
}
