//! What a harness that was killed leaves in its work folder: scratch folders, with its finished runs.

use std::fs::File;
use std::path::Path;

use resurge_cli::{Failure, Result};

use super::storage::SCRATCH_PREFIX;

const RESULTS: &str = "results.json";

/// Marks a scratch folder as in use, until the file is closed or its process dies.
pub(crate) fn hold(scratch: &Path) -> Result<File> {
    let held = File::open(scratch).map_err(|cause| Failure::io("open", scratch, cause))?;
    // Without locks, the only harm is a wrong notice from another harness.
    let _ = held.try_lock();
    Ok(held)
}

pub(crate) fn keep_results(scratch: &Path, json: &str) -> Result<()> {
    let (draft, path) = (scratch.join("results.draft"), scratch.join(RESULTS));
    let kept = std::fs::write(&draft, json).and_then(|()| std::fs::rename(&draft, &path));
    kept.map_err(|cause| Failure::io("write", &path, cause))
}

pub(crate) fn announce(work_dir: &Path) {
    for entry in work_dir.read_dir().into_iter().flatten().flatten() {
        let (path, is_scratch) =
            (entry.path(), entry.file_name().to_string_lossy().starts_with(SCRATCH_PREFIX));
        if is_scratch && File::open(&path).is_ok_and(|folder| folder.try_lock_shared().is_ok()) {
            let results = path.join(RESULTS);
            let kept = results
                .exists()
                .then(|| format!("; its finished runs are in {}", results.display()));
            resurge_cli::notice!(
                "notice: a harness that was killed left {}, which can be deleted{}",
                path.display(),
                kept.unwrap_or_default()
            );
        }
    }
}
