//! Checks each key's records by identity. The state is keyed state, so it survives kills.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::record;

/// What became of the records that the sources emitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Audit {
    pub records: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub corrupted: u64,
}

impl Audit {
    pub fn is_clean(&self) -> bool {
        *self == Self { records: self.records, ..Self::default() }
    }
}

impl fmt::Display for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { records, lost, duplicated, reordered, corrupted } = self;
        write!(f, "{records} records, {lost} lost, {duplicated} duplicated, ")?;
        write!(f, "{reordered} reordered, {corrupted} corrupted")
    }
}

impl AddAssign for Audit {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.reordered += other.reordered;
        self.corrupted += other.corrupted;
    }
}

/// What one key has received. It is sixteen bytes while nothing is wrong, in an `Option` too.
#[derive(Serialize, Deserialize)]
pub enum KeyAudit {
    Clean { next: u64 },
    Faulty(Box<Faults>),
}

impl Default for KeyAudit {
    fn default() -> Self {
        Self::Clean { next: 0 }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Faults {
    next: u64,
    /// Sequence numbers below `next` that have not arrived: each gap's start, and its end.
    gaps: BTreeMap<u64, u64>,
    duplicated: u64,
    reordered: u64,
    corrupted: u64,
}

impl KeyAudit {
    #[inline(always)]
    pub fn observe(&mut self, record: &[u8], seed: u64) {
        self.observe_checked(record, record::is_intact(record, seed));
    }

    /// Like [`observe`](Self::observe), for a caller that has checked the record's bytes itself.
    #[inline(always)]
    pub fn observe_checked(&mut self, record: &[u8], is_intact: bool) {
        let sequence = is_intact.then(|| record::sequence_of(record));
        match self {
            Self::Clean { next } if sequence == Some(*next) => *next += 1,
            _ => self.observe_slowly(sequence),
        }
    }

    #[cold]
    fn observe_slowly(&mut self, sequence: Option<u64>) {
        let mut faults = match std::mem::take(self) {
            Self::Clean { next } => Box::new(Faults { next, ..Faults::default() }),
            Self::Faulty(faults) => faults,
        };
        faults.observe(sequence);
        *self = Self::Faulty(faults);
    }
}

impl Faults {
    /// A corrupted record has no sequence number that can be trusted.
    fn observe(&mut self, sequence: Option<u64>) {
        match sequence {
            None => self.corrupted += 1,
            Some(sequence) if sequence < self.next => self.observe_late(sequence),
            Some(sequence) => {
                self.gaps.extend((self.next < sequence).then_some((self.next, sequence)));
                self.next = sequence + 1;
            }
        }
    }

    fn observe_late(&mut self, sequence: u64) {
        match self.gaps.range(..=sequence).next_back() {
            Some((&start, &end)) if sequence < end => {
                self.gaps.remove(&start);
                let rest = [(start, sequence), (sequence + 1, end)];
                self.gaps.extend(rest.into_iter().filter(|(start, end)| start < end));
                self.reordered += 1;
            }
            _ => self.duplicated += 1,
        }
    }
}

/// Many keys' audits added up.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct AuditTotals {
    /// Here `records` counts the distinct records that arrived, and `lost` only those in gaps.
    seen: Audit,
}

impl AuditTotals {
    /// The totals of a peer that adds up its keys' audits itself.
    pub fn of(seen: Audit) -> Self {
        Self { seen }
    }

    pub fn add(&mut self, key: &KeyAudit) {
        self.seen += match key {
            &KeyAudit::Clean { next } => Audit { records: next, ..Audit::default() },
            KeyAudit::Faulty(faults) => {
                let Faults { next, duplicated, reordered, corrupted, .. } = **faults;
                let lost = faults.gaps.iter().map(|(start, end)| end - start).sum();
                Audit { records: next - lost, lost, duplicated, reordered, corrupted }
            }
        };
    }

    /// The audit of a stream of `emitted` records. A key's last records leave no gap when they are
    /// lost, so only that count reveals them.
    pub fn against(self, emitted: u64) -> Audit {
        let seen = self.seen;
        Audit {
            records: emitted,
            lost: seen.lost.max(emitted.saturating_sub(seen.records)),
            duplicated: seen.duplicated + seen.records.saturating_sub(emitted),
            ..seen
        }
    }
}

impl Sum for AuditTotals {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        let mut total = Self::default();
        tallies.for_each(|totals| total.seen += totals.seen);
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cursor, Position, Workload};

    const KEYS: usize = 10;
    const CLEAN: Audit = Audit { records: 100, lost: 0, duplicated: 0, reordered: 0, corrupted: 0 };

    /// The state is stored and restored after every record, as if the job were killed each time.
    fn audit_after(tamper: impl FnOnce(&mut Vec<Vec<u8>>)) -> Audit {
        let workload = Workload::generated(KEYS as u64, 100, 1, 3);
        let mut cursor = Cursor::open(&workload, Position::start(0)).unwrap();
        let mut records: Vec<_> = (0..CLEAN.records).map(|_| cursor.next_to_vec()).collect();
        tamper(&mut records);
        let mut keys = BTreeMap::<u32, KeyAudit>::new();
        for record in &records {
            keys.entry(record::key_of(record)).or_default().observe(record, 3);
            keys = serde_json::from_str(&serde_json::to_string(&keys).unwrap()).unwrap();
        }
        let mut totals = AuditTotals::default();
        keys.values().for_each(|key| totals.add(key));
        totals.against(CLEAN.records)
    }

    #[test]
    fn records_of_different_keys_may_change_places() {
        assert_eq!(audit_after(|records| records.swap(20, 21)), CLEAN);
    }

    #[test]
    fn a_dropped_record_is_lost_wherever_it_was() {
        for index in [0, 50, 99] {
            let audit = audit_after(|records| drop(records.remove(index)));
            assert_eq!(audit, Audit { lost: 1, ..CLEAN });
        }
    }

    #[test]
    fn a_doubled_record_does_not_make_up_for_a_dropped_one() {
        let audit = audit_after(|records| records[50 + KEYS] = records[50].clone());
        assert_eq!(audit, Audit { lost: 1, duplicated: 1, ..CLEAN });
    }

    #[test]
    fn overtaken_records_are_reordered_and_not_lost() {
        let audit = audit_after(|records| records.swap(20, 20 + 3 * KEYS));
        assert_eq!(audit, Audit { reordered: 3, ..CLEAN });
    }

    #[test]
    fn a_late_record_that_comes_twice_is_reordered_and_duplicated() {
        let audit = audit_after(|records| {
            let late = records.remove(20);
            records.extend([late.clone(), late]);
        });
        assert_eq!(audit, Audit { reordered: 1, duplicated: 1, ..CLEAN });
    }

    #[test]
    fn a_changed_byte_corrupts_its_record() {
        let audit = audit_after(|records| records[50][99] ^= 1);
        assert_eq!(audit, Audit { corrupted: 1, lost: 1, ..CLEAN });
    }
}
