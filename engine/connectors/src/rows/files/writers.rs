//! The files that some process has open for writing, as far as `/proc` shows them to this user.

use std::collections::HashSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const OWNER_MAY_WRITE: u32 = 0o200;

pub(super) struct Writers(HashSet<PathBuf>);

impl Writers {
    pub(super) fn now() -> Self {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let is_process =
            |entry: &DirEntry| entry.file_name().to_string_lossy().parse::<u32>().is_ok();
        // A descriptor's link has the permissions that it was opened with.
        let writes =
            |link: &DirEntry| link.metadata().is_ok_and(|it| it.mode() & OWNER_MAY_WRITE != 0);
        let processes = entries(Path::new("/proc")).filter(is_process);
        let links = processes.flat_map(|process| entries(&process.path().join("fd")));
        Self(links.filter(writes).flat_map(|link| fs::read_link(link.path())).collect())
    }

    pub(super) fn include(&self, file: &Path) -> bool {
        // Compare names first, which spares most files the system calls of `canonicalize`.
        (self.0.iter().any(|open| open.file_name() == file.file_name()) || file.is_symlink())
            && fs::canonicalize(file).is_ok_and(|file| self.0.contains(&file))
    }
}
