//! Looks into a state folder or a savepoint without changing it, even beside a running job.

use std::path::Path;

use crate::error::Result;
use crate::memory::SEGMENT_BYTES;
use crate::store::{CheckpointInfo, Folder, Manifest, job_disk};

/// Lists the completed checkpoints in a state folder or a savepoint, oldest first.
pub fn inspect(dir: impl AsRef<Path>) -> Result<Vec<CheckpointInfo>> {
    each_checkpoint(dir.as_ref(), |_, manifest| Ok(manifest.info()))
}

/// Checks every checksum that a restore from a state folder or a savepoint could need.
pub fn verify(dir: impl AsRef<Path>) -> Result<()> {
    each_checkpoint(dir.as_ref(), Folder::check_all).map(drop)
}

fn each_checkpoint<T>(
    dir: &Path,
    look: impl Fn(&Folder, &Manifest) -> Result<T>,
) -> Result<Vec<T>> {
    let folder = Folder::new(job_disk(), dir, SEGMENT_BYTES);
    loop {
        let (ids, mut found) = (folder.checkpoints()?, Vec::new());
        for &id in &ids {
            match folder.read_manifest(id).and_then(|manifest| look(&folder, &manifest)) {
                Ok(item) => found.push(item),
                // A job deletes a manifest before its files, so what was missing is no longer needed.
                Err(_) if !folder.checkpoints()?.contains(&id) => {}
                Err(error) => return Err(error),
            }
        }
        if ids.is_empty() || !found.is_empty() {
            return Ok(found);
        }
    }
}
