//! Finds the files that a source's inputs stand for.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};
use xxhash_rust::xxh3::xxh3_64;

use super::known::Inode;
use super::loss::SKIP_MISSING;
use super::position::{Stamp, age};
use crate::rows::RowSource;
use crate::rows::input::EndCheck;
use crate::rows::notices::Topic;
use crate::rows::open_file::OpenFile;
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
}

/// A file as it was when it was listed.
pub(super) struct Listed {
    /// The input's path as it was given, followed by the file's path inside it.
    pub path: PathBuf,
    pub id: FileId,
    pub inode: Inode,
    /// Whether the file system keeps the time at which the file was created.
    pub has_birth: bool,
    pub stamp: Stamp,
    pub length: u64,
    pub age: Duration,
    /// Whether it was listed before, by inputs that overlap or through a link.
    pub is_repeat: bool,
}

impl Listed {
    /// Opens the file with the length that it had, unless it has moved or shrunk since.
    pub(super) fn open(&self) -> Result<Option<OpenFile>> {
        let opened = OpenFile::try_open(&self.path).and_then(|file| {
            let is_same = Inode::of(&file.metadata()?) == self.inode;
            if is_same { file.limited(self.length) } else { Ok(None) }
        });
        match opened {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            outcome => outcome.map_err(|cause| Error::io("open", &self.path, cause)),
        }
    }
}

/// What to do about an input that is not there.
#[derive(Clone, Copy)]
pub(super) enum Missing<'a> {
    /// A folder without files is refused too, unless it is followed.
    RefusedInNewJob,
    Refused,
    AllowedExcept(&'a [PathBuf]),
}

impl Missing<'_> {
    pub(super) fn of(source: &RowSource, is_resumed: bool) -> Self {
        match (is_resumed, source.skips_missing) {
            (false, _) => Self::RefusedInNewJob,
            (true, false) => Self::Refused,
            (true, true) => Self::AllowedExcept(&[]),
        }
    }

    /// An input's canonical path and metadata, or `None` if it may be missing and is.
    pub(super) fn check(self, input: &PathBuf) -> Result<Option<(PathBuf, Metadata)>> {
        let found = match fs::metadata(input) {
            Ok(metadata) if !metadata.is_dir() && !metadata.is_file() => {
                let message =
                    format!("{} is a pipe or device, which cannot be resumed", input.display());
                let error = Error::new(ErrorKind::Input, message);
                return Err(error.with_hint("save it to a file first"));
            }
            found => found.and_then(|metadata| Ok((fs::canonicalize(input)?, metadata))),
        };
        let cause = match found {
            Ok(found) => return Ok(Some(found)),
            Err(cause) => cause,
        };
        let is_missing = cause.kind() == io::ErrorKind::NotFound;
        let error = Error::io("open", input, cause);
        match self {
            Self::AllowedExcept(needed) if is_missing && !needed.contains(input) => Ok(None),
            Self::Refused if is_missing => Err(error.with_hint(SKIP_MISSING)),
            _ => Err(error),
        }
    }
}

pub(super) fn without_repeats(mut files: Vec<Listed>, source: &RowSource) -> Vec<Listed> {
    files.extract_if(.., |file| file.is_repeat).for_each(|file| mention_repeat(&file, source));
    files
}

pub(super) fn mention_repeat(file: &Listed, source: &RowSource) {
    let text = format!("{} is among the inputs twice, and counts once", file.path.display());
    source.notices.tell(Topic::Repeat, text);
}

/// The files, input by input, and within a folder in the order of their paths.
pub(super) fn list(
    source: &RowSource,
    missing: Missing<'_>,
    end_check: EndCheck<'_>,
) -> Result<Vec<Listed>> {
    let excluded: Vec<_> = source.excluded.iter().flat_map(fs::canonicalize).collect();
    let (mut files, mut seen) = (Vec::new(), HashSet::new());
    let mut add = |path, id, metadata: &Metadata| {
        files.push(Listed {
            path,
            id,
            inode: Inode::of(metadata),
            has_birth: metadata.created().is_ok(),
            stamp: Stamp::of(metadata, source),
            length: metadata.len(),
            age: age(metadata, SystemTime::now()),
            is_repeat: !seen.insert((metadata.dev(), metadata.ino())),
        });
    };
    for input in &source.inputs {
        let Some((root, metadata)) = missing.check(input)? else { continue };
        if metadata.is_file() {
            add(input.clone(), FileId::of(&root), &metadata);
            continue;
        }
        if excluded.contains(&root) {
            let message = format!("{} is both an input and the job's own folder", input.display());
            return Err(Error::new(ErrorKind::Config, message).with_hint("another output folder"));
        }
        let mut found = Vec::new();
        let below =
            |entry: &DirEntry| entry.path().strip_prefix(&root).unwrap_or(entry.path()).to_owned();
        let is_kept = |entry: &DirEntry| {
            let is_excluded = || excluded.iter().any(|folder| folder == entry.path());
            let is_folder = entry.file_type().is_dir();
            !(is_skipped(entry) || is_folder && is_excluded())
                && source.globs.admit(&below(entry), is_folder)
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
            end_check()?;
            if entry.file_type().is_file() {
                found.push((input.join(below(&entry)), FileId::of(entry.path())));
            }
        }
        if found.is_empty()
            && source.settle.is_none()
            && matches!(missing, Missing::RefusedInNewJob)
        {
            let message = format!("{} holds no file to read", input.display());
            return Err(
                Error::new(ErrorKind::Input, message).with_hint("--follow, to wait for some")
            );
        }
        found.sort_unstable_by(|left, right| left.0.as_os_str().cmp(right.0.as_os_str()));
        for (path, id) in found {
            end_check()?;
            match fs::metadata(&path) {
                Ok(metadata) => add(path, id, &metadata),
                Err(cause)
                    if cause.kind() == io::ErrorKind::NotFound && source.settle.is_some() => {}
                Err(cause) => return Err(Error::io("open", &path, cause)),
            }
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
