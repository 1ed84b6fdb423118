//! Folders on the disk under test.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::cli::{Failure, Result};

/// A new folder with an absolute path, removed when dropped.
pub fn scratch_in(folder: &Path) -> Result<TempDir> {
    let create = |folder| tempfile::Builder::new().prefix("resurge-scratch-").tempdir_in(folder);
    folder.canonicalize().and_then(create).map_err(|cause| {
        Failure::io("create a scratch folder in", folder, cause)
            .with_hint("--work-dir with a folder that exists and that you may write to")
    })
}

/// Every file below `folder`, with its size. A running job may delete files meanwhile.
pub fn files_under(folder: &Path) -> Vec<(PathBuf, u64)> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(found) if found.is_dir() => files.extend(files_under(&entry.path())),
            Ok(found) => files.push((entry.path(), found.len())),
            Err(_) => {}
        }
    }
    files
}

pub fn bytes_under(folder: &Path) -> u64 {
    files_under(folder).iter().map(|(_, bytes)| bytes).sum()
}
