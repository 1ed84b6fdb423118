//! Keeps a job that does not follow its inputs from reading another file under a planned name.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use super::known::Inode;
use super::listing::FileId;
use super::position::Position;
use crate::rows::open_file::OpenFile;
use resurge_core::{Error, Result};

/// The unread files as this process first saw them. They are too many to be held open.
#[derive(Clone, Default)]
pub(crate) struct Planned(Arc<Mutex<HashMap<FileId, Seen>>>);

#[derive(Clone, Copy)]
struct Seen {
    inode: Inode,
    length: u64,
    modified: Option<SystemTime>,
}

impl Seen {
    fn of(file: &Metadata) -> Self {
        Self { inode: Inode::of(file), length: file.len(), modified: file.modified().ok() }
    }

    /// Some network file systems do not keep a file's inode number.
    fn may_be(self, now: Self) -> bool {
        (self.length, self.modified) == (now.length, now.modified)
            || self.inode == now.inode && self.length <= now.length
    }
}

impl Planned {
    pub(crate) fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// A file that is missing is reported when it is opened.
    pub(crate) fn note<'a>(&self, files: impl Iterator<Item = &'a Position>) {
        let mut seen = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for file in files.filter(|file| !file.finished) {
            if !seen.contains_key(&file.id) {
                seen.extend(fs::metadata(file.path()).map(|it| (file.id, Seen::of(&it))));
            }
        }
    }

    /// Reads of the file fail if it is truncated from now on.
    pub(crate) fn open(&self, file: &Position) -> Result<OpenFile> {
        let failed = |cause| Error::io("read", file.path(), cause);
        let open = OpenFile::open(file.path())?;
        let now = Seen::of(&open.metadata().map_err(failed)?);
        let seen = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&file.id).copied();
        let guarded = open.guarded(now.length).map_err(failed)?;
        guarded.filter(|_| seen.is_none_or(|seen| seen.may_be(now))).ok_or_else(|| {
            let error = file.changed("has been replaced or truncated since the job started");
            error.with_hint(crate::rows::text::ROTATION_HINT)
        })
    }
}
