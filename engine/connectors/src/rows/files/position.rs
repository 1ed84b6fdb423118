//! How far a file has been read, and the proof that those bytes are still the same.

use std::ffi::OsString;
use std::fs::Metadata;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::listing::{FileId, Listed};
use crate::rows::RowSource;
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

    /// Reads this prefix's length from `text`. If the bytes match the prefix, returns the last of
    /// them.
    fn find_in(self, text: &mut Text) -> io::Result<Option<u8>> {
        let capacity = self.bytes.min(256 << 10) as usize;
        let mut reader = BufReader::with_capacity(capacity, text.take(self.bytes));
        let (mut found, mut last_byte) = (Self::default(), b'\n');
        while let chunk @ [.., last] = reader.fill_buf()? {
            (found, last_byte) = (found.extended(chunk, self.lines), *last);
            let length = chunk.len();
            reader.consume(length);
        }
        Ok(((found.bytes, found.crc_state) == (self.bytes, self.crc_state)).then_some(last_byte))
    }
}

/// A hash of a file's metadata that changes whenever its text does, since the change time, unlike
/// the modification time, cannot be set. While it stays the same, a job resumes without reading the
/// file again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    pub(crate) fn start_of(file: Listed, stamp: Option<Stamp>) -> Self {
        let (given, read) = (Given::Path(file.path.into()), Prefix::default());
        Self { given, id: file.id, stamp, read, newest_ms: NO_TIME, finished: false }
    }

    pub(crate) fn rewound(&self) -> Self {
        Self::start_of(Listed { path: self.path().into(), id: self.id }, self.stamp)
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

    /// Drops a finished file's path, to save space: every checkpoint of a following job lists all
    /// files.
    pub(crate) fn shortened(self) -> Self {
        if self.finished { Self { given: Given::Hash(self.id_as_given()), ..self } } else { self }
    }

    /// A further row of this file is late if it is older than this.
    #[inline]
    pub(crate) fn watermark_ms(&self, source: &RowSource) -> i64 {
        source.lateness_ms.map_or(NO_TIME, |lateness| self.newest_ms.saturating_sub(lateness))
    }

    /// Moves to where `saved` was, once the text before that is known to be the same.
    pub(crate) fn continue_from(
        &mut self,
        saved: &Self,
        source: &RowSource,
        may_grow: bool,
    ) -> Result<()> {
        (self.read, self.newest_ms, self.finished) = (saved.read, saved.newest_ms, saved.finished);
        if self.stamp.is_some() && self.stamp == saved.stamp {
            return Ok(());
        }
        let failed = |cause| read_error(self.path(), cause);
        let mut text = Text::open(self.path(), source.encoding, None)?;
        let Some(last_byte) = saved.read.find_in(&mut text).map_err(failed)? else {
            let lines = saved.read.lines;
            return Err(self.changed(&format!("has changed within the {lines} lines already read")));
        };
        let Some(&next_byte) = text.peek(1).map_err(failed)?.first() else { return Ok(()) };
        if saved.finished && !may_grow {
            return Err(self.changed("has grown since it was read to its end"));
        }
        if saved.finished
            && saved.read.lines > 0
            && !is_line_end(last_byte)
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
