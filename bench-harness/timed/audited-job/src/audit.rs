//! The keyed stage of every scenario: it audits each record in checkpointed state.

use resurge::connectors::Discard;
use resurge::{Dataflow, Stream, Throttle};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::per_task::PerTask;
use super::source::{Feed, Lane};
use super::wire::Bytes;
use crate::cli::Result;
use crate::crew::Crew;
use crate::host::Usage;
use crate::results::Audit;
use crate::workload::{Draft, HEADER_BYTES, KeyAudit, Tally, is_intact, key_of};

/// What a job keeps for each key.
pub trait Accounts: Copy + Send + 'static {
    type Account: Serialize + DeserializeOwned + Send + 'static;

    fn open(self, key: u32) -> Self::Account;
    fn audit(account: &mut Self::Account) -> &mut KeyAudit;
    fn close(self, key: u32, account: Self::Account) -> KeyAudit;
}

/// The audit and nothing else.
#[derive(Clone, Copy)]
pub struct Lean;

impl Accounts for Lean {
    type Account = KeyAudit;

    #[inline(always)]
    fn open(self, _: u32) -> KeyAudit {
        KeyAudit::default()
    }

    #[inline(always)]
    fn audit(account: &mut KeyAudit) -> &mut KeyAudit {
        account
    }

    fn close(self, _: u32, account: KeyAudit) -> KeyAudit {
        account
    }
}

/// The audit and this many bytes more. They have the form of a record, so they are checked too.
#[derive(Clone, Copy)]
pub struct Padded(pub usize);

#[derive(Serialize, Deserialize)]
pub struct PaddedAccount {
    audit: KeyAudit,
    padding: ByteBuf,
}

impl Accounts for Padded {
    type Account = PaddedAccount;

    fn open(self, key: u32) -> PaddedAccount {
        let mut padding = vec![0; self.0.max(HEADER_BYTES)];
        Draft { seed: 0, key, sequence: 0, size: padding.len(), row: None }.write(&mut padding);
        PaddedAccount { audit: KeyAudit::default(), padding: padding.into() }
    }

    #[inline(always)]
    fn audit(account: &mut PaddedAccount) -> &mut KeyAudit {
        &mut account.audit
    }

    fn close(self, key: u32, PaddedAccount { mut audit, padding }: PaddedAccount) -> KeyAudit {
        if !is_intact(&padding, 0) || key_of(&padding) != key {
            audit.observe_judged(&padding, false);
        }
        audit
    }
}

/// Says whether a record is intact, and notes whatever the scenario measures. Each task has its own.
pub trait Judge: FnMut(&[u8]) -> bool + Clone + Send + 'static {}

impl<J: FnMut(&[u8]) -> bool + Clone + Send + 'static> Judge for J {}

/// A judge that notes nothing.
pub fn plain_judge(seed: u64) -> impl Judge {
    #[inline(always)]
    move |record: &[u8]| is_intact(record, seed)
}

/// What the tasks found when their input ended.
pub struct Findings(PerTask<Closing>);

#[derive(Default)]
struct Closing {
    tally: Tally,
    began: Option<Usage>,
}

impl Findings {
    /// For a job that has ended: its audit, and the meters when the last task ran out of records.
    pub fn against(self, emitted: u64) -> (Audit, Option<Usage>) {
        let (tally, ended) = self.collect();
        (tally.against(emitted), ended)
    }

    /// The same, with the audit of all the job's processes. The meters are this one's.
    pub fn pooled_against(self, emitted: u64, crew: &Crew) -> Result<(Audit, Option<Usage>)> {
        let (tally, ended) = self.collect();
        Ok((crew.gather(tally)?.into_iter().sum::<Tally>().against(emitted), ended))
    }

    fn collect(self) -> (Tally, Option<Usage>) {
        let tasks = self.0.collect();
        let ends = tasks.iter().filter_map(|task| task.began);
        (tasks.iter().map(|task| task.tally).sum(), ends.max_by_key(|usage| usage.at))
    }
}

/// The job of every scenario: sources, an exchange by key, and the audit.
pub fn audited_flow<const SIZE: usize>(
    lanes: Vec<Lane>,
    throttle: Throttle,
    accounts: impl Accounts,
    judge: impl Judge,
) -> (Dataflow, Findings) {
    let flow = Dataflow::new("benchmark");
    let findings = audit(flow.source("records", Feed::<SIZE>(lanes)), throttle, accounts, judge);
    (flow, findings)
}

pub fn audit<const SIZE: usize, A: Accounts>(
    records: Stream<Bytes<SIZE>>,
    throttle: Throttle,
    accounts: A,
    mut judge: impl Judge,
) -> Findings {
    let findings = Findings(PerTask::default());
    let mut closing = findings.0.clone();
    records
        .key_by_value(|record| key_of(record))
        .throttle(throttle)
        .process_to_end::<A::Account, ()>(
            "audit",
            #[inline(always)]
            move |state, record, _| {
                let is_intact = judge(record);
                let account = state.or_insert_with(|| accounts.open(key_of(record)));
                A::audit(account).observe_judged(record, is_intact);
            },
            move |key, account, _| {
                let closing = closing.own();
                closing.began.get_or_insert_with(Usage::now);
                closing.tally.add(&accounts.close(key, account));
            },
        )
        .sink("nothing", Discard::default());
    findings
}

#[cfg(test)]
mod tests {
    use resurge::{Config, Out};

    use super::*;
    use crate::native::valve::Valve;
    use crate::native::wire::ANY;
    use crate::workload::{Workload, sequence_of};

    const CLEAN: Audit =
        Audit { records: 1000, lost: 0, duplicated: 0, reordered: 0, corrupted: 0 };

    /// Runs the job with the fourth record of one key replaced by `now`, and followed, after that
    /// key's next record, by `later`.
    fn audit_with(now: fn(&[u8]) -> Vec<Vec<u8>>, later: bool) -> Audit {
        let (valve, flow) = (Valve::new(), Dataflow::new("tampered"));
        valve.end_at(CLEAN.records);
        let lane = Lane::new(&Workload::generated(100, 40, 2, 9), &valve);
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
        let records = flow.source("records", Feed::<ANY>(vec![lane])).flat_map(tamper);
        let findings = audit(records, Throttle::unlimited(), Lean, plain_judge(9));
        flow.start(Config::default().parallelism(2)).unwrap().wait().unwrap();
        findings.against(valve.passed()).0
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
        let corrupted = |account| {
            let mut tally = Tally::default();
            tally.add(&Padded(50).close(1, account));
            tally.against(0).corrupted
        };
        let mut damaged = Padded(50).open(1);
        damaged.padding[49] ^= 1;
        assert_eq!([Padded(50).open(1), Padded(50).open(2), damaged].map(corrupted), [0, 1, 1]);
    }
}
