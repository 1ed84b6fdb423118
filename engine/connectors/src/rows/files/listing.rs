//! Finds the files that a source's inputs stand for.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::xxh3_64;

use crate::rows::RowSource;
use resurge_core::{Error, ErrorKind, Result};

/// Names in a folder that are passed over: hidden, still being written, or surely not a table.
/// Everything else is read, so that a file with an odd name gets an error and is not lost.
const SKIPPED_STARTS: &[&str] = &[".", "_", "~$"];
const SKIPPED_NAMES: &[&str] =
    &["readme", "readme.txt", "license", "license.txt", "thumbs.db", "desktop.ini"];
const SKIPPED_ENDS: &[&str] = &[
    "~",
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".crdownload",
    ".filepart",
    ".md",
    ".pdf",
    ".png",
    ".jpg",
    ".crc",
    ".md5",
    ".sha256",
];

/// A hash of a file's path.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub(crate) struct FileId([u8; 8]);

impl FileId {
    pub(super) fn of(path: &Path) -> Self {
        Self(xxh3_64(path.as_os_str().as_bytes()).to_le_bytes())
    }

    pub(crate) fn share(self, of: u16) -> u16 {
        (u64::from_le_bytes(self.0) % u64::from(of)) as u16
    }
}

pub(crate) struct Listed {
    /// The input's path as it was given, followed by the file's path inside it.
    pub path: PathBuf,
    pub id: FileId,
}

/// The files whose ids are `wanted`: input by input, and within a folder in the order of their paths.
/// With `is_file_needed`, a folder that has none is refused.
pub(super) fn list(
    source: &RowSource,
    is_file_needed: bool,
    wanted: impl Fn(FileId) -> bool,
) -> Result<Vec<Listed>> {
    let excluded: Vec<_> = source.excluded.iter().flat_map(fs::canonicalize).collect();
    let mut files = Vec::new();
    for input in &source.inputs {
        let failed = |cause| Error::io("open", input, cause);
        let metadata = fs::metadata(input).map_err(failed)?;
        if !metadata.is_dir() && !metadata.is_file() {
            let message =
                format!("{} is a pipe or device, which cannot be resumed", input.display());
            return Err(Error::new(ErrorKind::Input, message).with_hint("save it to a file first"));
        }
        let root = fs::canonicalize(input).map_err(failed)?;
        if metadata.is_file() {
            let id = FileId::of(&root);
            if wanted(id) {
                files.push(Listed { path: input.clone(), id });
            }
            continue;
        }
        if excluded.contains(&root) {
            let message = format!("{} is both an input and the job's own folder", input.display());
            return Err(Error::new(ErrorKind::Config, message).with_hint("another output folder"));
        }
        let first = files.len();
        let is_kept = |entry: &DirEntry| {
            let is_excluded = || excluded.iter().any(|folder| folder == entry.path());
            !(is_skipped(entry) || entry.file_type().is_dir() && is_excluded())
        };
        for entry in
            WalkDir::new(&root).min_depth(1).follow_links(true).into_iter().filter_entry(is_kept)
        {
            let entry = match entry {
                Ok(entry) => entry,
                // The entry was deleted since the folder was read, or is a link to nothing.
                Err(error) if has_vanished(&error) && source.settle.is_some() => continue,
                Err(error) => {
                    let path = error.path().unwrap_or(input).to_owned();
                    let cause = error.into_io_error();
                    let cause = cause.unwrap_or_else(|| io::Error::other("its links form a loop"));
                    return Err(Error::io("list", &path, cause));
                }
            };
            let id = FileId::of(entry.path());
            if entry.file_type().is_file() && wanted(id) {
                let below = entry.path().strip_prefix(&root).unwrap_or(entry.path());
                files.push(Listed { path: input.join(below), id });
            }
        }
        files[first..]
            .sort_unstable_by(|left, right| left.path.as_os_str().cmp(right.path.as_os_str()));
        if files.len() == first && is_file_needed {
            let message = format!("{} holds no file to read", input.display());
            return Err(
                Error::new(ErrorKind::Input, message).with_hint("--follow, to wait for some")
            );
        }
    }
    Ok(files)
}

fn has_vanished(error: &walkdir::Error) -> bool {
    error.depth() > 0 && error.io_error().is_some_and(|it| it.kind() == io::ErrorKind::NotFound)
}

fn is_skipped(entry: &DirEntry) -> bool {
    let name = entry.file_name().as_bytes();
    let is = |part: Option<&[u8]>, word: &str| {
        part.is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()))
    };
    let tail = |length| name.get(name.len().checked_sub(length)?..);
    SKIPPED_STARTS.iter().any(|start| name.starts_with(start.as_bytes()))
        || SKIPPED_ENDS.iter().any(|end| is(tail(end.len()), end))
        || SKIPPED_NAMES.iter().any(|skipped| is(Some(name), skipped))
}
