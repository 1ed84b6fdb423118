//! Folders on the disk under test.

use std::path::{Path, PathBuf};

use resurge_cli::{Failure, Result};
use tempfile::TempDir;
use walkdir::WalkDir;

pub(super) const SCRATCH_PREFIX: &str = "resurge-scratch-";

/// A new folder with an absolute path, removed when dropped.
pub(crate) fn scratch_in(folder: &Path) -> Result<TempDir> {
    let create = |folder| tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempdir_in(folder);
    folder.canonicalize().and_then(create).map_err(|cause| {
        Failure::io("create a scratch folder in", folder, cause)
            .with_hint("--work-dir with a folder that exists and that you may write to")
    })
}

/// Every file below `folder`, with its size. A running job may delete files meanwhile.
pub(crate) fn files_under(folder: &Path) -> Vec<(PathBuf, u64)> {
    let entries = WalkDir::new(folder).into_iter().flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.filter_map(|file| Some((file.path().to_owned(), file.metadata().ok()?.len()))).collect()
}

pub(crate) fn bytes_under(folder: &Path) -> u64 {
    files_under(folder).iter().map(|(_, bytes)| bytes).sum()
}

/// The type of the file system that holds `folder`, such as `ext4`.
pub(super) fn file_system_of(folder: &Path) -> Option<String> {
    let (folder, mounts) =
        (folder.canonicalize().ok()?, std::fs::read_to_string("/proc/mounts").ok()?);
    let mounts =
        mounts.lines().filter_map(|line| line.split(' ').nth(1).zip(line.split(' ').nth(2)));
    let above = mounts.filter(|(place, _)| folder.starts_with(place.replace("\\040", " ")));
    above.max_by_key(|(place, _)| place.len()).map(|(_, kind)| kind.to_owned())
}

/// Syncs the file system, so that a trial's own syncs do not wait for what the last one left.
pub(crate) fn write_back(folder: &Path) -> Result<()> {
    let synced = std::fs::File::open(folder).and_then(|folder| Ok(rustix::fs::syncfs(folder)?));
    synced.map_err(|cause| Failure::io("sync", folder, cause))
}
