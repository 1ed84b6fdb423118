//! How far a file has been read, and the proof that those bytes are still the same.

use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::listing::{FileId, Listed};
use crate::rows::RowSource;
use crate::rows::open_file::OpenFile;
use crate::rows::row::NO_TIME;
use crate::rows::text::{Text, read_error};
use resurge_core::{Error, ErrorKind, Result};

const START_AGAIN: &str = "or start again with empty output and state folders";

/// The start of a file's text, up to the end of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    pub bytes: u64,
    pub lines: u64,
    #[serde(with = "postcard::fixint::le")]
    crc_state: u64,
}

impl Default for Prefix {
    fn default() -> Self {
        Self { bytes: 0, lines: 0, crc_state: u64::MAX }
    }
}

impl Prefix {
    /// This prefix followed by `bytes`, making `lines` lines in all.
    pub(crate) fn extended(self, bytes: &[u8], lines: u64) -> Self {
        let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc64Nvme, self.crc_state);
        digest.update(bytes);
        Self { bytes: self.bytes + bytes.len() as u64, lines, crc_state: digest.get_state() }
    }

    /// What two prefixes of the same text have in common. It sorts by length.
    pub(super) fn key(self) -> (u64, u64) {
        (self.bytes, self.crc_state)
    }
}

/// A hash of a file's metadata that changes whenever its text does, since the change time, unlike
/// the modification time, cannot be set. While it stays the same, a job resumes without reading the
/// file again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stamp([u8; 8]);

impl Stamp {
    pub(crate) fn of(file: &Metadata, source: &RowSource) -> Self {
        let facts =
            [file.dev(), file.ino(), file.len(), file.ctime() as u64, file.ctime_nsec() as u64];
        let seed = xxh3_64(source.encoding.map_or("", |encoding| encoding.name()).as_bytes());
        Self(xxh3_64_with_seed(facts.map(u64::to_le_bytes).as_flattened(), seed).to_le_bytes())
    }
}

/// How long before `now` a file last changed.
pub(super) fn age(file: &Metadata, now: SystemTime) -> Duration {
    let changed = Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32);
    now.duration_since(UNIX_EPOCH).unwrap_or_default().saturating_sub(changed)
}

pub(super) fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// A file's path as it was given.
#[derive(Clone, Debug, Serialize, Deserialize)]
enum Given {
    Path(OsString),
    /// Only the path's hash, for a finished file. That is enough to recognise the file, and no
    /// message needs its name.
    Hash(FileId),
}

impl Default for Given {
    fn default() -> Self {
        Self::Hash(FileId::default())
    }
}

/// One input file and how much of it has been emitted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Position {
    /// Either this or `id` identifies the file, so a job survives both a moved project and a new
    /// working folder.
    given: Given,
    /// The hash of the file's canonical path.
    pub id: FileId,
    pub stamp: Option<Stamp>,
    pub read: Prefix,
    /// The newest time among the rows read.
    #[serde(with = "optional_time")]
    pub newest_ms: i64,
    pub finished: bool,
}

impl Position {
    pub(super) fn start_of(file: &Listed, stamp: Option<Stamp>) -> Self {
        Self { id: file.id, stamp, ..Self::start_of_path(&file.path) }
    }

    /// A position that is not meant to be stored.
    pub(crate) fn start_of_path(path: &Path) -> Self {
        Self { given: Given::Path(path.into()), newest_ms: NO_TIME, ..Self::default() }
    }

    /// The same position, in a file that has taken this one's place.
    pub(super) fn at(&self, file: &Listed) -> Self {
        Self { given: Given::Path(file.path.clone().into()), id: file.id, ..*self }
    }

    /// Empty once the position has been [shortened](Self::shortened).
    pub(crate) fn path(&self) -> &Path {
        match &self.given {
            Given::Path(path) => Path::new(path),
            Given::Hash(_) => Path::new(""),
        }
    }

    pub(crate) fn id_as_given(&self) -> FileId {
        match self.given {
            Given::Path(_) => FileId::of(self.path()),
            Given::Hash(id) => id,
        }
    }

    /// Drops a finished file's path, to save space in the list of followed files.
    pub(crate) fn shortened(self) -> Self {
        if self.finished { Self { given: Given::Hash(self.id_as_given()), ..self } } else { self }
    }

    /// A further row of this file is late if it is older than this.
    #[inline]
    pub(crate) fn watermark_ms(&self, source: &RowSource) -> i64 {
        source.watermark_ms(self.newest_ms)
    }

    /// Moves to where `saved` was, in a file whose text before that is known to be the same.
    pub(super) fn continue_from(
        &mut self,
        saved: &Self,
        file: &OpenFile,
        source: &RowSource,
        may_grow: bool,
    ) -> Result<()> {
        (self.read, self.newest_ms, self.finished) = (saved.read, saved.newest_ms, saved.finished);
        if self.stamp.is_some() && self.stamp == saved.stamp {
            return Ok(());
        }
        let failed = |cause| read_error(self.path(), cause);
        let mut text = Text::open(file, source.encoding)?;
        let mut before_last = saved.read.bytes.saturating_sub(1);
        while before_last > 0
            && let skipped @ 1.. = text.skip_some(before_last).map_err(failed)?
        {
            before_last -= skipped;
        }
        let (last_byte, next_byte) = match (saved.read.bytes, &text.peek(2).map_err(failed)?[..]) {
            (0, &[next_byte, ..]) => (b'\n', next_byte),
            (_, &[last_byte, next_byte]) => (last_byte, next_byte),
            _ => return Ok(()),
        };
        if saved.finished && !may_grow {
            return Err(self.changed("has grown since it was read to its end"));
        }
        if saved.finished
            && saved.read.lines > 0
            && !is_line_end(last_byte)
            && last_byte != 0
            && !is_line_end(next_byte)
        {
            let line = saved.read.lines;
            let error =
                self.changed(&format!("has grown within line {line}, which is counted already"));
            let hint = format!(
                "put a line end where that line ended, {START_AGAIN} and a longer --settle"
            );
            return Err(error.with_hint(hint));
        }
        self.finished = false;
        Ok(())
    }

    pub(crate) fn changed(&self, how: &str) -> Error {
        Error::new(ErrorKind::Mismatch, format!("the input {} {how}", self.path().display()))
            .with_hint(format!("bring back the inputs as they were, {START_AGAIN}"))
    }
}

/// Stores a missing time in one byte, where `i64::MIN` would take ten.
mod optional_time {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::NO_TIME;

    pub(super) fn serialize<S: Serializer>(time_ms: &i64, to: S) -> Result<S::Ok, S::Error> {
        (*time_ms != NO_TIME).then_some(time_ms).serialize(to)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<i64, D::Error> {
        Ok(Option::deserialize(from)?.unwrap_or(NO_TIME))
    }
}
