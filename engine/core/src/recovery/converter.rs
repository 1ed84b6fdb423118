//! Gives an operator the restored records of an earlier type, in its own.

use crate::channel::{Consume, Fetch, LookAhead};
use crate::error::Result;
use crate::ids::{BucketIndex, KeyHash};
use crate::metrics::Rare;
use crate::schema::Versions;

pub(crate) struct RecordConverter<'a> {
    pub(super) operator: &'a mut dyn Consume,
    pub(super) versions: &'a Versions,
    pub(super) version: u32,
    pub(super) scratch: Vec<u8>,
}

impl Consume for RecordConverter<'_> {
    fn record(&mut self, hash: KeyHash, guess: BucketIndex, bytes: &[u8]) -> Result<()> {
        Rare::RecordConverted.reached();
        let bytes = self.versions.current(self.version, bytes, &mut self.scratch)?;
        self.operator.record(hash, guess, bytes)
    }

    fn prefetch(&self, hash: KeyHash) -> BucketIndex {
        self.operator.prefetch(hash)
    }

    fn may_miss(&self) -> bool {
        self.operator.may_miss()
    }

    fn fetch(&mut self, hash: KeyHash, is_next: bool) -> Result<Fetch> {
        self.operator.fetch(hash, is_next)
    }

    fn look_ahead(&mut self) -> Option<&mut dyn LookAhead> {
        self.operator.look_ahead()?;
        Some(self)
    }

    fn is_interrupted(&self) -> bool {
        self.operator.is_interrupted()
    }

    fn key_of(&self, bytes: &[u8]) -> Option<String> {
        self.operator.key_of(self.versions.current(self.version, bytes, &mut Vec::new()).ok()?)
    }
}

const MAKES_CALLS: &str = "the converter looks ahead only if its operator does";

impl LookAhead for RecordConverter<'_> {
    fn may_start(&mut self, queue: usize) -> bool {
        self.operator.look_ahead().expect(MAKES_CALLS).may_start(queue)
    }

    fn start(&mut self, queue: usize, record: &[u8]) -> Result<()> {
        let record = self.versions.current(self.version, record, &mut self.scratch)?;
        self.operator.look_ahead().expect(MAKES_CALLS).start(queue, record)
    }

    fn turn_to(&mut self, queue: usize, limit: usize) -> usize {
        self.operator.look_ahead().expect(MAKES_CALLS).turn_to(queue, limit)
    }
}
