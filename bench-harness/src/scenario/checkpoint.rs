//! The `checkpoint` scenario: what a checkpoint costs when little of a large state has changed.
//!
//! Every peer does the same. It loads one record per key and takes a checkpoint. Before each
//! further one, the stream goes on for [`Checkpoint::changed_keys`] records. All the while a
//! heartbeat of records flows over a few keys of its own, so that a pause shows as a gap between
//! two records. At the end the job is killed, restored and audited.

use clap::Args;
use resurge_cli::{EngineFlags, Result, units};
use resurge_workload::{KeyDistribution, Workload};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Scenario, params};
use crate::results::Params;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Keys in the state
    #[arg(long, value_name = "N", default_value = "1M", value_parser = units::count_up_to::<4_000_000_000>)]
    pub keys: u64,
    /// The order in which keys change
    #[arg(long, value_name = "NAME", default_value = "turn")]
    pub key_distribution: KeyDistribution,
    /// The records between two checkpoints, as a share of the keys
    #[arg(long, value_name = "PERCENT", default_value = "1", value_parser = percent)]
    pub changed: f64,
    /// Checkpoints in all; the first holds every key
    #[arg(long, value_name = "N", default_value = "50", value_parser = units::count_up_to::<1_000_000>)]
    pub checkpoints: u64,
    /// The records that flow all the while, all sources together, so that a pause shows as a gap
    #[arg(long, value_name = "RECORDS_PER_S", default_value = "100k", value_parser = units::count_up_to::<1_000_000_000>)]
    pub heartbeat_rate: u64,
    /// Once the keys are loaded, slow the consumer, all tasks together, and keep its queues full
    #[arg(long, value_name = "RECORDS_PER_S", value_parser = units::positive_count)]
    pub throttle: Option<u64>,
    /// Have Resurge resend every state handle in acknowledgements and restore messages
    #[arg(long)]
    pub send_handles: bool,
    /// Varies the records' bytes, and a random order of keys
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
    #[command(flatten)]
    pub engine: EngineFlags,
}

fn percent(text: &str) -> Result<f64, String> {
    let number = text.strip_suffix('%').unwrap_or(text).parse().ok();
    number.filter(|it| (0.0..=100.0).contains(it)).ok_or("expected a number from 0 to 100".into())
}

impl Checkpoint {
    pub(crate) const RECORD_BYTES: usize = resurge_workload::HEADER_BYTES;

    /// The records that load the keys and then change them.
    pub(crate) fn changes(&self) -> Workload {
        Workload::generated(self.keys, Self::RECORD_BYTES, self.engine.tasks(), self.seed)
            .with_distribution(self.key_distribution)
            .with_first_pass()
    }

    pub(crate) fn changed_keys(&self) -> u64 {
        (self.keys as f64 * self.changed / 100.0).ceil() as u64
    }

    /// The number of heartbeat keys, which is enough for every task to own some. Their numbers
    /// begin at `keys`.
    pub(crate) fn heartbeat_keys(&self) -> u64 {
        32 * self.engine.tasks() as u64
    }
}

impl Scenario for Checkpoint {
    const NAME: &str = "checkpoint";

    fn params(&self) -> Params {
        params(json!({
            "keys": self.keys,
            "key_distribution": self.key_distribution,
            "changed": self.changed,
            "checkpoints": self.checkpoints,
            "throttle": self.throttle,
            "parallelism": self.engine.tasks(),
            "record_size": Self::RECORD_BYTES,
            "heartbeat_rate": self.heartbeat_rate,
            "seed": self.seed,
        }))
    }
}
