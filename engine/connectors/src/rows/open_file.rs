//! An input file, held open so that a rename cannot put another file under its reader.

use std::fmt;
use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use resurge_core::{Error, Result};

/// This much of a file shows that it has been truncated and written again.
const SAMPLE_BYTES: u64 = 1 << 10;

#[derive(Clone)]
pub(super) struct OpenFile {
    file: Arc<File>,
    pub path: Arc<Path>,
    /// Shows whether the file has been truncated.
    sample: Option<Sample>,
    /// A followed file is read up to the length that it had when it was listed.
    end: u64,
    /// Whether the text may stop in the middle of a row, whose rest is still to be written.
    pub is_growing: bool,
}

/// A hash of the first and last bytes of a file's first `length`.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Sample {
    length: u64,
    hash: u64,
}

impl OpenFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        Self::try_open(path).map_err(|cause| Error::io("open", path, cause))
    }

    pub(super) fn try_open(path: &Path) -> io::Result<Self> {
        let file = Arc::new(File::open(path)?);
        Ok(Self { file, path: path.into(), sample: None, end: i64::MAX as u64, is_growing: false })
    }

    /// Reads fail once the first `length` bytes have been truncated. It is `None` if the file is
    /// shorter already.
    pub(super) fn guarded(self, length: u64) -> io::Result<Option<Self>> {
        Ok(self.sample(length)?.map(|sample| Self { sample: Some(sample), ..self }))
    }

    /// The same, and reads stop at `length`.
    pub(super) fn limited(self, length: u64) -> io::Result<Option<Self>> {
        Self { end: length, ..self }.guarded(length)
    }

    pub(super) fn guard(&self) -> Option<Sample> {
        self.sample
    }

    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.file.metadata()
    }

    fn sample(&self, length: u64) -> io::Result<Option<Sample>> {
        let size = length.min(SAMPLE_BYTES);
        let mut buffer = [0; 2 * SAMPLE_BYTES as usize];
        let bytes = &mut buffer[..length.min(2 * SAMPLE_BYTES) as usize];
        let (first, last) = bytes.split_at_mut(size as usize);
        let last_at = length - last.len() as u64;
        match self.file.read_exact_at(first, 0).and(self.file.read_exact_at(last, last_at)) {
            Ok(()) => Ok(Some(Sample { length, hash: xxh3_64(bytes) })),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    pub(super) fn still_has(&self, sample: Sample) -> io::Result<bool> {
        Ok(self.sample(sample.length)? == Some(sample))
    }

    pub(super) fn was_truncated(&self) -> bool {
        self.sample.is_some_and(|sample| self.still_has(sample).is_ok_and(|has| !has))
    }

    pub(super) fn bytes(&self) -> Bytes {
        Bytes { file: self.clone(), offset: 0 }
    }
}

#[derive(Debug)]
pub(super) struct Truncated;

impl fmt::Display for Truncated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("was truncated or rewritten while it was being read")
    }
}

impl std::error::Error for Truncated {}

/// Reads an open file from an offset of its own, so that a file can have several readers.
pub(super) struct Bytes {
    file: OpenFile,
    offset: u64,
}

impl Bytes {
    fn left(&self) -> u64 {
        self.file.end - self.offset
    }

    pub(super) fn skip(&mut self, bytes: u64) -> u64 {
        let bytes = bytes.min(self.left());
        self.offset += bytes;
        bytes
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.left().min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let length = self.file.file.read_at(&mut buffer[..wanted], self.offset)?;
        // Check after the read, since only that proves that the bytes are from before a truncation.
        if self.file.was_truncated() {
            return Err(io::Error::other(Truncated));
        }
        self.offset += length as u64;
        Ok(length)
    }
}
