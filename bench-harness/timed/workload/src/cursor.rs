//! Reads one split of a workload from a saved position on.

use resurge_cli::Result;
use serde::{Deserialize, Serialize};

use super::replay_file::ReplayReader;
use super::{Content, RecordSpec, Workload};

/// A split, and the place of its next record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub split: usize,
    /// Records before this place, since the very start.
    pub emitted: u64,
    pass: u64,
    /// The place within the pass: keys past the split's first, or bytes into its replay file.
    offset: u64,
}

impl Position {
    pub fn start(split: usize) -> Self {
        Self { split, emitted: 0, pass: 0, offset: 0 }
    }
}

pub struct Cursor {
    position: Position,
    seed: u64,
    /// The offset at which a pass is over.
    pass_end: u64,
    origin: Origin,
}

enum Origin {
    Generated { first_key: u64, key_step: u64, size: usize },
    Replayed(ReplayReader),
}

impl Cursor {
    pub fn open(workload: &Workload, position: Position) -> Result<Self> {
        let (pass_end, origin) = match &workload.content {
            &Content::Generated { keys, record_size: size } => (
                keys - position.split as u64,
                Origin::Generated {
                    first_key: workload.first_key + position.split as u64,
                    key_step: workload.splits as u64,
                    size,
                },
            ),
            Content::Replayed(replay_files) => {
                let file = &replay_files[position.split];
                (file.file_bytes(), Origin::Replayed(ReplayReader::open(file, position.offset)?))
            }
        };
        Ok(Self { position, seed: workload.seed, pass_end, origin })
    }

    pub fn position(&self) -> Position {
        self.position
    }

    #[inline(always)]
    #[expect(clippy::should_implement_trait, reason = "the record borrows from the cursor")]
    pub fn next(&mut self) -> Result<RecordSpec<'_>> {
        let Position { pass, offset, .. } = self.position;
        let seed = self.seed;
        let (spec, step) = match &mut self.origin {
            &mut Origin::Generated { first_key, key_step, size } => {
                let key = (first_key + offset) as u32;
                (RecordSpec { seed, key, sequence: pass, size, row: None }, key_step)
            }
            Origin::Replayed(reader) => reader.next(seed, pass)?,
        };
        self.position.emitted += 1;
        self.position.offset += step;
        if self.position.offset >= self.pass_end {
            (self.position.pass, self.position.offset) = (pass + 1, 0);
        }
        Ok(spec)
    }

    #[cfg(test)]
    pub(crate) fn next_to_vec(&mut self) -> Vec<u8> {
        let spec = self.next().unwrap();
        let mut record = vec![0; spec.size];
        spec.write(&mut record);
        record
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_splits_shares_are_exactly_the_first_records_of_the_stream() {
        for (keys, tasks, records) in [(10, 3, 47), (2, 8, 9), (7, 7, 3), (1, 1, 5)] {
            let workload = Workload::generated(keys, 16, tasks, 0);
            let mut numbers = Vec::new();
            for split in 0..workload.splits {
                let mut cursor = Cursor::open(&workload, Position::start(split)).unwrap();
                for _ in 0..workload.share(split, records) {
                    let spec = cursor.next().unwrap();
                    numbers.push(spec.sequence * keys + u64::from(spec.key));
                }
            }
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..records));
        }
    }
}
