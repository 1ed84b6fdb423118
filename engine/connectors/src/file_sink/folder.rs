//! The output folder: the names of parts, and the steps that publish them and clean up after a
//! crash. Every step can be repeated.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::{Part, PartId};
use resurge_core::{Error, ErrorKind, Result};

const PUBLISHED_PREFIX: &str = "part-";
const PENDING_PREFIX: &str = ".pending-";

#[derive(Clone)]
pub(super) struct Folder {
    /// Where each output is published. The first is the folder itself, and holds all pending files.
    outputs: Vec<PathBuf>,
    extension: String,
    /// The highest [`PartId::run`] that a restore found in a part's name.
    last_run: Arc<AtomicU64>,
    lock: Arc<OnceLock<File>>,
}

/// What a published file's name and subfolder say of its [`PartId`].
#[derive(Clone, Copy)]
struct PublishedPart {
    output: usize,
    run: u64,
    task: usize,
    number: u64,
}

impl Folder {
    pub(super) fn new(root: PathBuf, extension: &str) -> Self {
        Self {
            outputs: vec![root],
            extension: extension.to_owned(),
            last_run: Arc::default(),
            lock: Arc::default(),
        }
    }

    pub(super) fn add_subfolder(&mut self, name: &str) {
        self.outputs.push(self.root().join(name));
    }

    pub(super) fn root(&self) -> &Path {
        &self.outputs[0]
    }

    pub(super) fn pending_path(&self, PartId { output, run, task, number, .. }: PartId) -> PathBuf {
        self.root().join(format!("{PENDING_PREFIX}{output}-{run:06}-{task:04}-{number:09}"))
    }

    fn published_path(&self, PartId { output, run, task, number, .. }: PartId) -> PathBuf {
        let name = format!("{PUBLISHED_PREFIX}{run:06}-{task:04}-{number:09}.{}", self.extension);
        self.outputs[output].join(name)
    }

    fn parse_name(&self, output: usize, published_name: &str) -> Option<PublishedPart> {
        let stem = published_name.strip_suffix(&self.extension)?.strip_suffix('.')?;
        let mut numbers = stem.strip_prefix(PUBLISHED_PREFIX)?.splitn(3, '-');
        let run = numbers.next()?.parse().ok()?;
        let task = numbers.next()?.parse().ok()?;
        Some(PublishedPart { output, run, task, number: numbers.next()?.parse().ok()? })
    }

    pub(super) fn run_number(&self, run: u64) -> u64 {
        run.max(self.last_run.load(Ordering::Relaxed).saturating_add(1))
    }

    pub(super) fn sync(&self) -> Result<()> {
        sync_folder(self.root())
    }

    pub(super) fn publish(&self, parts: &[Part]) -> Result<()> {
        let written = || parts.iter().filter(|part| part.bytes > 0);
        let outputs: BTreeSet<usize> = written().map(|part| part.id.output).collect();
        outputs.iter().try_for_each(|&output| create_folder(&self.outputs[output]))?;
        written().try_for_each(|part| self.publish_one(part))?;
        // Sync even if every part was in place: an earlier attempt may have died before this sync.
        outputs.iter().try_for_each(|&output| sync_folder(&self.outputs[output]))
    }

    fn publish_one(&self, part: &Part) -> Result<()> {
        let (pending, published) = (self.pending_path(part.id), self.published_path(part.id));
        let problem = match (length_of(&pending)?, length_of(&published)?) {
            (None, Some(_)) => return Ok(()),
            (Some(bytes), None) if bytes == part.bytes => {
                return rename_to_new(&pending, &published)
                    .map_err(|cause| Error::io("publish", &published, cause));
            }
            (Some(_), Some(_)) => return Err(unaccounted(&published)),
            (Some(bytes), None) => format!("has {bytes} bytes, not {}", part.bytes),
            (None, None) => format!("is missing, and was not published as {}", published.display()),
        };
        let message = format!("the checkpointed output {} {problem}", pending.display());
        Err(Error::new(ErrorKind::Damaged, message)
            .with_hint("put the file back, or start again with empty output and state folders"))
    }

    /// Locks the folder, and brings it to the state of the checkpoint that listed `parts`.
    pub(super) fn restore(&self, parts: Option<&[Part]>) -> Result<()> {
        let goes_back = parts.is_some_and(<[Part]>::is_empty);
        let parts = parts.unwrap_or_default();
        if parts.iter().any(|part| part.bytes > 0 && part.id.output >= self.outputs.len()) {
            let message = "the checkpoint holds output for a subfolder that this sink lacks";
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        self.take_lock()?;
        let mut last_run = parts.iter().map(|part| part.id.run).max();
        for (output, folder) in self.outputs.iter().enumerate() {
            for name in names_in(folder, PUBLISHED_PREFIX)? {
                let id = self.parse_name(output, &name);
                last_run = last_run.max(id.map(|id| id.run));
                let known = id.is_some_and(|id| is_covered(id, parts));
                if !known && !goes_back && name.ends_with(&self.extension) {
                    return Err(unaccounted(&folder.join(name)));
                }
            }
        }
        self.last_run.store(last_run.unwrap_or(0), Ordering::Relaxed);
        self.publish(parts)?;
        for name in names_in(self.root(), PENDING_PREFIX)? {
            // A file that cannot be deleted only takes up room, and the next start tries again.
            let _ = fs::remove_file(self.root().join(name));
        }
        Ok(())
    }

    pub(super) fn take_lock(&self) -> Result<()> {
        if self.lock.get().is_some() {
            return Ok(());
        }
        let root = self.root();
        create_folder(root)?;
        let folder = File::open(root).map_err(|cause| Error::io("open", root, cause))?;
        if let Err(TryLockError::WouldBlock) = folder.try_lock() {
            let message = format!("another job is writing to {}", root.display());
            return Err(Error::new(ErrorKind::Locked, message)
                .with_hint("wait for it to end, or choose another output folder"));
        }
        // Other errors are ignored, since some network file systems cannot lock a folder. The state
        // folder's lock still holds there.
        self.lock.get_or_init(|| folder);
        Ok(())
    }
}

/// Whether a part was sealed no later than the checkpoint that listed `parts`.
fn is_covered(id: PublishedPart, parts: &[Part]) -> bool {
    parts.iter().any(|listed| {
        let same_writer =
            (id.output, id.run, id.task) == (listed.id.output, listed.id.run, listed.id.task);
        let sealed = listed.id.number + u64::from(listed.bytes > 0);
        id.run < listed.id.run || (same_writer && id.number < sealed)
    })
}

fn unaccounted(path: &Path) -> Error {
    let message = format!(
        "{} is published, but no checkpoint accounts for it: going on could double its rows",
        path.display()
    );
    Error::new(ErrorKind::Mismatch, message)
        .with_hint("use the state folder that wrote it, or choose an empty output folder")
}

fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS lacks the flag. A plain rename will do, as the caller has just seen that the name is
        // free.
        Err(Errno::INVAL | Errno::NOSYS) => fs::rename(from, to),
        outcome => Ok(outcome?),
    }
}

fn length_of(path: &Path) -> Result<Option<u64>> {
    match fs::metadata(path) {
        Ok(metadata) => Ok(Some(metadata.len())),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(Error::io("look at", path, cause)),
    }
}

fn names_in(folder: &Path, prefix: &str) -> Result<BTreeSet<String>> {
    let failed = |cause| Error::io("list", folder, cause);
    let mut names = BTreeSet::new();
    if length_of(folder)?.is_some() {
        for entry in fs::read_dir(folder).map_err(failed)? {
            if let Ok(name) = entry.map_err(failed)?.file_name().into_string()
                && name.starts_with(prefix)
            {
                names.insert(name);
            }
        }
    }
    Ok(names)
}

/// Creates a folder and those above it, durably.
fn create_folder(folder: &Path) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = folder.parent().filter(|parent| !parent.as_os_str().is_empty());
    if let Some(parent) = parent {
        create_folder(parent)?;
    }
    fs::create_dir_all(folder).map_err(|cause| Error::io("create", folder, cause))?;
    sync_folder(parent.unwrap_or(Path::new(".")))
}

fn sync_folder(folder: &Path) -> Result<()> {
    File::open(folder)
        .and_then(|opened| opened.sync_all())
        .map_err(|cause| Error::io("sync", folder, cause))
}

#[cfg(test)]
mod tests;
