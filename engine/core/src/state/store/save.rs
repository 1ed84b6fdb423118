//! Flushes changes as layers, and tells each checkpoint the layers that make up its state.
//!
//! A flush does not belong to a checkpoint. It goes on if that is aborted, since its buckets can be
//! evicted only once they are in a layer. A checkpoint waits for the epoch that its barrier ended.

use std::rc::Rc;
use std::task::Poll;

use super::{LOG_TARGET, StateStore};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{ByDomain, CheckpointId};
use crate::metrics::Rare;
use crate::state::flush::Flush;
use crate::state::journal::FlushKind;
use crate::state::layer::{LayerFile, LayerWriter, LiveLayer};
use crate::state::table::ErasedTable;
use crate::store::{FileId, Layer};

/// As for checkpoints: a full disk should stop a job, and one bad write should not.
const FAILURES_IN_A_ROW_MAX: u32 = 2;

/// A durable snapshot.
#[derive(Default)]
pub(crate) struct Saved {
    pub layers: Vec<Layer>,
    /// The layers that have no file and that no completed checkpoint has, each under its key.
    pub inline: Vec<(FileId, Vec<u8>)>,
    /// The files that the task may still read or is writing (I16).
    pub leased: Vec<FileId>,
    pub written_bytes: u64,
}

pub(super) struct Saving {
    flush: Option<Flush>,
    snapshot: Option<Snapshot>,
    /// The latest barrier, and the latest checkpoint known to be complete.
    latest: CheckpointId,
    completed: CheckpointId,
    /// The first checkpoint with changes from after the start.
    first_with_changes: Option<CheckpointId>,
    failures: u32,
}

enum Snapshot {
    /// The state of format 1 is still being loaded, so no record has changed it.
    Migrating {
        resend: bool,
    },
    Flushing {
        epoch: u32,
        timers_from: ByDomain<Option<i64>>,
        resend: bool,
    },
    Ended(Result<Saved>),
}

impl Saving {
    pub(super) fn new(restored: CheckpointId) -> Self {
        let (flush, snapshot, first_with_changes) = (None, None, None);
        Self {
            flush,
            snapshot,
            latest: restored,
            completed: restored,
            first_with_changes,
            failures: 0,
        }
    }

    pub(super) fn is_for_checkpoint(&self) -> bool {
        matches!(self.snapshot, Some(Snapshot::Flushing { .. }))
    }

    /// Whether the job is safe again: a completed checkpoint has progress made since the start.
    pub(super) fn has_saved_progress(&self) -> bool {
        self.first_with_changes.is_some_and(|first| first <= self.completed)
    }

    /// A file with this number is not swept until the task has acknowledged a later barrier.
    pub(super) fn next_checkpoint(&self) -> CheckpointId {
        CheckpointId(self.latest.0 + 1)
    }
}

impl StateStore {
    /// Takes the snapshot for a barrier. With `resend`, it carries every inline layer again.
    pub(crate) fn snapshot(
        &mut self,
        id: CheckpointId,
        resend: bool,
        table: &mut dyn ErasedTable,
    ) -> Result<()> {
        Rare::CheckpointWhileLoadingState.reached_if(!table.is_complete() || !self.is_ready());
        self.saving.latest = id;
        if self.is_migrating() {
            self.saving.snapshot = Some(Snapshot::Migrating { resend });
            return Ok(());
        }
        if table.journal().has_unfrozen_changes() {
            self.saving.first_with_changes.get_or_insert(id);
        }
        let epoch = self.freeze(table)?;
        let timers_from = ByDomain::from_fn(|domain| self.timers[domain].earliest());
        self.saving.snapshot = Some(Snapshot::Flushing { epoch, timers_from, resend });
        self.end_snapshot_if_durable(table);
        Ok(())
    }

    /// Gives the snapshot once, when it is durable. An error of kind `Io` fails only the checkpoint.
    pub(crate) fn take_saved(&mut self) -> Result<Option<Saved>> {
        match self.saving.snapshot.take() {
            Some(Snapshot::Ended(saved)) => saved.map(Some),
            other => {
                self.saving.snapshot = other;
                Ok(None)
            }
        }
    }

    pub(crate) fn abandon_snapshot(&mut self) {
        self.saving.snapshot = None;
    }

    pub(crate) fn complete(&mut self, id: CheckpointId) {
        self.saving.completed = self.saving.completed.max(id);
    }

    /// Ends the epoch if anything has changed in it. Gives the epoch that has every change so far.
    pub(super) fn freeze(&mut self, table: &mut dyn ErasedTable) -> Result<u32> {
        if table.journal().has_unfrozen_changes() {
            // When a third has changed, writing all of it costs less than merging the layers later.
            let is_mostly_changed = 3 * table.journal().changed() >= table.entries();
            let is_cheap = table.entries() == 0 || !table.has_patches();
            // A table that lacks keys, or is about to, cannot stand in for the layers (I16).
            let has_every_key = table.is_complete() && !self.memory.is_short();
            let is_alone = table.journal().flushing().is_none();
            table.journal().freeze(is_mostly_changed && is_cheap && has_every_key && is_alone)?;
        }
        self.expiry.note_frozen(table.journal().ended());
        Ok(table.journal().ended())
    }

    /// One step of the flush that is due, if any is.
    pub(super) fn flush(
        &mut self,
        table: &mut dyn ErasedTable,
        budget: usize,
        moved: &mut bool,
    ) -> Result<()> {
        if let (Some(Snapshot::Migrating { resend }), true) =
            (&self.saving.snapshot, self.is_ready())
        {
            self.snapshot(self.saving.latest, *resend, table)?;
        }
        let Some(kind) = table.journal().flushing() else { return Ok(()) };
        let saving = &mut self.saving;
        let checkpoint =
            if saving.is_for_checkpoint() { saving.latest } else { saving.next_checkpoint() };
        let new = || Flush::new(LayerWriter::new(&self.files, checkpoint, self.groups));
        let result = match saving.flush.get_or_insert_with(new).poll(table, budget, moved) {
            Ok(Poll::Pending) => return Ok(()),
            Ok(Poll::Ready(file)) => Ok(file),
            Err(error) => Err(error),
        };
        (saving.flush, *moved) = (None, true);
        match result {
            Ok(file) => self.flushed(kind, file, table),
            Err(error) => self.flush_failed(error, table)?,
        }
        Ok(())
    }

    fn flushed(
        &mut self,
        kind: FlushKind,
        file: Option<Rc<LayerFile>>,
        table: &mut dyn ErasedTable,
    ) {
        let bytes = file.as_ref().map_or(0, |file| file.layout.bytes);
        tracing::trace!(target: LOG_TARGET, groups = ?self.groups, ?kind, bytes, "a flush is durable");
        self.counters.state_flushed_bytes.add(bytes);
        let mut layers = self.layers.to_vec();
        if kind == FlushKind::Everything {
            debug_assert!(table.is_complete(), "a key was evicted during the flush (I16)");
            layers.clear();
            self.compaction = None;
        }
        layers.extend(file.map(|file| LiveLayer { file, live: self.groups }));
        self.set_layers(layers.into());
        table.journal().flushed();
        self.saving.failures = 0;
        self.memory.retry_eviction();
        if table.is_complete() && table.markers() > 0 {
            self.memory.drop_markers();
        }
        self.end_snapshot_if_durable(table);
    }

    fn flush_failed(&mut self, error: Error, table: &mut dyn ErasedTable) -> Result<()> {
        if error.kind() != ErrorKind::Io {
            return Err(error);
        }
        Rare::UnconfirmedSnapshotUndone.reached();
        table.journal().flush_failed();
        if self.saving.is_for_checkpoint() {
            self.saving.snapshot = Some(Snapshot::Ended(Err(error)));
            return Ok(());
        }
        self.saving.failures += 1;
        if self.saving.failures > FAILURES_IN_A_ROW_MAX {
            return Err(error.within("keyed state cannot be moved out of memory"));
        }
        tracing::warn!(target: LOG_TARGET, %error, "a flush of keyed state has failed, and will be tried again");
        Ok(())
    }

    /// This runs before the next flush can end, so the layers have no change from after the barrier.
    fn end_snapshot_if_durable(&mut self, table: &mut dyn ErasedTable) {
        let Some(Snapshot::Flushing { epoch, timers_from, resend }) = self.saving.snapshot else {
            return;
        };
        if table.journal().durable() < epoch {
            return;
        }
        let Saving { latest, completed, .. } = self.saving;
        let mut saved = Saved { leased: self.files.leased(), ..Saved::default() };
        for LiveLayer { file, live } in self.layers.iter() {
            let layer = file.offer(latest, *live, timers_from);
            let is_repeat = saved.layers.iter().any(|earlier| earlier.file == layer.file);
            let is_new = !file.is_checkpointed(completed);
            if is_new && !is_repeat {
                saved.written_bytes += file.layout.bytes;
            }
            if let (Some(bytes), true) = (file.inline_bytes(), (is_new || resend) && !is_repeat) {
                saved.inline.push((layer.file, bytes.to_vec()));
            }
            saved.layers.push(layer);
        }
        self.saving.snapshot = Some(Snapshot::Ended(Ok(saved)));
    }
}
