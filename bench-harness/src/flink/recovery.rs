//! `recovery` on Flink.

use serde_json::json;

use super::protocol::{Finished, Kind, Workload};
use super::session::{Network, local_path};
use super::settings::{Mode, ON_REQUEST_ONLY, Settings};
use super::{Demand, FlinkFlags, FlinkScenario, Trial, unsupported};
use crate::cli::{CheckpointMode, Result};
use crate::host::page_cache;
use crate::scenario::{Measurement, Recovery};

const STOCK_SEGMENT_BYTES: u64 = 32 << 10;
/// Flink puts two lengths before a byte array, and a tag.
const FRAMING_BYTES: u64 = 9;

impl FlinkScenario for Recovery {
    const RECOVERS: bool = true;

    fn demand(&self) -> Demand<'_> {
        Demand {
            padding_bytes: self.state_size.unwrap_or_default(),
            is_about_state: self.state_size.is_some(),
            storage: self.state.as_deref(),
            ..Demand::new(self.workload.keys, &self.engine)
        }
    }

    fn refuse(&self, flags: &FlinkFlags) -> Result<()> {
        unsupported([
            (self.workload.input.is_some(), "--input"),
            (self.crashes > 1, "--crashes"),
            (self.engine.checkpoint_every.0.is_none(), "--checkpoint-every off in recovery"),
            (self.cold && flags.cluster.is_some(), "--cold on an existing cluster"),
            (
                self.engine.checkpoint_mode == CheckpointMode::Aligned,
                "aligned checkpoints in recovery",
            ),
        ])
    }

    fn settings(&self, mode: Mode) -> Settings {
        let switches = [
            "execution.checkpointing.unaligned.recover-output-on-downstream.enabled",
            "execution.checkpointing.during-recovery.enabled",
        ];
        let settings = Settings::job(mode.backend, &self.engine).as_after_failover();
        switches.into_iter().fold(settings, |all, key| all.with(key, mode.during_recovery))
    }

    fn measure(&self, trial: &mut Trial<'_>) -> Result<Measurement> {
        let (keys, size) = (self.workload.keys, self.workload.record_size);
        let backlog = (self.in_flight.saturating_add(size / 2) / size).max(1);
        let fill = Workload {
            parallelism: self.from,
            primed_records: keys,
            saved_records: keys + backlog,
            padding_bytes: self.padding_bytes(keys),
            ..Workload::of(Kind::Fill, &self.workload, self.from.max(self.to))
        };
        let network = network_holding(backlog.saturating_mul(size + FRAMING_BYTES), &fill);
        let settings = Settings::job(trial.mode.backend, &self.engine);
        let settings = settings.with_interval(ON_REQUEST_ONLY).retaining();
        let filled = trial.session.fill(&fill, &settings, network, trial.deadline)?;

        let settings = self.settings(trial.mode).restoring(&filled.checkpoint);
        let restored_records = filled.restored_records;
        let restore =
            Workload { kind: Kind::Restore, parallelism: self.to, restored_records, ..fill };
        trial.session.warm_up(&restore, &settings, trial.deadline)?;
        // The job's folder, which holds the shared files too.
        if let Some(folder) = local_path(&filled.checkpoint).and_then(|it| it.parent()) {
            if self.cold { page_cache::evict(folder)? } else { page_cache::load(folder)? }
        }
        let restore = Workload { throttle: self.throttle.unwrap_or_default(), ..restore };
        let (finished, mut measurement) = trial.time(&restore, &settings)?;
        set_metrics(&finished, size, &mut measurement);
        let untimed = network.apply(Settings::default());
        measurement.params.insert("cluster_before_the_crash".into(), json!(untimed));
        Ok(measurement)
    }
}

fn set_metrics(finished: &Finished, record_size: u64, measurement: &mut Measurement) {
    let restored_bytes = finished.cells("restored").sum::<u64>() * record_size;
    measurement.set_known([
        ("in_flight_bytes", Some(restored_bytes as f64)),
        ("ready_s", finished.last("ready_at")),
        ("state_restored_s", finished.last("state_restored_at")),
        ("first_record_s", finished.last("first_record_at")),
        ("first_checkpoint_s", finished.first("first_checkpoint_at")),
        ("first_checkpoint_written_bytes", finished.first_checkpoint_bytes.map(|it| it as f64)),
        ("drained_s", finished.last("last_restored_at")),
    ]);
}

/// Flink fixes the number of buffers, so only their size can make room for a backlog.
///
/// A source has two buffers per consumer and eight more, and stops when it has taken them all or
/// has ten in one channel. One per consumer may be nearly empty.
fn network_holding(backlog_bytes: u64, fill: &Workload) -> Network {
    let tasks = fill.parallelism as u64;
    let is_even = fill.keys >= 100 * tasks * tasks;
    let full_buffers = if is_even { tasks + 5 } else { 6 };
    // The busiest source reads this many splits, each with at most this many of the keys.
    let keys = fill.splits.div_ceil(tasks) * fill.keys.div_ceil(fill.splits);
    let busiest = backlog_bytes as f64 * (keys as f64 / fill.keys as f64).min(1.0);
    let least = (busiest as u64 + fill.record_size).div_ceil(full_buffers);
    let segment_bytes = least.max(STOCK_SEGMENT_BYTES).next_power_of_two();
    // An input gate reserves as many, though local channels leave them empty.
    Network { segment_bytes, bytes: segment_bytes.saturating_mul(2 * tasks * (2 * tasks + 8)) }
}
