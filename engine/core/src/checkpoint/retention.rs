//! A running job's state folder: stores each checkpoint, and deletes what none can need (I8, I12).
//!
//! Nothing is counted. After each checkpoint the folder is listed, and whatever the retained
//! manifests do not name is deleted. So the files of late and aborted attempts go too, and a
//! delete that fails is simply found again.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::registry::Registry;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::CheckpointId;
use crate::metrics::Rare;
use crate::store::{FileId, Folder, Manifest, Name, copy_files};

pub struct CheckpointStore {
    folder: Folder,
    attempt: u64,
    retain: usize,
    /// Every manifest that may be in the folder, with its files.
    retained: BTreeMap<CheckpointId, BTreeSet<FileId>>,
    /// The oldest checkpoint at the start. New ones refer to restored blocks that nobody has yet
    /// verified, so this is kept to go back to until they have all been read.
    fallback: Option<CheckpointId>,
    /// Restored files that tasks still read although newer checkpoints hold copies.
    pinned: BTreeSet<FileId>,
    registry: Registry,
    garbage: Vec<Name>,
    _lock: Box<dyn Any + Send>,
}

/// A checkpoint whose manifest is durable, but has not yet been renamed to count.
pub struct Staged(Registry);

impl CheckpointStore {
    /// `restored` are the files of the checkpoint that the job starts from. With `pin` they are
    /// kept until recovery is over.
    pub fn open(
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
            fallback: retained.keys().next().copied().filter(|_| retain > 1),
            retained,
            registry: Registry::default().with_files(restored.iter().copied()),
            pinned: if pin { restored } else { BTreeSet::new() },
            garbage: Vec::new(),
            _lock: lock,
        })
    }

    pub fn attempt(&self) -> u64 {
        self.attempt
    }

    pub fn explain(&self, error: Error) -> Error {
        self.folder.explain(error)
    }

    pub fn recovered(&mut self) {
        self.fallback = None;
    }

    /// Stores a checkpoint under a name that no restore looks for. A failure here does no harm.
    pub fn draft(&self, manifest: &mut Manifest, inline: Vec<(FileId, Vec<u8>)>) -> Result<Staged> {
        let resolved = self.registry.resolve(manifest, self.attempt, inline)?;
        if let Some((file, payloads)) = resolved.pack {
            self.folder
                .write_blocks(file, |put| payloads.iter().try_for_each(|payload| put(payload)))?;
        }
        self.folder.draft(self.attempt, manifest)?;
        Ok(Staged(resolved.registry))
    }

    /// Completes the checkpoint. After a failure here the job must not go on.
    pub fn publish(&mut self, manifest: &Manifest, draft: Staged) -> Result<()> {
        self.folder.publish(self.attempt, manifest.id)?;
        tracing::debug!(id = manifest.id.0, "the manifest is durable");
        self.retained.insert(manifest.id, manifest.files());
        if !manifest.during_recovery {
            self.pinned.clear();
        }
        self.registry = draft.0.with_files(self.pinned.iter().copied());
        Ok(())
    }

    /// Copies a completed checkpoint, whose output has been published, into a folder of its own.
    pub fn save_to(&self, dir: &Path, manifest: &Manifest) -> Result<()> {
        let target = self.folder.sibling(dir);
        target.create()?;
        let leftovers = target.list()?;
        if leftovers.iter().any(|name| matches!(name, Name::Manifest(_) | Name::Claim(_))) {
            let message = format!("{} already holds a savepoint or a job's state", dir.display());
            return Err(Error::new(ErrorKind::Config, message).with_hint("choose an empty folder"));
        }
        leftovers.into_iter().try_for_each(|name| target.remove(name))?;
        let mut manifest = Manifest { origin: None, is_savepoint: true, ..manifest.clone() };
        manifest.sinks.iter_mut().for_each(|sink| sink.pending.clear());
        copy_files(&mut manifest, &self.folder, &target, 0)?;
        target.draft(0, &manifest)?;
        target.publish(0, manifest.id)
    }

    /// Finds what can go, now that no checkpoint up to `ended` is running.
    pub fn sweep(&mut self, ended: CheckpointId) {
        self.expire_manifests();
        let needed: BTreeSet<_> = self.retained.values().flatten().chain(&self.pinned).collect();
        // On an object store, the files of a later attempt may be there too.
        let is_over =
            |attempt, id| attempt < self.attempt || (attempt == self.attempt && id <= ended);
        self.garbage = self.folder.list().unwrap_or_default();
        self.garbage.retain(|name| match *name {
            Name::Manifest(_) => false,
            Name::Claim(attempt) | Name::Invitation(attempt) => attempt < self.attempt,
            Name::Draft { attempt, id } => is_over(attempt, id),
            Name::Data(file) => is_over(file.attempt, file.checkpoint) && !needed.contains(&file),
        });
    }

    /// Deletes one file, since that can be slow. Says whether there was one.
    pub fn delete_next(&mut self) -> bool {
        let removed = self.garbage.pop().map(|name| self.folder.remove(name));
        Rare::DeleteFailed.reached_if(matches!(removed, Some(Err(_))));
        removed.is_some()
    }

    /// A manifest's files count as needed until it is gone for good.
    fn expire_manifests(&mut self) {
        let old = self
            .retained
            .keys()
            .rev()
            .skip(self.retain)
            .copied()
            .filter(|&id| Some(id) != self.fallback);
        let gone: Vec<_> =
            old.filter(|&id| self.folder.remove(Name::Manifest(id)).is_ok()).collect();
        if !gone.is_empty() && self.folder.sync().is_ok() {
            self.retained.retain(|id, _| !gone.contains(id));
        }
    }
}
