//! What the harness and the Java driver say to each other. The Java records of the same names
//! describe the fields.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::settings::Settings;
use crate::nexmark::Query;
use crate::results::Audit;
use crate::scenario::latency_histogram;
use crate::workload::{self, Tally};

#[derive(Clone, Serialize)]
pub struct Opening {
    pub settings: Settings,
    pub jar: Option<String>,
    pub job_prefix: String,
    pub storage: String,
    pub sample: Vec<i8>,
}

#[derive(Deserialize)]
pub struct Overview {
    pub version: String,
    pub task_managers: usize,
    pub free_slots: usize,
}

#[derive(Serialize)]
pub struct Order {
    pub settings: Settings,
    pub workload: Workload,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Kind {
    Fill,
    Restore,
    #[default]
    Throughput,
    Latency,
    Mailbox,
    Series,
    Resume,
    Leak,
    Nexmark,
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Workload {
    pub name: String,
    pub kind: Kind,
    pub distributed: bool,
    pub parallelism: usize,
    /// The seed's bits, since Java has no unsigned numbers.
    pub seed: i64,
    pub keys: u64,
    pub splits: u64,
    pub record_size: usize,
    pub tapes: Vec<Tape>,
    pub lap_records: u64,
    pub records: u64,
    pub duration_nanos: u128,
    pub saved_records: u64,
    pub restored_records: u64,
    pub padding_bytes: u64,
    pub checkpoints: u64,
    pub changed_records: u64,
    pub heartbeat_keys: u64,
    pub rate: u64,
    pub throttle: u64,
    pub steps: Vec<u64>,
    pub nexmark: Option<NexmarkPlan>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct NexmarkPlan {
    pub query: Query,
    pub spacing_nanos: u64,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Tape {
    path: String,
    rows: u64,
}

impl Workload {
    pub fn of(kind: Kind, stream: &workload::Workload, parallelism: usize) -> Self {
        let tapes = stream
            .tapes()
            .iter()
            .map(|tape| Tape { path: tape.path.to_string_lossy().into(), rows: tape.rows });
        Self {
            kind,
            parallelism,
            seed: stream.seed.cast_signed(),
            keys: stream.keys(),
            splits: stream.splits as u64,
            record_size: stream.fixed_size().unwrap_or_default(),
            tapes: tapes.collect(),
            lap_records: stream.records_per_lap(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Deserialize)]
pub struct Filled {
    pub checkpoint: String,
    pub restored_records: u64,
}

#[derive(Deserialize)]
pub struct Series {
    pub last_checkpoint: String,
    pub checkpoints: Vec<Taken>,
    pub longest_gap_nanos: u64,
}

#[derive(Deserialize)]
pub struct Taken {
    pub nanos: u64,
    pub written_bytes: u64,
    pub state_bytes: u64,
    pub store_bytes: u64,
}

#[derive(Deserialize)]
pub struct Finished {
    submitted_at: u64,
    /// By column of `Board.java`: the cells that tasks wrote.
    board: BTreeMap<String, Vec<u64>>,
    waits: Vec<(u64, u64)>,
    pub cpu_nanos: u64,
    pub first_checkpoint_bytes: Option<u64>,
}

impl Finished {
    pub fn cells(&self, column: &str) -> impl Iterator<Item = u64> {
        self.board[column].iter().copied()
    }

    /// Seconds from the submission until the first task got there.
    pub fn first(&self, column: &str) -> Option<f64> {
        self.cells(column).min().map(|at| seconds(at.saturating_sub(self.submitted_at)))
    }

    /// Seconds from the submission until the last task got there.
    pub fn last(&self, column: &str) -> Option<f64> {
        self.cells(column).max().map(|at| seconds(at.saturating_sub(self.submitted_at)))
    }

    pub fn checkpoints(&self) -> f64 {
        self.cells("checkpoints").max().unwrap_or_default() as f64
    }

    pub fn waits(&self) -> Histogram<u64> {
        let mut histogram = latency_histogram();
        self.waits.iter().for_each(|&(nanos, count)| histogram.saturating_record_n(nanos, count));
        histogram
    }

    pub fn audit(&self) -> Audit {
        let sum = |column| self.cells(column).sum();
        let seen = Audit {
            records: sum("distinct"),
            lost: sum("missing"),
            duplicated: sum("duplicated"),
            reordered: sum("reordered"),
            corrupted: sum("corrupted"),
        };
        Tally::of(seen).against(sum("emitted"))
    }
}

pub fn seconds(nanos: u64) -> f64 {
    nanos as f64 / 1e9
}
