//! Folders on the disk under test.

use std::path::{Path, PathBuf};

use resurge_cli::{Failure, Result};
use tempfile::TempDir;
use walkdir::WalkDir;

/// A new folder with an absolute path, removed when dropped.
pub(crate) fn scratch_in(folder: &Path) -> Result<TempDir> {
    let create = |folder| tempfile::Builder::new().prefix("resurge-scratch-").tempdir_in(folder);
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
