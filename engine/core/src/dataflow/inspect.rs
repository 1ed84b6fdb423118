//! Looks into a state folder or a savepoint without changing it, even beside a running job.

use std::path::Path;

use crate::error::{Error, ErrorKind, Result};
use crate::memory::SEGMENT_BYTES;
use crate::store::{CheckpointInfo, Folder, Manifest, job_disk};

/// How often to list the folder again, when a running job has deleted every listed checkpoint
/// before one could be read.
const ATTEMPTS: usize = 20;

/// Lists the completed checkpoints in a state folder or a savepoint, oldest first.
///
/// Fails with [`ErrorKind::Locked`] if a job replaces its checkpoints faster than they can be read.
pub fn inspect(dir: impl AsRef<Path>) -> Result<Vec<CheckpointInfo>> {
    each_checkpoint(dir.as_ref(), |_, manifest| Ok(manifest.info()))
}

/// Checks every checksum that a restore from a state folder or a savepoint could need.
///
/// Fails with [`ErrorKind::Locked`] if a job replaces its checkpoints faster than they can be read.
pub fn verify(dir: impl AsRef<Path>) -> Result<()> {
    each_checkpoint(dir.as_ref(), Folder::check_all).map(drop)
}

fn each_checkpoint<T>(
    dir: &Path,
    look: impl Fn(&Folder, &Manifest) -> Result<T>,
) -> Result<Vec<T>> {
    let folder = Folder::new(job_disk(), dir, SEGMENT_BYTES);
    for _ in 0..ATTEMPTS {
        let (ids, mut found) = (folder.checkpoints()?, Vec::new());
        // Read the newest checkpoint first, since a running job deletes it last.
        for &id in ids.iter().rev() {
            match folder.read_manifest(id).and_then(|manifest| look(&folder, &manifest)) {
                Ok(item) => found.push(item),
                // A job deletes a manifest before its files, so what was missing is no longer needed.
                Err(_) if !folder.checkpoints()?.contains(&id) => {}
                Err(error) => return Err(error),
            }
        }
        if ids.is_empty() || !found.is_empty() {
            found.reverse();
            return Ok(found);
        }
    }
    let message =
        format!("a job replaces the checkpoints in {} faster than they can be read", dir.display());
    Err(Error::new(ErrorKind::Locked, message)
        .with_hint("stop the job first, or have it retain more checkpoints"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connectors::Discard;
    use crate::test_support::OneNumber;
    use crate::{Config, Dataflow, Throttle};

    #[test]
    fn a_reader_that_the_job_always_overtakes_gives_up() {
        let (dir, flow) = (tempfile::tempdir().unwrap(), Dataflow::new("overtaking"));
        flow.source("numbers", OneNumber(Some(0)))
            .key_by(|number| number)
            .throttle(Throttle::per_second(0))
            .fold("sum", |sum: &mut u64, number| *sum += number)
            .sink("nowhere", Discard::new());
        let config = Config::default().parallelism(1).checkpoint_every(None).retain(1);
        let job = flow.start(config.state_dir(dir.path())).unwrap();
        job.checkpoint().unwrap();
        let error = each_checkpoint::<()>(dir.path(), |folder, manifest| {
            while folder.checkpoints()?.contains(&manifest.id) {
                job.checkpoint()?;
            }
            Err(Error::new(ErrorKind::Damaged, "a file is missing"))
        });
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Locked);
        assert!(verify(dir.path()).is_ok());
    }
}
