//! The `leak` scenario: whether anything grows with finished splits, checkpoints or restarts.
//!
//! Every peer does the work in [steps](Leak::steps). After each it lets the job come to rest,
//! takes a checkpoint, and reads what the process holds.

use clap::{Args, ValueEnum};
use resurge_cli::{EngineFlags, Result, units};
use resurge_workload::leak;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Scenario, params};
use crate::results::Params;

const STEPS: u64 = 20;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Leak {
    /// What to repeat
    #[arg(long, value_name = "WHAT", default_value = "splits")]
    pub cycle: Cycle,
    /// Uniquely named splits to finish
    #[arg(long, value_name = "N", default_value = "1M", value_parser = repeats)]
    pub splits: u64,
    /// Checkpoints to take, with --cycle checkpoints
    #[arg(long, value_name = "N", default_value = "10k", value_parser = repeats)]
    pub checkpoints: u64,
    /// Times to start, crash and drop the job in one process, with --cycle restarts
    #[arg(long, value_name = "N", default_value = "1k", value_parser = repeats)]
    pub restarts: u64,
    /// The control: keep finished splits' metric groups, and fail unless that leak is found
    #[arg(long)]
    pub plant: bool,
    /// Varies the records' bytes
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
    #[command(flatten)]
    pub engine: EngineFlags,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Cycle {
    Splits,
    Checkpoints,
    Restarts,
}

fn repeats(text: &str) -> Result<u64, String> {
    let count = units::count_up_to::<1_000_000_000_000>(text)?;
    (count >= STEPS).then_some(count).ok_or(format!("a slope needs at least {STEPS}"))
}

impl Leak {
    /// What is repeated, and how often.
    pub(crate) fn work(&self) -> (&'static str, u64) {
        match self.cycle {
            Cycle::Splits => ("split", self.splits),
            Cycle::Checkpoints => ("checkpoint", self.checkpoints),
            Cycle::Restarts => ("restart", self.restarts),
        }
    }

    /// The work done at each reading, from none to `total`.
    pub(crate) fn steps(total: u64) -> impl Iterator<Item = u64> {
        (0..=STEPS).map(move |step| total * step / STEPS)
    }
}

impl Scenario for Leak {
    const NAME: &str = "leak";

    fn params(&self) -> Params {
        let (unit, count) = self.work();
        params(json!({
            "cycle": self.cycle,
            format!("{unit}s"): count,
            "records_per_split": leak::RECORDS_PER_SPLIT,
            "parallelism": self.engine.tasks(),
            "seed": self.seed,
        }))
    }
}
