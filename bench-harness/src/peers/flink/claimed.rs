//! Keeps a checkpoint for the next trial, although the job that restores it claims and deletes it.

use std::fs;
use std::path::{Path, PathBuf};

use resurge_cli::{Failure, Result};
use tempfile::TempDir;

use crate::host;

/// A second hard link to each file of a folder.
pub(super) struct SpareLinks {
    folder: PathBuf,
    spare: TempDir,
}

impl SpareLinks {
    pub(super) fn of(folder: &Path) -> Result<Self> {
        let spare = host::scratch_in(&folder.join(".."))?;
        link_missing(folder, spare.path())?;
        Ok(Self { folder: folder.into(), spare })
    }

    /// Brings back the files that have been deleted.
    pub(super) fn put_back(&self) -> Result<()> {
        link_missing(self.spare.path(), &self.folder)
    }
}

fn link_missing(from: &Path, to: &Path) -> Result<()> {
    for (file, _) in host::files_under(from) {
        let link = to.join(file.strip_prefix(from).expect("it was found there"));
        if !link.exists() {
            fs::create_dir_all(link.parent().expect("it is in a folder"))
                .and_then(|()| fs::hard_link(&file, &link))
                .map_err(|cause| Failure::io("link", &link, cause))?;
        }
    }
    Ok(())
}
