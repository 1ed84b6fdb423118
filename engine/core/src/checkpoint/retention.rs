//! A running job's state folder: stores each checkpoint, and deletes what none can need (I8, I12).
//!
//! There are no reference counts. After each checkpoint the folder is listed, and whatever the
//! retained manifests do not name is deleted. So the files of late and aborted checkpoints go too,
//! and the next sweep retries a failed delete.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::ack::TaskFiles;
use super::registry::Registry;
use super::savepoint::SavepointCopy;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::CheckpointId;
use crate::metrics::Rare;
use crate::store::{Contents, FileId, Folder, Manifest, Name};

const LOG_TARGET: &str = "resurge::checkpoint";

pub(crate) struct CheckpointStore {
    folder: Folder,
    attempt: u64,
    retain: usize,
    /// Every manifest that may be in the folder, with its files.
    retained: BTreeMap<CheckpointId, BTreeSet<FileId>>,
    /// The oldest checkpoint found at the start. New checkpoints refer to restored blocks that have
    /// not been verified yet, so this one is kept as a way back until all of them have been read.
    fallback: Option<CheckpointId>,
    /// Restored files that tasks still read although newer checkpoints hold copies.
    pinned: BTreeSet<FileId>,
    /// The checkpoints that are being copied into savepoints, with their files.
    being_copied: BTreeMap<CheckpointId, BTreeSet<FileId>>,
    /// The latest checkpoint of this attempt, and the files that its tasks had leased (I16).
    leased: (CheckpointId, BTreeSet<FileId>),
    registry: Registry,
    garbage: Vec<Name>,
    _lock: Box<dyn Any + Send>,
}

/// A checkpoint whose manifest is durable as a draft. It is complete once the draft is renamed.
pub(crate) struct DraftedCheckpoint {
    registry: Registry,
    leased: BTreeSet<FileId>,
}

impl CheckpointStore {
    /// `restored` are the files of the checkpoint that the job starts from. With `pin` they are
    /// kept until recovery is over.
    pub(crate) fn open(
        folder: Folder,
        lock: Box<dyn Any + Send>,
        attempt: u64,
        retain: usize,
        restored: BTreeSet<FileId>,
        pin: bool,
    ) -> Result<Self> {
        let mut retained = BTreeMap::new();
        for id in folder.checkpoints()? {
            let files = match folder.read_manifest(id) {
                Err(error) if error.kind() == ErrorKind::Damaged => BTreeSet::new(),
                read => read?.files(),
            };
            retained.insert(id, files);
        }
        Ok(Self {
            folder,
            attempt,
            retain,
            fallback: if retain > 1 { retained.keys().next().copied() } else { None },
            retained,
            registry: Registry::default().with_files(restored.iter().copied()),
            pinned: if pin { restored } else { BTreeSet::new() },
            being_copied: BTreeMap::new(),
            leased: Default::default(),
            garbage: Vec::new(),
            _lock: lock,
        })
    }

    pub(crate) fn attempt(&self) -> u64 {
        self.attempt
    }

    pub(crate) fn dir(&self) -> &Arc<Path> {
        self.folder.dir()
    }

    pub(crate) fn explain(&self, error: Error) -> Error {
        self.folder.explain(error)
    }

    pub(crate) fn release_fallback(&mut self) {
        self.fallback = None;
    }

    /// Stores a checkpoint under a name that no restore looks for. A failure here does no harm.
    pub(crate) fn draft(
        &self,
        manifest: &mut Manifest,
        files: TaskFiles,
    ) -> Result<DraftedCheckpoint> {
        let resolved =
            self.registry.resolve(manifest, self.attempt, &files, self.folder.block_bytes())?;
        if let Some((file, payloads)) = resolved.pack {
            self.folder
                .write_blocks(file, |put| payloads.iter().try_for_each(|payload| put(payload)))?;
        }
        self.folder.draft(self.attempt, manifest)?;
        Ok(DraftedCheckpoint { registry: resolved.registry, leased: files.leased })
    }

    /// Completes the checkpoint. After a failure here the job must not go on.
    pub(crate) fn publish(&mut self, manifest: &Manifest, draft: DraftedCheckpoint) -> Result<()> {
        // Even if the rename seems to fail, a restart may find the manifest and need its files.
        self.retained.insert(manifest.id, manifest.files());
        self.folder.publish(self.attempt, manifest.id)?;
        tracing::debug!(target: LOG_TARGET, id = manifest.id.0, "the manifest is durable");
        self.leased = (manifest.id, draft.leased);
        if !manifest.during_recovery {
            self.pinned.clear();
        }
        self.registry = draft.registry.with_files(self.pinned.iter().copied());
        Ok(())
    }

    /// Prepares to copy the latest checkpoint, whose output has been published, into `dir`. Its
    /// files are kept until [`end_copy`](Self::end_copy).
    pub(crate) fn begin_copy(&mut self, dir: &Path, manifest: &Manifest) -> SavepointCopy {
        self.being_copied.insert(manifest.id, manifest.files());
        SavepointCopy::new(self.folder.clone(), dir, manifest, self.attempt)
    }

    pub(crate) fn end_copy(&mut self, id: CheckpointId) {
        Rare::CopyOutlivedItsCheckpoint.reached_if(!self.retained.contains_key(&id));
        self.being_copied.remove(&id);
    }

    /// Lists the files that can be deleted, now that no checkpoint up to `ended` is running.
    pub(crate) fn sweep(&mut self, ended: CheckpointId) {
        self.expire_manifests();
        self.find_garbage(ended);
    }

    /// Once the tasks are gone, lists all that the retained checkpoints do not need.
    pub(crate) fn sweep_after_tasks(&mut self) {
        const ALL: CheckpointId = CheckpointId(u64::MAX);
        self.leased = (ALL, BTreeSet::new());
        self.find_garbage(ALL);
    }

    fn find_garbage(&mut self, ended: CheckpointId) {
        let (completed, leased) = &self.leased;
        let checkpoints = self.retained.values().chain(self.being_copied.values());
        let needed: BTreeSet<_> = checkpoints.flatten().chain(&self.pinned).chain(leased).collect();
        let is_over =
            |attempt, id| attempt < self.attempt || (attempt == self.attempt && id <= ended);
        self.garbage = self.folder.list().unwrap_or_default();
        // A later attempt may have gone back to a checkpoint that this one no longer retains (I13).
        if self.garbage.iter().any(|name| name.attempt() > self.attempt) {
            self.garbage.clear();
        }
        self.garbage.retain(|name| match *name {
            Name::Manifest(_) => false,
            Name::Claim(attempt) | Name::Invitation(attempt) => attempt < self.attempt,
            Name::Draft { attempt, id } => is_over(attempt, id),
            // A task goes on using its layers after a failed checkpoint. Only a completed one shows
            // which of the earlier ones it has dropped (I16).
            Name::Data(FileId { attempt, checkpoint, contents: Contents::Layer(_), .. })
                if attempt == self.attempt && checkpoint > *completed =>
            {
                false
            }
            Name::Data(file) => is_over(file.attempt, file.checkpoint) && !needed.contains(&file),
        });
        tracing::debug!(
            target: LOG_TARGET,
            id = ended.0,
            unneeded = self.garbage.len(),
            "the state folder is swept"
        );
    }

    /// Deletes one unneeded file, and returns whether there was one. A delete can be slow, so the
    /// caller gets control back after each.
    pub(crate) fn delete_next(&mut self) -> bool {
        let Some(name) = self.garbage.pop() else { return false };
        if let Err(error) = self.folder.remove(name) {
            Rare::DeleteFailed.reached();
            tracing::debug!(
                target: LOG_TARGET,
                %error,
                "a delete has failed, and is left to the next sweep"
            );
        }
        true
    }

    /// Deletes the manifests beyond the retained ones. A manifest's files count as needed until its
    /// deletion is durable.
    fn expire_manifests(&mut self) {
        let mut gone = Vec::new();
        for &id in self.retained.keys().rev().skip(self.retain) {
            if Some(id) != self.fallback && self.folder.remove(Name::Manifest(id)).is_ok() {
                gone.push(id);
            }
        }
        if !gone.is_empty() && self.folder.sync().is_ok() {
            self.retained.retain(|id, _| !gone.contains(id));
        }
    }
}
