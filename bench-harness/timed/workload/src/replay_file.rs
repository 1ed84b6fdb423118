//! The user's rows, parsed and assigned to the splits before any clock starts.
//!
//! A measured job then neither parses the user's file nor holds it in memory. An entry of a replay
//! file is four 32-bit numbers (the row's length, its key's number, how many rows of that key come
//! before it, and how many there are), then the row.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use resurge_cli::{Failure, Result};
use serde::{Deserialize, Serialize};

use super::record::HEADER_BYTES;
use super::{RecordSpec, Rows};

const ENTRY_HEADER_BYTES: usize = 16;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplayFile {
    pub path: PathBuf,
    pub(crate) keys: u64,
    pub rows: u64,
    /// The total size of the records of one pass.
    pub(crate) record_bytes: u64,
}

impl ReplayFile {
    pub(crate) fn file_bytes(&self) -> u64 {
        self.record_bytes - self.rows * HEADER_BYTES as u64 + self.rows * ENTRY_HEADER_BYTES as u64
    }
}

#[derive(Default)]
struct Key {
    number: u32,
    rows: u32,
    recorded: u32,
    file: usize,
}

/// Writes at most `most` replay files of about equal length into `folder`. A key is in one file
/// only.
pub(crate) fn write_all(
    input: &Path,
    column: &str,
    most: usize,
    folder: &Path,
) -> Result<Vec<ReplayFile>> {
    let mut keys = count_keys(input, column)?;
    let mut replay_files = Vec::new();
    let mut writers = Vec::new();
    for index in 0..assign_keys(&mut keys, most) {
        let path = folder.join(format!("replay-{index}"));
        let created = File::create(&path).map_err(|cause| Failure::io("create", &path, cause))?;
        writers.push(BufWriter::new(created));
        replay_files.push(ReplayFile { path, keys: 0, rows: 0, record_bytes: 0 });
    }
    let changed = || Failure::new(format!("{} changed while it was read", input.display()));
    Rows::open(input, column)?.for_each(|key, row| {
        let key = keys.get_mut(key).ok_or_else(changed)?;
        let file = &mut replay_files[key.file];
        let header = [row.len() as u32, key.number, key.recorded, key.rows].map(u32::to_le_bytes);
        let written = [header.as_flattened(), row]
            .into_iter()
            .try_for_each(|part| writers[key.file].write_all(part));
        file.keys += u64::from(key.recorded == 0);
        key.recorded += 1;
        file.rows += 1;
        file.record_bytes += (HEADER_BYTES + row.len()) as u64;
        written.map_err(|cause| Failure::io("write", &file.path, cause))
    })?;
    if keys.values().any(|key| key.recorded != key.rows) {
        return Err(changed());
    }
    for (mut writer, file) in writers.into_iter().zip(&replay_files) {
        // Sync the file now. A measured checkpoint's fsync could otherwise pay for these pages.
        let synced = writer.flush().and_then(|()| writer.get_ref().sync_all());
        synced.map_err(|cause| Failure::io("write", &file.path, cause))?;
    }
    Ok(replay_files)
}

fn count_keys(input: &Path, column: &str) -> Result<HashMap<Vec<u8>, Key>> {
    let mut keys = HashMap::<Vec<u8>, Key>::new();
    let mut rows = 0u32;
    Rows::open(input, column)?.for_each(|key, _| {
        rows = rows.checked_add(1).ok_or_else(|| {
            Failure::new(format!("{} has more than {} rows", input.display(), u32::MAX))
                .with_hint("a sample of it: the rows are replayed as often as needed")
        })?;
        let number = keys.len() as u32;
        keys.entry(key.to_vec()).or_insert(Key { number, ..Key::default() }).rows += 1;
        Ok(())
    })?;
    if rows == 0 {
        return Err(Failure::new(format!("{} has no rows to replay", input.display())));
    }
    Ok(keys)
}

/// Assigns each key, commonest first, to the shortest file. Returns the number of files.
fn assign_keys(keys: &mut HashMap<Vec<u8>, Key>, most: usize) -> usize {
    let mut lengths = vec![0u64; most.min(keys.len())];
    let mut keys: Vec<_> = keys.values_mut().collect();
    keys.sort_unstable_by_key(|key| (Reverse(key.rows), key.number));
    for key in keys {
        key.file = (0..lengths.len()).min_by_key(|&file| lengths[file]).unwrap_or_default();
        lengths[key.file] += u64::from(key.rows);
    }
    lengths.len()
}

/// Reads a replay file, and starts again at its end.
pub(crate) struct ReplayReader {
    file: ReplayFile,
    input: BufReader<File>,
    bytes_left: u64,
    row: Vec<u8>,
}

impl ReplayReader {
    pub(crate) fn open(file: &ReplayFile, offset: u64) -> Result<Self> {
        let failed = |cause| Failure::io("open", &file.path, cause);
        let mut input = File::open(&file.path).map_err(failed)?;
        input.seek(SeekFrom::Start(offset)).map_err(failed)?;
        let input = BufReader::with_capacity(BUFFER_BYTES, input);
        Ok(Self {
            file: file.clone(),
            input,
            bytes_left: file.file_bytes() - offset,
            row: Vec::new(),
        })
    }

    /// The next row's record in this pass, and the bytes of the file that it took.
    #[inline]
    pub(crate) fn next(&mut self, seed: u64, pass: u64) -> Result<(RecordSpec<'_>, u64)> {
        let [length, key, before, rows] =
            self.read_entry().map_err(|cause| Failure::io("read", &self.file.path, cause))?;
        let sequence = pass * u64::from(rows) + u64::from(before);
        let size = HEADER_BYTES + length as usize;
        let taken = (ENTRY_HEADER_BYTES + length as usize) as u64;
        self.bytes_left -= taken;
        Ok((RecordSpec { seed, key, sequence, size, row: Some(&self.row) }, taken))
    }

    #[inline]
    fn read_entry(&mut self) -> io::Result<[u32; 4]> {
        if self.bytes_left == 0 {
            self.bytes_left = self.file.file_bytes();
            // Unlike a plain seek, this keeps the buffer, so a short file costs no system calls.
            self.input.seek_relative(-(self.bytes_left as i64))?;
        }
        let mut header = [[0; 4]; 4];
        self.input.read_exact(header.as_flattened_mut())?;
        let header = header.map(u32::from_le_bytes);
        self.row.resize(header[0] as usize, 0);
        self.input.read_exact(&mut self.row)?;
        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Content, Cursor, Position, Workload, key_of, sequence_of};

    #[test]
    fn rows_replay_in_passes_and_resume_from_any_position() {
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("rows.csv");
        std::fs::write(&input, "k,v\r\na,1\r\nb,\"two\nlines\"\r\na,3\r\nc,4").unwrap();
        let replay_files = write_all(&input, "k", 2, folder.path()).unwrap();
        let content = Content::Replayed(replay_files);
        let workload = Workload { seed: 0, splits: 2, first_key: 0, content, draws: None };
        let play = |split| -> Vec<_> {
            let mut position = Position::start(split);
            let mut resume = || {
                let mut cursor = Cursor::open(&workload, position).unwrap();
                let record = cursor.next_to_vec();
                position = cursor.position();
                let row = String::from_utf8_lossy(&record[HEADER_BYTES..]);
                format!("{} {} {row}", key_of(&record), sequence_of(&record))
            };
            (0..workload.share(split, 6)).map(|_| resume()).collect()
        };
        assert_eq!(play(0), ["0 0 a,1", "0 1 a,3", "0 2 a,1"]);
        assert_eq!(play(1), ["1 0 b,two\nlines", "2 0 c,4", "1 1 b,two\nlines"]);
    }
}
