//! The reading thread's list of followed files, and the batches that keep the task's copy the same.

use super::known::{Changes, Known, KnownFiles, apply};
use super::ledger::LedgerWriter;
use super::split::{Amendment, Followed};
use crate::Feed;
use crate::rows::RowSource;
use crate::rows::batch::RowBatch;
use resurge_core::Result;

/// With more changes than this, they move from the checkpoints to the ledger. Each takes about 80
/// bytes.
const MOST_CHANGES: usize = 256;

pub(super) struct Register<'a> {
    pub known: KnownFiles,
    /// The number of the followed files' split among the task's.
    pub split: usize,
    /// The task's watermark, as of the last time that all known files had been read.
    pub watermark_ms: i64,
    ledger: Option<LedgerWriter<'a>>,
    /// What the ledger lacks, if there is one.
    unwritten: Changes,
}

impl<'a> Register<'a> {
    pub(super) fn load(source: &'a RowSource, split: usize, saved: &Followed) -> Result<Self> {
        Ok(Self {
            known: saved.load(source)?,
            split,
            watermark_ms: i64::MIN,
            ledger: source.ledger.as_ref().map(LedgerWriter::new),
            unwritten: source.ledger.iter().flat_map(|_| saved.changes.clone()).collect(),
        })
    }

    pub(super) fn unused_number(&self) -> u64 {
        self.known.last_key_value().map_or(0, |(number, _)| number + 1)
    }

    /// Makes changes that the task has not heard of, and sends it the watermark.
    pub(super) fn change(&mut self, changes: Changes, feed: &mut Feed<RowBatch>) -> Result<()> {
        let amendment = self.note(changes.clone())?.unwrap_or(Amendment::Change(changes));
        self.send(amendment, feed)
    }

    /// Notes how far a file has been read. The task knows that from the file's batches.
    pub(super) fn advance(
        &mut self,
        number: u64,
        file: Known,
        feed: &mut Feed<RowBatch>,
    ) -> Result<()> {
        let written = self.note(Changes::from([(number, Some(file))]))?;
        written.map_or(Ok(()), |amendment| self.send(amendment, feed))
    }

    fn note(&mut self, changes: Changes) -> Result<Option<Amendment>> {
        apply(changes.clone(), &mut self.known);
        let Some(ledger) = &mut self.ledger else { return Ok(None) };
        self.unwritten.extend(changes);
        if self.unwritten.len() <= MOST_CHANGES {
            return Ok(None);
        }
        let mark = ledger.write(&std::mem::take(&mut self.unwritten), &self.known)?;
        Ok(Some(Amendment::Written(mark)))
    }

    fn send(&self, amendment: Amendment, feed: &mut Feed<RowBatch>) -> Result<()> {
        feed.fill(self.split, |batch| {
            batch.amend(amendment, self.watermark_ms);
            Ok(())
        })
    }
}
