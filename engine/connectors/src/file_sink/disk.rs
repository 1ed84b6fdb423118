//! The sink's file operations. Every change goes through `Disk::change`, so that a test can crash
//! the sink before any of them.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::ErrorKind::{InvalidInput, Unsupported};
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use resurge_core::{Error, Result};

#[derive(Clone, Default)]
pub(super) struct Disk {
    /// A folder's sync that failed. A second one could succeed without writing anything, so a commit
    /// that is retried must not make one (I8).
    failed_sync: Arc<Mutex<Option<Error>>>,
    #[cfg(test)]
    pub faults: Option<Arc<super::faults::Faults>>,
}

impl Disk {
    fn change<T>(
        &self,
        action: &'static str,
        path: &Path,
        work: impl FnOnce() -> io::Result<T>,
    ) -> Result<T> {
        #[cfg(test)]
        let work = || match &self.faults {
            Some(faults) => faults.around(action, path, work),
            None => work(),
        };
        work().map_err(|cause| Error::io(action, path, cause))
    }

    /// Creates a file, or empties one.
    pub(super) fn create(&self, path: &Path) -> Result<File> {
        self.change("create", path, || File::create(path))
    }

    /// Creates a new file, and locks it for as long as it is open. [`Self::cut`] looks at the lock.
    pub(super) fn create_locked(&self, path: &Path) -> Result<File> {
        let file = self.change("create", path, || File::create_new(path))?;
        // Where files cannot be locked, `cut` fails to lock too, and takes the safe way.
        let _ = file.try_lock();
        Ok(file)
    }

    pub(super) fn write(&self, mut file: &File, path: &Path, bytes: &[u8]) -> Result<()> {
        self.change("write", path, || file.write_all(bytes))
    }

    pub(super) fn sync(&self, file: &File, path: &Path) -> Result<()> {
        self.change("sync", path, || file.sync_data())
    }

    /// Durably drops all but the first `bytes` of a file. A process of an earlier attempt may live
    /// on and still write to it. If that may be so, the file is replaced by a copy, which is made at `draft`.
    pub(super) fn cut(&self, path: &Path, bytes: u64, draft: &Path) -> Result<()> {
        let file = File::options().read(true).write(true).open(path);
        let file = file.map_err(|cause| Error::io("open", path, cause))?;
        if has_sure_locks(&file) && file.try_lock().is_ok() {
            self.change("truncate", path, || file.set_len(bytes))?;
            return self.sync(&file, path);
        }
        self.replace(path, file.take(bytes), draft)?;
        self.sync_folder(parent_of(path))
    }

    /// Gives a file new content in one step. That is durable once its folder is synced.
    pub(super) fn replace(&self, path: &Path, mut content: impl Read, draft: &Path) -> Result<()> {
        let mut file = self.create(draft)?;
        self.change("write", draft, || io::copy(&mut content, &mut file))?;
        self.sync(&file, draft)?;
        self.change("replace", path, || fs::rename(draft, path))
    }

    /// Renames a file, but never over another.
    pub(super) fn publish(&self, from: &Path, to: &Path) -> Result<()> {
        self.change("publish", to, || {
            match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
                // NFS lacks the flag. A plain rename will do, as the caller has just seen that the
                // name is free.
                Err(Errno::INVAL | Errno::NOSYS) => fs::rename(from, to),
                outcome => Ok(outcome?),
            }
        })
    }

    /// Removes a file, if it is there.
    pub(super) fn remove(&self, path: &Path) -> Result<()> {
        self.change("remove", path, || if_found(fs::remove_file(path)).map(drop))
    }

    /// Creates a folder and those above it, durably.
    pub(super) fn create_folder(&self, folder: &Path) -> Result<()> {
        if folder.is_dir() {
            return Ok(());
        }
        let parent = parent_of(folder);
        if parent != folder {
            self.create_folder(parent)?;
        }
        self.change("create", folder, || fs::create_dir_all(folder))?;
        self.sync_folder(parent)
    }

    pub(super) fn sync_folder(&self, folder: &Path) -> Result<()> {
        if let Some(error) = &*self.failed_sync() {
            return Err(error.clone());
        }
        let opened = File::open(folder).map_err(|cause| Error::io("open", folder, cause))?;
        let outcome = self.change("sync", folder, || match opened.sync_all() {
            // Some FUSE and SMB mounts cannot sync a folder. The engine says so of its state folder.
            Err(cause) if matches!(cause.kind(), InvalidInput | Unsupported) => Ok(()),
            synced => synced,
        });
        if let Err(error) = &outcome {
            *self.failed_sync() = Some(error.clone());
        }
        outcome
    }

    /// For a restart inside the process, which begins as a new process would.
    pub(super) fn forget_failed_sync(&self) {
        *self.failed_sync() = None;
    }

    fn failed_sync(&self) -> MutexGuard<'_, Option<Error>> {
        self.failed_sync.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(super) fn content_of(path: &Path) -> Result<Option<Vec<u8>>> {
    if_found(fs::read(path)).map_err(|cause| Error::io("read", path, cause))
}

pub(super) fn length_of(path: &Path) -> Result<Option<u64>> {
    let metadata = if_found(fs::metadata(path)).map_err(|cause| Error::io("look at", path, cause));
    Ok(metadata?.map(|metadata| metadata.len()))
}

/// What follows `prefix` in the names that begin with it. A missing folder has none.
pub(super) fn names_after(prefix: &str, folder: &Path) -> Result<BTreeSet<String>> {
    let failed = |cause| Error::io("list", folder, cause);
    let mut names = BTreeSet::new();
    for entry in if_found(fs::read_dir(folder)).map_err(failed)?.into_iter().flatten() {
        let name = entry.map_err(failed)?.file_name();
        names.extend(name.to_str().and_then(|name| name.strip_prefix(prefix)).map(String::from));
    }
    Ok(names)
}

/// Whether a free lock shows that its holder is gone. A network file system also takes the lock from
/// a host that it cannot reach, so only these local ones count.
fn has_sure_locks(file: &File) -> bool {
    const EXT4_XFS_BTRFS_TMPFS_OVERLAY_ZFS: [u32; 6] =
        [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994, 0x794C_7630, 0x2FC1_2FC1];
    rustix::fs::fstatfs(file)
        .is_ok_and(|it| EXT4_XFS_BTRFS_TMPFS_OVERLAY_ZFS.contains(&(it.f_type as u32)))
}
