//! A query's whole output in sixteen bytes, whatever its order. `Digest.java` does the same
//! arithmetic.

use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use resurge::{Result, Sink, SinkWriter, Stream, TaskInfo};
use resurge_workload::Audit;
use serde::{Deserialize, Serialize};

use super::queries::{Destination, Row};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    rows: u64,
    /// The sum of the rows' hashes. It is signed because Java's is.
    sum: i64,
}

impl Digest {
    /// A struct counts the same as a tuple of its fields.
    #[inline(always)]
    pub(crate) fn add(&mut self, row: &impl Hash) {
        let mut hasher = RowHasher(0);
        row.hash(&mut hasher);
        self.merge(Self { rows: 1, sum: hasher.finish().cast_signed() });
    }

    #[inline(always)]
    fn merge(&mut self, other: Self) {
        *self = Self { rows: self.rows + other.rows, sum: self.sum.wrapping_add(other.sum) };
    }

    /// A sum cannot tell how many rows are wrong, so any number of them count as one.
    pub fn against(self, expected: Self) -> Audit {
        Audit {
            records: self.rows,
            lost: expected.rows.saturating_sub(self.rows),
            duplicated: self.rows.saturating_sub(expected.rows),
            reordered: 0,
            corrupted: (self.rows == expected.rows && self.sum != expected.sum).into(),
        }
    }
}

/// Hashes all of a number, but only a text's length and its first and last bytes. Reading all of
/// the text would cost more than the simple queries do.
struct RowHasher(u64);

impl Hasher for RowHasher {
    #[inline(always)]
    fn write_u64(&mut self, number: u64) {
        self.0 = (self.0 ^ number).wrapping_mul(0xbf58_476d_1ce4_e5b9).rotate_left(29);
    }

    #[inline(always)]
    fn write(&mut self, text: &[u8]) {
        let byte = |end: Option<&u8>| end.copied().map_or(0, u64::from);
        self.write_u64((text.len() as u64) << 16 | byte(text.first()) << 8 | byte(text.last()));
    }

    /// `Hash` calls this only for the byte that ends a string, which Java does not hash.
    #[inline(always)]
    fn write_u8(&mut self, _: u8) {}

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}

/// The digest of the rows that checkpoints have committed. It does not outlast the process.
#[derive(Clone, Default)]
pub struct Digests(Arc<Mutex<Digest>>);

impl Digests {
    pub fn committed(&self) -> MutexGuard<'_, Digest> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Destination for Digests {
    fn take<T: Row>(self, rows: Stream<T>) {
        rows.sink("digest", DigestSink(self, PhantomData));
    }
}

struct DigestSink<T>(Digests, PhantomData<fn(T)>);

struct DigestWriter<T>(Digest, PhantomData<T>);

impl<T: Row> Sink for DigestSink<T> {
    type Record = T;
    type Pending = Digest;
    type Writer = DigestWriter<T>;

    fn recover(&self, pending: Option<Vec<Digest>>) -> Result<()> {
        self.commit(pending.unwrap_or_default())
    }

    fn commit(&self, pending: Vec<Digest>) -> Result<()> {
        pending.into_iter().for_each(|digest| self.0.committed().merge(digest));
        Ok(())
    }

    fn open(&self, _: &TaskInfo) -> Result<DigestWriter<T>> {
        Ok(DigestWriter(Digest::default(), PhantomData))
    }
}

impl<T: Row> SinkWriter for DigestWriter<T> {
    type Record = T;
    type Pending = Digest;

    #[inline]
    fn write(&mut self, row: T) -> Result<()> {
        self.0.add(&row);
        Ok(())
    }

    fn prepare(&mut self) -> Result<Option<Digest>> {
        Ok(Some(std::mem::take(&mut self.0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_audit_sees_a_missing_repeated_or_changed_row_but_not_the_order() {
        let digest = |rows: &[(u64, i64, &str)]| {
            let mut digest = Digest::default();
            rows.iter().for_each(|row| digest.add(row));
            digest
        };
        let (one, two) = ((1, 10, "one"), (2, 20, "two"));
        let faults = |rows: &[_]| {
            let audit = digest(rows).against(digest(&[one, two]));
            (audit.lost, audit.duplicated, audit.corrupted)
        };
        assert_eq!(faults(&[two, one]), (0, 0, 0));
        assert_eq!(faults(&[one]), (1, 0, 0));
        assert_eq!(faults(&[one, two, two]), (0, 1, 0));
        assert_eq!(faults(&[one, one]), (0, 0, 1));
        assert_eq!(faults(&[(1, 20, "one"), (2, 10, "two")]), (0, 0, 1));
        assert_eq!(faults(&[(1, 10, "two"), (2, 20, "one")]), (0, 0, 1));
    }
}
