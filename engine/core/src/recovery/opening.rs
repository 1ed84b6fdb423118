//! Takes over a state folder (I13). Nothing in it changes until the job has accepted what it holds.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::checkpoint::CheckpointStore;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::CheckpointId;
use crate::store::object::is_url;
use crate::store::{Folder, Links, Manifest, Name, copy_files};

/// Where a job is told to start, instead of at its latest checkpoint.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    Savepoint(PathBuf),
    Checkpoint(CheckpointId),
}

impl Origin {
    /// Stored in each manifest, so that a repeated command resumes and does not rewind again.
    pub(crate) fn label(&self) -> String {
        match self {
            Self::Savepoint(url) if is_url(url) => format!("savepoint {}", url.display()),
            Self::Savepoint(dir) => format!("savepoint {}", real_path(dir).display()),
            Self::Checkpoint(id) => format!("checkpoint {}", id.0),
        }
    }

    /// Whether the job that wrote `manifest` in `folder` has already started from here, and so
    /// resumes. Another savepoint at the same path is a new origin.
    pub(crate) fn has_led_to(&self, manifest: &Manifest, folder: &Folder) -> bool {
        if manifest.origin != Some(self.label()) {
            return false;
        }
        let Self::Savepoint(dir) = self else { return true };
        match read_savepoint(&folder.sibling(dir)) {
            // Another job's state folder changes all the time, and must not rewind this job.
            Ok(found) if !found.is_savepoint => true,
            Ok(found) => match manifest.job.origin_hash {
                Some(_) => manifest.job.origin_hash == found.job.origin_hash,
                // The first release stored no hash, but it cannot have read a savepoint with times.
                None => found.job.began_ms.is_none(),
            },
            // A savepoint is not needed once its job runs, so it may well be gone.
            Err(error) => {
                tracing::warn!(
                    target: "resurge::recovery",
                    %error,
                    "the savepoint cannot be read, so the job that started from it resumes"
                );
                true
            }
        }
    }
}

/// A state folder that has been locked, or fenced, and read. `claim` makes the first change to it.
pub(super) struct Opening {
    folder: Folder,
    lock: Box<dyn Any + Send>,
    names: Vec<Name>,
    attempt: u64,
    /// What the job will start from.
    pub manifest: Option<Manifest>,
    /// Set if `manifest` comes from a savepoint or an earlier checkpoint, and must first be stored
    /// as this folder's latest.
    import: Option<Origin>,
}

impl Opening {
    /// Locks the folder and finds the checkpoint to start from. On an object store, taking over
    /// ends any running attempt, so there `accept` first checks the job against the checkpoint. A
    /// job that is refused, or has nothing to do, then disturbs nobody.
    pub(super) fn new(
        folder: Folder,
        origin: Option<&Origin>,
        accept: impl FnOnce(Option<&Manifest>) -> Result<()>,
    ) -> Result<Self> {
        if matches!(origin, Some(Origin::Savepoint(dir)) if real_path(folder.dir()) == real_path(dir))
        {
            return Err(not_for_state(&folder));
        }
        let explain = |error| folder.explain(error);
        let opening = if folder.is_fenced() {
            let preview = Self::preview(&folder, origin)?;
            if preview.is_finished() {
                return Ok(preview);
            }
            accept(preview.manifest.as_ref())?;
            let attempt = folder.take_over()?;
            Self { attempt, ..Self::read(&folder, origin).map_err(explain)? }
        } else {
            Self::read(&folder, origin)?
        };
        if let (Some(manifest), None | Some(Origin::Checkpoint(_))) =
            (&opening.manifest, &opening.import)
        {
            folder.check_ends(manifest).map_err(explain)?;
        }
        Ok(opening)
    }

    /// Reads a folder whose owner may be deleting manifests meanwhile. That looks like damage, so
    /// damage is believed only if the list of checkpoints has stopped changing.
    fn preview(folder: &Folder, origin: Option<&Origin>) -> Result<Self> {
        let mut seen = None;
        loop {
            match Self::read(folder, origin) {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    let now = Some(folder.checkpoints()?);
                    if std::mem::replace(&mut seen, now) == seen {
                        return Err(error);
                    }
                }
                read => return read,
            }
        }
    }

    fn read(folder: &Folder, origin: Option<&Origin>) -> Result<Self> {
        let lock = folder.own()?;
        let names = folder.list()?;
        let checkpoints: Vec<_> = names.iter().filter_map(Name::manifest).collect();
        let latest = checkpoints.last().map(|&id| folder.read_manifest(id)).transpose();
        if matches!(&latest, Ok(Some(latest)) if latest.is_savepoint) {
            return Err(not_for_state(folder));
        }
        let newest_sound =
            || checkpoints.iter().rev().find_map(|&id| folder.read_manifest(id).ok());
        let import = origin.filter(|origin| match &latest {
            Ok(Some(latest)) => !origin.has_led_to(latest, folder),
            Ok(None) => true,
            // The latest manifest is damaged, so an older one must show that the origin is new. A
            // launcher that repeats its command must not rewind the job.
            Err(error) => {
                error.kind() == ErrorKind::Damaged
                    && newest_sound().is_some_and(|older| !origin.has_led_to(&older, folder))
            }
        });
        let run_offset = match &latest {
            Ok(latest) => latest.as_ref().map(|latest| latest.job.run_offset),
            Err(_) => import.and_then(|_| newest_sound()).map(|older| older.job.run_offset),
        };
        let mut manifest = match import {
            None => latest?,
            Some(Origin::Savepoint(dir)) => Some(read_savepoint(&folder.sibling(dir))?),
            Some(&Origin::Checkpoint(id)) => Some(read_retained(folder, id, &checkpoints)?),
        };
        // Going back must not bring back run numbers that this folder has used since.
        if let (Some(manifest), Some(run_offset)) = (&mut manifest, run_offset) {
            manifest.job.run_offset = manifest.job.run_offset.max(run_offset);
        }
        let attempt = 1 + names.iter().map(|name| name.attempt()).max().unwrap_or(0);
        Ok(Self { folder: folder.clone(), lock, names, attempt, manifest, import: import.cloned() })
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The folder that has the files of `manifest`.
    pub(super) fn source(&self) -> Folder {
        match &self.import {
            Some(Origin::Savepoint(dir)) => self.folder.sibling(dir),
            _ => self.folder.clone(),
        }
    }

    /// Whether the job had ended, and there is nothing to run.
    pub(super) fn is_finished(&self) -> bool {
        self.import.is_none() && self.manifest.as_ref().is_some_and(|manifest| manifest.finished)
    }

    /// Takes the next attempt number. Gives the store, what to restore, and the highest checkpoint
    /// number that has been used. With `pin`, restored files are kept until recovery is over.
    pub(super) fn claim(
        mut self,
        retain: usize,
        pin: bool,
        wall_time: Duration,
    ) -> Result<(CheckpointStore, Option<Manifest>, CheckpointId)> {
        let attempt = self.attempt;
        let ids = self.names.iter().filter_map(|name| match *name {
            Name::Manifest(id) | Name::Draft { id, .. } => Some(id),
            Name::Claim(_) | Name::Invitation(_) => None,
            Name::Data(file) => Some(file.checkpoint),
        });
        let mut latest =
            ids.chain(self.manifest.as_ref().map(|manifest| manifest.id)).max().unwrap_or_default();
        // Claiming syncs the folder. That also makes a manifest durable that the last attempt
        // renamed just before it died.
        self.folder.claim(attempt)?;
        if !self.folder.is_fenced() {
            let latest = self.names.iter().filter_map(Name::manifest).next_back();
            self.folder.fence_earlier(attempt, latest)?;
        }
        if let (Some(manifest), Some(origin)) = (&mut self.manifest, &self.import) {
            latest.0 += 1;
            (manifest.id, manifest.origin) = (latest, Some(origin.label()));
            (manifest.finished, manifest.is_savepoint) = (false, false);
            if let Origin::Savepoint(dir) = origin {
                // The savepoint's job may have run again since, and other jobs may have started
                // from it. Only the clock is ahead of all their run numbers.
                let micros = wall_time.as_micros() as u64;
                manifest.job.run_offset = manifest.job.run_offset.max(micros);
                copy_files(
                    manifest,
                    &self.folder.sibling(dir),
                    &self.folder,
                    attempt,
                    Links::Allowed,
                    &AtomicBool::new(false),
                )?;
                // A linked file has not been read.
                self.folder.check_ends(manifest)?;
            }
            self.folder.draft(attempt, manifest)?;
            self.folder.publish(attempt, latest)?;
        }
        let restored = self.manifest.as_ref().map(Manifest::files).unwrap_or_default();
        let checkpoint_store =
            CheckpointStore::open(self.folder, self.lock, attempt, retain, restored, pin)?;
        Ok((checkpoint_store, self.manifest, latest))
    }
}

/// One spelling for a folder, which stays the same after the folder has been deleted.
pub(crate) fn real_path(dir: &Path) -> PathBuf {
    if is_url(dir) {
        return dir.components().collect();
    }
    let absolute = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    let resolve =
        |known: &Path| Some(known.canonicalize().ok()?.join(absolute.strip_prefix(known).ok()?));
    absolute.ancestors().find_map(resolve).as_ref().unwrap_or(&absolute).components().collect()
}

fn not_for_state(folder: &Folder) -> Error {
    let message =
        format!("{} is a savepoint, and cannot be a job's state folder", folder.dir().display());
    Error::new(ErrorKind::Config, message)
        .with_hint("start from it as a savepoint, with another state folder")
}

/// The savepoint's manifest, with its own hash as that of its origin.
fn read_savepoint(folder: &Folder) -> Result<Manifest> {
    let id = folder.checkpoints()?.pop().ok_or_else(|| {
        Error::new(ErrorKind::Config, format!("{} holds no savepoint", folder.dir().display()))
            .with_hint("name the folder that the savepoint was written to")
    })?;
    let mut manifest = folder.read_manifest(id)?;
    manifest.job.origin_hash = Some(folder.manifest_hash(id)?);
    Ok(manifest)
}

fn read_retained(folder: &Folder, id: CheckpointId, retained: &[CheckpointId]) -> Result<Manifest> {
    if !retained.contains(&id) {
        let ids: Vec<_> = retained.iter().map(|id| id.0).collect();
        let message = format!("{} holds no checkpoint {}", folder.dir().display(), id.0);
        return Err(
            Error::new(ErrorKind::Config, message).with_hint(format!("choose one of {ids:?}"))
        );
    }
    let mut manifest = folder.read_manifest(id)?;
    if retained.last() != Some(&id) {
        // This checkpoint's output was published before the next one began, and its files may since
        // have been moved away. So it is not published again.
        manifest.sinks.iter_mut().for_each(|sink| sink.pending.clear());
    }
    Ok(manifest)
}
