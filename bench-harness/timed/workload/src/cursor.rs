//! Reads one split of a workload from a saved position on.

use serde::{Deserialize, Serialize};

use super::tape::Player;
use super::{Content, Draft, Workload};
use crate::cli::Result;

/// A split, and the place of its next record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Position {
    pub split: usize,
    /// Records before this place, since the very start.
    pub emitted: u64,
    lap: u64,
    /// Within the lap: keys past the split's first, or bytes into its tape.
    offset: u64,
}

impl Position {
    pub fn start(split: usize) -> Self {
        Self { split, emitted: 0, lap: 0, offset: 0 }
    }
}

pub struct Cursor {
    position: Position,
    seed: u64,
    /// The offset at which a lap is over.
    lap_end: u64,
    origin: Origin,
}

enum Origin {
    Generated { first_key: u64, key_step: u64, size: usize },
    Replayed(Player),
}

impl Cursor {
    pub fn open(workload: &Workload, position: Position) -> Result<Self> {
        let (lap_end, origin) = match &workload.content {
            &Content::Generated { keys, record_size: size } => (
                keys - position.split as u64,
                Origin::Generated {
                    first_key: workload.first_key + position.split as u64,
                    key_step: workload.splits as u64,
                    size,
                },
            ),
            Content::Replayed(tapes) => {
                let tape = &tapes[position.split];
                (tape.file_bytes(), Origin::Replayed(Player::open(tape, position.offset)?))
            }
        };
        Ok(Self { position, seed: workload.seed, lap_end, origin })
    }

    pub fn position(&self) -> Position {
        self.position
    }

    #[inline(always)]
    pub fn next(&mut self) -> Result<Draft<'_>> {
        let Position { lap, offset, .. } = self.position;
        let seed = self.seed;
        let (draft, step) = match &mut self.origin {
            &mut Origin::Generated { first_key, key_step, size } => {
                let key = (first_key + offset) as u32;
                (Draft { seed, key, sequence: lap, size, row: None }, key_step)
            }
            Origin::Replayed(player) => player.next(seed, lap)?,
        };
        self.position.emitted += 1;
        self.position.offset += step;
        if self.position.offset >= self.lap_end {
            (self.position.lap, self.position.offset) = (lap + 1, 0);
        }
        Ok(draft)
    }

    #[cfg(test)]
    pub fn next_to_vec(&mut self) -> Vec<u8> {
        let draft = self.next().unwrap();
        let mut record = vec![0; draft.size];
        draft.write(&mut record);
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
                    let draft = cursor.next().unwrap();
                    numbers.push(draft.sequence * keys + u64::from(draft.key));
                }
            }
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(0..records));
        }
    }
}
