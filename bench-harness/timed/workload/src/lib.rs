//! The records that every engine moves, and the audit of what became of them.
//!
//! Each key belongs to one split, and its records carry the sequence numbers 0, 1, 2 and so on. So
//! one counter per key, kept in keyed state, is enough to check every record by its identity.

#![warn(unreachable_pub)]

pub mod allocator;
mod audit;
mod cursor;
mod flags;
pub mod leak;
mod record;
mod replay_file;
mod rows;
mod usage;

use std::path::Path;

use resurge_cli::Result;
use serde::{Deserialize, Serialize};

use rows::Rows;

pub use audit::{Audit, AuditTotals, KeyAudit};
pub use cursor::{Cursor, Position};
pub use flags::WorkloadFlags;
pub use record::{HEADER_BYTES, RecordSpec, is_intact, key_of, sequence_of};
pub use replay_file::ReplayFile;
pub use usage::{Moment, Usage, latency_histogram};

/// One endless stream of records, cut into splits. It repeats in passes: a pass is every key once,
/// or every row of the user's file once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Workload {
    pub seed: u64,
    pub splits: usize,
    /// Added to the number of every generated key.
    first_key: u64,
    content: Content,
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
            return Ok(Self::generated(flags.keys, flags.record_size as usize, tasks, flags.seed));
        };
        let replay_files = replay_file::write_all(input, column, tasks, scratch)?;
        Ok(Self {
            seed: flags.seed,
            splits: replay_files.len(),
            first_key: 0,
            content: Content::Replayed(replay_files),
        })
    }

    pub fn generated(keys: u64, record_size: usize, tasks: usize, seed: u64) -> Self {
        let splits = keys.min(tasks as u64) as usize;
        Self { seed, splits, first_key: 0, content: Content::Generated { keys, record_size } }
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
