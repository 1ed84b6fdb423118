//! Reads one split of a workload from a saved position on.

use resurge_cli::Result;
use serde::{Deserialize, Serialize};

use super::replay_file::ReplayReader;
use super::{Content, Draws, RecordSpec, Workload};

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
    Drawn(Box<Drawn>),
    Replayed(ReplayReader),
}

/// Keys in a random order. Of a position, only the split and the count of records matter.
struct Drawn {
    draws: Draws,
    splits: usize,
    first_key: u64,
    /// The split's records before its first draw.
    in_turn: u64,
    size: usize,
}

impl Drawn {
    /// The key and the sequence number of the record at `position`.
    #[inline(never)]
    fn identity(&self, position: Position) -> (u64, u64) {
        let Some(draw) = position.emitted.checked_sub(self.in_turn) else {
            let key = position.split as u64 + position.emitted * self.splits as u64;
            return (self.first_key + key, 0);
        };
        let (key, round) = self.draws.schedule(self.splits).draw(position.split, draw);
        (self.first_key + key, self.draws.after_passes + round)
    }
}

impl Cursor {
    pub fn open(workload: &Workload, position: Position) -> Result<Self> {
        let (pass_end, origin) = match (&workload.content, &workload.draws) {
            (&Content::Generated { keys, record_size: size }, Some(draws)) => {
                let drawn = Drawn {
                    draws: draws.clone(),
                    splits: workload.splits,
                    first_key: workload.first_key,
                    in_turn: workload.share(position.split, draws.after_passes * keys),
                    size,
                };
                (u64::MAX, Origin::Drawn(Box::new(drawn)))
            }
            (&Content::Generated { keys, record_size: size }, None) => (
                keys - position.split as u64,
                Origin::Generated {
                    first_key: workload.first_key + position.split as u64,
                    key_step: workload.splits as u64,
                    size,
                },
            ),
            (Content::Replayed(replay_files), _) => {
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
            Origin::Drawn(drawn) => {
                let (key, sequence) = drawn.identity(self.position);
                (RecordSpec { seed, key: key as u32, sequence, size: drawn.size, row: None }, 0)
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
    use crate::KeyDistribution;

    /// The cursor is opened anew for every record, as if the job were killed each time.
    #[test]
    fn drawn_records_count_up_for_each_key_and_have_their_places_in_the_stream() {
        let shapes = [(1, 1, 20), (2, 8, 99), (1000, 3, 30_000)];
        for (keys, tasks, records) in shapes {
            let drawn = |it| Workload::generated(keys, 16, tasks, 5).with_distribution(it);
            let [uniform, zipf] = [KeyDistribution::Uniform, KeyDistribution::Zipf].map(drawn);
            for workload in [uniform, zipf.clone(), zipf.with_first_pass()] {
                let (mut next, mut numbers) = (vec![0; keys as usize], Vec::new());
                for split in 0..workload.splits {
                    let mut position = Position::start(split);
                    for _ in 0..workload.share(split, records) {
                        let mut cursor = Cursor::open(&workload, position).unwrap();
                        let RecordSpec { key, sequence, .. } = cursor.next().unwrap();
                        position = cursor.position();
                        assert_eq!(key as usize % workload.splits, split);
                        assert_eq!(sequence, next[key as usize]);
                        next[key as usize] += 1;
                        numbers.push(workload.number_of(key, sequence));
                    }
                }
                numbers.sort_unstable();
                assert_eq!(numbers, Vec::from_iter(0..records));
            }
        }
    }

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
