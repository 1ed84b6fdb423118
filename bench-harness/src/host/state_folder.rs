//! A scratch place for checkpoints: a local folder, or a prefix on S3.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use resurge::Error;
use resurge::internals::{is_url, job_disk};
use resurge_cli::Result;
use tempfile::TempDir;

use super::storage::{bytes_under, scratch_in};

/// A folder for checkpoints, which is removed when this is dropped.
pub(crate) enum StateFolder {
    Local(TempDir),
    Remote(PathBuf),
}

impl StateFolder {
    pub(crate) fn new_in(parent: &Path) -> Result<Self> {
        if !is_url(parent) {
            return scratch_in(parent).map(Self::Local);
        }
        let url = parent.join(format!("resurge-scratch-{:016x}", RandomState::new().hash_one(())));
        // Listing the prefix reveals a wrong address or key before any work is done.
        Self::stored_bytes(&url)?;
        Ok(Self::Remote(url))
    }

    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Local(folder) => folder.path(),
            Self::Remote(url) => url,
        }
    }

    pub(crate) fn stored_bytes(path: &Path) -> Result<u64> {
        if !is_url(path) {
            return Ok(bytes_under(path));
        }
        Ok(job_disk().stored_bytes(path).map_err(|cause| Error::io("list", path, cause))?)
    }
}

impl Drop for StateFolder {
    fn drop(&mut self) {
        if let Self::Remote(url) = self
            && let Err(cause) = job_disk().erase(url)
        {
            resurge_cli::notice!("warning: cannot remove {}: {cause}", url.display());
        }
    }
}
