//! The flags that all scenarios share.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use resurge_cli::units;
use resurge_workload::WorkloadFlags;
use serde_json::json;

use super::flink_flags::FlinkFlags;
use super::params;
use crate::results::Params;

#[derive(Args)]
#[command(after_help = "A numeric or enumerated flag takes a comma list as a sweep: --keys 1k,1M")]
pub(crate) struct ScenarioFlags<S: Args> {
    #[command(flatten)]
    pub point: S,
    #[command(flatten)]
    pub common: CommonFlags,
}

/// The flags that apply to a sweep as a whole.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Runs and results")]
pub(crate) struct CommonFlags {
    /// The engines to measure, interleaved
    #[arg(
        long = "engine",
        value_name = "ENGINE",
        value_delimiter = ',',
        default_value = "resurge"
    )]
    pub engines: Vec<Engine>,
    /// Also measure another engine, through the peer protocol; for failover and topic-throughput, and may be repeated
    #[arg(long = "peer", value_name = "NAME=COMMAND", value_parser = named_command)]
    pub peers: Vec<String>,
    /// Runs per engine and point
    #[arg(long, value_name = "N", default_value = "5", value_parser = units::count_up_to::<100_000>)]
    pub runs: u64,
    /// Decides the order in which the engines take their turns [default: at random]
    #[arg(long, value_name = "N")]
    pub order_seed: Option<u32>,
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
pub(crate) enum Engine {
    Resurge,
    Flink,
    Timely,
    Spark,
    KafkaStreams,
}

impl Engine {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Resurge => "resurge",
            Self::Flink => "flink",
            Self::Timely => "timely",
            Self::Spark => "spark",
            Self::KafkaStreams => "kafka-streams",
        }
    }
}

/// The words of a command, split as a shell would split them. Nothing is expanded.
pub(crate) fn command_words(command: &str) -> Result<Vec<String>, &'static str> {
    shlex::split(command)
        .filter(|words| !words.is_empty())
        .ok_or("expected a command, with its quotes closed")
}

fn named_command(text: &str) -> Result<String, &'static str> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "-_.".contains(it))
    };
    let (name, command) = text
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .ok_or("expected a name of letters, digits, `-`, `_` and `.`, then `=` and a command")?;
    if Engine::from_str(name, false).is_ok() {
        return Err("that is the name of a built-in engine");
    }
    command_words(command).map(|_| text.into())
}

/// A scenario's own settings, followed by those of its workload.
pub(super) fn params_with_workload(workload: &WorkloadFlags, own: serde_json::Value) -> Params {
    let WorkloadFlags { record_size, keys, key_distribution, input, key, seed } = workload;
    let mut all = params(own);
    all.extend(params(match input {
        Some(path) => json!({"input": path.to_string_lossy(), "key": key, "seed": seed}),
        None => json!({
            "record_size": record_size,
            "keys": keys,
            "key_distribution": key_distribution,
            "seed": seed,
        }),
    }));
    all
}
