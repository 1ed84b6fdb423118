//! Where the list of followed files is kept, and how it travels with a savepoint.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use resurge_cli::{Failure, Result};

use super::flags::RunFlags;

const NAME_START: &str = "followed-";

fn is_local(path: &Path) -> bool {
    !path.to_string_lossy().contains("://")
}

/// The state folder, or a hidden one in the output folder if the state is on S3. A job whose
/// savepoint goes to S3 has none, since that savepoint could not be given a copy.
pub(crate) fn folder(flags: &RunFlags) -> Option<PathBuf> {
    if !flags.state.savepoint_on_stop.as_deref().is_none_or(is_local) {
        return None;
    }
    let in_out = || flags.out.as_deref().filter(|out| is_local(out)).map(|out| out.join(".state"));
    flags.state.state.clone().filter(|state| is_local(state)).or_else(in_out)
}

/// Copies the ledger's files that `to` lacks.
pub(crate) fn copy(from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        if name.to_string_lossy().starts_with(NAME_START) && !to.join(&name).exists() {
            copy_whole(&path, &to.join(name), to).map_err(|it| Failure::io("copy", &path, it))?;
        }
    }
    Ok(())
}

fn copy_whole(from: &Path, to: &Path, folder: &Path) -> io::Result<()> {
    let draft = folder.join(".followed.draft");
    fs::create_dir_all(folder)?;
    io::copy(&mut File::open(from)?, &mut File::create(&draft)?)?;
    File::open(&draft)?.sync_all()?;
    fs::rename(draft, to)?;
    match File::open(folder)?.sync_all() {
        // Some FUSE and SMB mounts cannot sync a folder.
        Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => Ok(()),
        outcome => outcome,
    }
}
