//! The Rust types that carry a record through timely.

use resurge_workload::RecordSpec;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use timely::ExchangeData;

/// A record as a Rust value that timely can move between workers.
pub(crate) trait Carrier: ExchangeData + Clone + AsRef<[u8]> {
    fn of(spec: RecordSpec<'_>) -> Self;
}

/// The fastest kind, for the sizes that the published figures use.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Exact<const SIZE: usize>(#[serde(with = "serde_bytes")] [u8; SIZE]);

impl<const SIZE: usize> AsRef<[u8]> for Exact<SIZE> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<const SIZE: usize> Carrier for Exact<SIZE> {
    #[inline(always)]
    fn of(spec: RecordSpec<'_>) -> Self {
        let mut record = [0; SIZE];
        spec.write(&mut record);
        Self(record)
    }
}

/// Any size, and without an allocation up to 128 bytes.
pub(crate) type Flexible = SmallVec<[u8; 128]>;

impl Carrier for Flexible {
    #[inline(always)]
    fn of(spec: RecordSpec<'_>) -> Self {
        let mut record = Self::from_elem(0, spec.size);
        spec.write(&mut record);
        record
    }
}
