//! The records that every engine moves, and the audit of what became of them.
//!
//! Each key belongs to one split, and its records carry the sequence numbers 0, 1, 2 and so on. So
//! one counter per key, kept in keyed state, is enough to check every record by its identity.

#![warn(unreachable_pub)]

pub mod allocator;
mod audit;
mod cursor;
mod draws;
mod flags;
pub mod leak;
mod permutation;
mod record;
mod replay_file;
mod rows;
mod usage;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use resurge_cli::Result;
use serde::{Deserialize, Serialize};

use draws::Schedule;
use rows::Rows;

pub use audit::{Audit, AuditTotals, KeyAudit};
pub use cursor::{Cursor, Position};
pub use draws::KeySet;
pub use flags::{KeyDistribution, WorkloadFlags};
pub use record::{HEADER_BYTES, RecordSpec, is_intact, key_of, sequence_of};
pub use replay_file::ReplayFile;
pub use usage::{Moment, Usage, latency_histogram};

/// One endless stream of records, cut into splits. Unless its keys are drawn at random, it repeats
/// in passes: a pass is every key once, or every row of the user's file once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub seed: u64,
    pub splits: usize,
    /// Added to the number of every generated key.
    first_key: u64,
    content: Content,
    /// Replaces the order of generated keys.
    draws: Option<Draws>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Draws {
    pub sets: Vec<KeySet>,
    /// Passes in turn before the first draw.
    pub after_passes: u64,
    /// Apart from the workload's seed, since a restored job changes that and keeps the order.
    seed: u64,
    #[serde(skip)]
    schedule: Arc<OnceLock<Schedule>>,
}

impl Draws {
    #[inline]
    fn schedule(&self, splits: usize) -> &Schedule {
        self.schedule.get_or_init(|| Schedule::new(&self.sets, splits, self.seed))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Content {
    /// Record `n` has the key `n % keys`, and a key belongs to split `key % splits`.
    Generated { keys: u64, record_size: usize },
    /// The user's rows, in one replay file per split.
    Replayed(Vec<ReplayFile>),
}

impl Workload {
    /// A workload with enough splits for `tasks` sources, if there are as many keys. Replay files
    /// go in `scratch`.
    pub fn prepare(flags: &WorkloadFlags, tasks: usize, scratch: &Path) -> Result<Self> {
        let Some((input, column)) = flags.input.as_ref().zip(flags.key.as_ref()) else {
            let in_turn =
                Self::generated(flags.keys, flags.record_size as usize, tasks, flags.seed);
            return Ok(in_turn.with_distribution(flags.key_distribution));
        };
        let replay_files = replay_file::write_all(input, column, tasks, scratch)?;
        Ok(Self {
            seed: flags.seed,
            splits: replay_files.len(),
            first_key: 0,
            content: Content::Replayed(replay_files),
            draws: None,
        })
    }

    pub fn generated(keys: u64, record_size: usize, tasks: usize, seed: u64) -> Self {
        let splits = keys.min(tasks as u64) as usize;
        let content = Content::Generated { keys, record_size };
        Self { seed, splits, first_key: 0, content, draws: None }
    }

    /// For a generated workload.
    pub fn with_distribution(self, distribution: KeyDistribution) -> Self {
        let sets = match distribution {
            KeyDistribution::Turn => return self,
            KeyDistribution::Uniform => KeySet::uniform(self.keys(), self.splits),
            KeyDistribution::Zipf => KeySet::zipf(self.keys(), self.splits),
        };
        let draws = Draws { sets, after_passes: 0, seed: self.seed, schedule: Arc::default() };
        Self { draws: Some(draws), ..self }
    }

    /// Makes the stream begin with a whole pass, which gives every key its state.
    pub fn with_first_pass(self) -> Self {
        Self { draws: self.draws.map(|draws| Draws { after_passes: 1, ..draws }), ..self }
    }

    pub fn draws(&self) -> Option<&Draws> {
        self.draws.as_ref()
    }

    /// How many records come before this one, in a generated workload whose keys begin at 0.
    #[inline]
    pub fn number_of(&self, key: u32, sequence: u64) -> u64 {
        match &self.draws {
            Some(draws) if sequence >= draws.after_passes => {
                let round = sequence - draws.after_passes;
                let drawn = draws.schedule(self.splits).number_of(key.into(), round);
                draws.after_passes * self.keys() + drawn
            }
            _ => sequence * self.keys() + u64::from(key),
        }
    }

    /// Lets two generated workloads flow through one job with no key in common.
    pub fn with_keys_from(self, first_key: u64) -> Self {
        Self { first_key, ..self }
    }

    /// The replay files, of which there are none if the records are generated.
    pub fn replay_files(&self) -> &[ReplayFile] {
        match &self.content {
            Content::Generated { .. } => &[],
            Content::Replayed(replay_files) => replay_files,
        }
    }

    #[inline]
    pub fn keys(&self) -> u64 {
        match &self.content {
            Content::Generated { keys, .. } => *keys,
            Content::Replayed(replay_files) => replay_files.iter().map(|file| file.keys).sum(),
        }
    }

    pub fn records_per_pass(&self) -> u64 {
        match &self.content {
            Content::Generated { keys, .. } => *keys,
            Content::Replayed(replay_files) => replay_files.iter().map(|file| file.rows).sum(),
        }
    }

    /// The size of every record, if they are all alike.
    pub fn fixed_size(&self) -> Option<usize> {
        match self.content {
            Content::Generated { record_size, .. } => Some(record_size),
            Content::Replayed(_) => None,
        }
    }

    pub fn mean_size(&self) -> f64 {
        match &self.content {
            Content::Generated { record_size, .. } => *record_size as f64,
            Content::Replayed(replay_files) => {
                let bytes: u64 = replay_files.iter().map(|file| file.record_bytes).sum();
                bytes as f64 / self.records_per_pass() as f64
            }
        }
    }

    /// How many of the stream's first `records` records belong to `split`.
    pub fn share(&self, split: usize, records: u64) -> u64 {
        let Some(draws) = &self.draws else { return self.share_of_passes(split, records) };
        let in_turn = records.min(draws.after_passes * self.keys());
        let drawn = draws.schedule(self.splits).share(split, records - in_turn);
        self.share_of_passes(split, in_turn) + drawn
    }

    fn share_of_passes(&self, split: usize, records: u64) -> u64 {
        match &self.content {
            Content::Generated { keys, .. } => {
                let below =
                    |key: u64| key.saturating_sub(split as u64).div_ceil(self.splits as u64);
                records / keys * below(*keys) + below(records % keys)
            }
            Content::Replayed(replay_files) => {
                let before = |split: usize| {
                    let rows: u64 = replay_files[..split].iter().map(|file| file.rows).sum();
                    u128::from(records) * u128::from(rows) / u128::from(self.records_per_pass())
                };
                (before(split + 1) - before(split)) as u64
            }
        }
    }
}
