//! The flags that all scenarios share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::flink_flags::FlinkFlags;
use super::params;
use crate::cli::{Result, units};
use crate::results::Params;
use crate::workload::Rows;

#[derive(Args)]
#[command(after_help = "A numeric or enumerated flag takes a comma list as a sweep: --keys 1k,1M")]
pub struct ScenarioFlags<S: Args> {
    #[command(flatten)]
    pub point: S,
    #[command(flatten)]
    pub common: CommonFlags,
}

/// The flags that apply to a sweep as a whole.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Runs and results")]
pub struct CommonFlags {
    /// The engines to measure, interleaved
    #[arg(
        long = "engine",
        value_name = "ENGINE",
        value_delimiter = ',',
        default_value = "resurge"
    )]
    pub engines: Vec<Engine>,
    /// Runs per engine and point
    #[arg(long, value_name = "N", default_value = "5", value_parser = units::count_up_to::<100_000>)]
    pub runs: u64,
    /// Give up on a run after this long
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = units::positive_duration)]
    pub timeout: Duration,
    /// A folder on the disk under test
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub work_dir: PathBuf,
    /// Print the results as one JSON document
    #[arg(long)]
    pub json: bool,
    /// Also write the results as a self-contained web page
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub flink: FlinkFlags,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Resurge,
    Flink,
    Timely,
}

impl Engine {
    pub fn name(self) -> &'static str {
        match self {
            Self::Resurge => "resurge",
            Self::Flink => "flink",
            Self::Timely => "timely",
        }
    }
}

/// Which records flow.
#[derive(Args, Clone, Debug, Serialize, Deserialize)]
#[command(next_help_heading = "Records")]
pub struct WorkloadFlags {
    /// Bytes per record, from 16 to 1GiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = record_size)]
    pub record_size: u64,
    /// Distinct keys
    #[arg(long, value_name = "N", default_value = "100k")]
    #[arg(value_parser = units::count_up_to::<{ u32::MAX as u64 }>)]
    pub keys: u64,
    /// Replay this CSV, TSV or JSON Lines file's rows as the records, as often as needed
    #[arg(long, value_name = "FILE", requires = "key", conflicts_with_all = ["record_size", "keys"])]
    pub input: Option<PathBuf>,
    /// The column of --input that holds the key
    #[arg(long, value_name = "COLUMN", requires = "input")]
    pub key: Option<String>,
    /// Varies the records' bytes
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
}

fn record_size(text: &str) -> Result<u64, String> {
    let size = units::size(text)?;
    (16..=1 << 30).contains(&size).then_some(size).ok_or("it must be from 16 bytes to 1GiB".into())
}

impl WorkloadFlags {
    /// Refuses an input that cannot be opened or lacks the key column.
    pub fn check(&self) -> Result<()> {
        let input = self.input.as_ref().zip(self.key.as_ref());
        input.map_or(Ok(()), |(path, column)| Rows::open(path, column).map(drop))
    }

    /// These flags, followed by a scenario's own.
    pub fn params_with(&self, own: serde_json::Value) -> Params {
        let mut all = params(own);
        all.extend(params(match &self.input {
            Some(path) => {
                json!({"input": path.to_string_lossy(), "key": self.key, "seed": self.seed})
            }
            None => json!({"record_size": self.record_size, "keys": self.keys, "seed": self.seed}),
        }));
        all
    }
}
