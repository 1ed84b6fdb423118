//! The ledger: an append-only list of followed files, so that checkpoints need not repeat them.
//!
//! A checkpoint names a synced prefix of one ledger file, and holds only the changes since. A start
//! never appends to an earlier start's file, so every retained checkpoint keeps its prefix.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::known::{Changes, KnownFiles, apply};
use super::position::Prefix;
use resurge_core::{Error, ErrorKind, Result};

const NAME_START: &str = "followed-";
const MAGIC: &[u8] = b"RSGF\x01";

/// A prefix of a ledger file. Its `lines` count entries.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Rises with each new file in the folder.
    generation: u64,
    /// Keeps the name apart from those that a savepoint brings from another folder.
    created_ns: u64,
    written: Prefix,
}

#[derive(Clone)]
pub(crate) struct Ledger {
    folder: PathBuf,
    retained: usize,
    /// The generations that the latest checkpoints name, oldest first.
    confirmed: Arc<Mutex<VecDeque<u64>>>,
}

impl Ledger {
    pub(crate) fn new(folder: PathBuf, retained: usize) -> Self {
        Self { folder, retained, confirmed: Arc::default() }
    }

    fn path(&self, mark: &Mark) -> PathBuf {
        self.folder.join(format!("{NAME_START}{}-{:x}", mark.generation, mark.created_ns))
    }

    fn generations(&self) -> impl Iterator<Item = (u64, PathBuf)> {
        fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            Some((name.strip_prefix(NAME_START)?.split_once('-')?.0.parse().ok()?, entry.path()))
        })
    }

    pub(super) fn load(&self, mark: &Mark) -> Result<KnownFiles> {
        const HINT: &str = "put back a good copy of it, which lists the files that have been read";
        let path = self.path(mark);
        let bytes =
            fs::read(&path).map_err(|cause| Error::io("read", &path, cause).with_hint(HINT))?;
        let decode = || {
            let bytes = bytes.get(..usize::try_from(mark.written.bytes).ok()?)?;
            let is_sound = Prefix::default().extended(bytes, mark.written.lines) == mark.written;
            let (mut rest, mut files) = (bytes.strip_prefix(MAGIC)?, KnownFiles::new());
            while is_sound && !rest.is_empty() {
                let changes: Changes;
                (changes, rest) = postcard::take_from_bytes(rest).ok()?;
                apply(changes, &mut files);
            }
            is_sound.then_some(files)
        };
        decode().ok_or_else(|| {
            Error::new(ErrorKind::Damaged, format!("{} is damaged", path.display())).with_hint(HINT)
        })
    }

    /// Hears of a completed checkpoint, and deletes the files that no retained one can name.
    pub(crate) fn confirm(&self, mark: Option<Mark>) {
        let mut confirmed = self.confirmed.lock().unwrap_or_else(PoisonError::into_inner);
        confirmed.push_back(mark.map_or(0, |mark| mark.generation));
        // Two more than are retained: a start confirms its checkpoint again, and a checkpoint is
        // confirmed before the oldest is deleted.
        if confirmed.len() > self.retained.saturating_add(2) {
            confirmed.pop_front();
            let oldest = confirmed.iter().copied().min().unwrap_or(0);
            for (_, path) in self.generations().filter(|(generation, _)| *generation < oldest) {
                // The next checkpoint tries again.
                _ = fs::remove_file(path);
            }
        }
    }
}

pub(super) struct LedgerWriter<'a> {
    ledger: &'a Ledger,
    open: Option<(File, Mark)>,
}

impl<'a> LedgerWriter<'a> {
    pub(super) fn new(ledger: &'a Ledger) -> Self {
        Self { ledger, open: None }
    }

    /// Makes `changes` durable. `all` is every file, with those changes made.
    pub(super) fn write(&mut self, changes: &Changes, all: &KnownFiles) -> Result<Mark> {
        let entries = |mark: &Mark| mark.written.lines + changes.len() as u64;
        // Begin a new file once half of the entries are outdated, so that its size follows the
        // number of files, and not their history.
        let outcome = match &mut self.open {
            Some((file, mark)) if entries(mark) <= 2 * all.len() as u64 => {
                let entries = entries(mark);
                encode(changes, Vec::new()).and_then(|bytes| append(file, mark, &bytes, entries))
            }
            _ => self.begin_file(all),
        };
        outcome.map_err(|cause| Error::io("list the followed files in", &self.ledger.folder, cause))
    }

    fn begin_file(&mut self, all: &KnownFiles) -> io::Result<Mark> {
        let Ledger { folder, .. } = self.ledger;
        fs::create_dir_all(folder)?;
        let newest = self.ledger.generations().map(|(generation, _)| generation).max();
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut mark = Mark {
            generation: newest.unwrap_or(0) + 1,
            created_ns: now.as_nanos() as u64,
            written: Prefix::default(),
        };
        let mut file = File::create_new(self.ledger.path(&mark))?;
        let entries: Vec<_> = all.iter().map(|(number, known)| (number, Some(known))).collect();
        append(&mut file, &mut mark, &encode(&entries, MAGIC.to_vec())?, all.len() as u64)?;
        for folder in [folder.clone(), folder.join("..")] {
            match File::open(folder).and_then(|folder| folder.sync_all()) {
                // Some FUSE and SMB mounts cannot sync a folder.
                Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {}
                outcome => outcome?,
            }
        }
        self.open = Some((file, mark));
        Ok(mark)
    }
}

fn encode(entries: &impl Serialize, start: Vec<u8>) -> io::Result<Vec<u8>> {
    postcard::to_extend(entries, start).map_err(io::Error::other)
}

fn append(file: &mut File, mark: &mut Mark, bytes: &[u8], entries: u64) -> io::Result<Mark> {
    file.write_all(bytes)?;
    file.sync_data()?;
    mark.written = mark.written.extended(bytes, entries);
    Ok(*mark)
}

#[cfg(test)]
mod tests {
    use super::super::known::Known;
    use super::super::position::Position;
    use super::*;

    #[test]
    fn each_mark_loads_its_own_files_until_no_retained_checkpoint_names_it() {
        let folder = tempfile::tempdir().unwrap();
        let ledger = Ledger::new(folder.path().join("ledger"), 2);
        let (mut writer, mut all) = (LedgerWriter::new(&ledger), KnownFiles::new());
        let mut write = |numbers: std::ops::Range<u64>, is_there: bool| {
            let known = is_there.then(|| Known::from(Position::default()));
            let changes: Changes = numbers.map(|number| (number, known.clone())).collect();
            apply(changes.clone(), &mut all);
            writer.write(&changes, &all).unwrap()
        };
        let marks = [write(0..9, true), write(9..12, true), write(0..1, false), write(1..9, false)];
        assert_eq!(marks.map(|mark| mark.generation), [1, 1, 1, 2]);
        assert_eq!(marks.map(|mark| ledger.load(&mark).unwrap().len()), [9, 12, 11, 3]);

        ledger.confirm(Some(marks[2]));
        (0..2).for_each(|_| ledger.confirm(Some(marks[3])));
        assert!(ledger.load(&marks[2]).is_ok());
        (0..2).for_each(|_| ledger.confirm(Some(marks[3])));
        assert!(ledger.load(&marks[2]).is_err() && ledger.load(&marks[3]).is_ok());

        let mut bytes = fs::read(ledger.path(&marks[3])).unwrap();
        bytes[10] ^= 1;
        fs::write(ledger.path(&marks[3]), bytes).unwrap();
        assert_eq!(ledger.load(&marks[3]).unwrap_err().kind(), ErrorKind::Damaged);
    }
}
