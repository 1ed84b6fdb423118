//! `recovery` on Flink.

use resurge_cli::{CheckpointMode, EngineFlags, Failure, Result};
use resurge_workload::{Audit, Workload};
use serde::de::IgnoredAny;
use serde_json::json;

use super::claimed::SpareLinks;
use super::driver::JOB_FAILED;
use super::inputs::job_folder;
use super::protocol::{JobOutcome, JobSpec, Kind};
use super::session::Network;
use super::settings::{Mode, ON_REQUEST_ONLY, Settings};
use super::{
    FlinkFlags, FlinkScenario, FlinkTrial, Requirements, has_forst, replay_on_cluster, unsupported,
};
use crate::host::page_cache;
use crate::scenario::flink_flags::Backend;
use crate::scenario::{Measurement, Recovery};

const STOCK_SEGMENT_BYTES: u64 = 32 << 10;
/// Flink puts two lengths before a byte array, and a tag.
const FRAMING_BYTES: f64 = 9.0;

impl FlinkScenario for Recovery {
    const RECOVERS: bool = true;

    fn requirements(&self) -> Requirements<'_> {
        Requirements {
            padding_bytes: self.state_size.unwrap_or_default(),
            measures_state: self.state_size.is_some(),
            storage: self.state.as_deref(),
            keeps_checkpoints: true,
            ..Requirements::new(self.workload.keys, &self.engine)
        }
    }

    fn check_supported(&self, flags: &FlinkFlags) -> Result<()> {
        unsupported([
            replay_on_cluster(&self.workload, flags),
            (self.crashes > 1, "--crashes"),
            (self.is_remote() && flags.storage.is_none(), "--state s3://… without --flink-storage"),
            (
                has_forst(flags) && flags.cluster.is_some(),
                "ForSt on an existing cluster in recovery",
            ),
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
        let interval = self.engine.checkpoint_every.0.filter(|_| !drains_first(mode));
        let interval = interval.unwrap_or(ON_REQUEST_ONLY);
        let settings = job_settings(self, mode, self.to).with_interval(interval);
        let settings = settings.like_a_failover().retaining();
        let settings =
            settings.with("pipeline.sources.pause-until-first-checkpoint", mode.pause_sources);
        switches.into_iter().fold(settings, |all, key| all.with(key, mode.during_recovery))
    }

    fn measure(&self, trial: &mut FlinkTrial<'_>) -> Result<Measurement> {
        let stream = trial.inputs.stream(&self.workload, self.from.max(self.to))?.with_first_pass();
        let backlog = self.backlog_records(stream.mean_size());
        let fill = JobSpec {
            saved_records: stream.records_per_pass() + backlog,
            padding_bytes: self.padding_bytes(stream.keys()),
            ..JobSpec::of(Kind::Fill, &stream, self.from)
        };
        let network = network_holding(backlog, &stream, self.from);
        let settings = job_settings(self, trial.mode, self.from);
        let settings = settings.with_interval(ON_REQUEST_ONLY).retaining();
        let filled = trial.session.fill(&fill, &settings, network, trial.inputs, trial.deadline)?;

        let settings = self.settings(trial.mode).restoring(&filled.checkpoint);
        let restored_records = filled.restored_records;
        let restore = JobSpec {
            kind: Kind::Restore,
            parallelism: self.to,
            restored_records,
            drains_first: drains_first(trial.mode),
            ..fill
        };
        let folder = job_folder(&filled.checkpoint);
        let spare = folder.filter(|_| settings.is_for_forst()).map(SpareLinks::of).transpose()?;
        let put_back = || spare.as_ref().map_or(Ok(()), SpareLinks::put_back);
        for _ in 0..trial.session.warm_ups_due(&restore, &settings) {
            trial.session.run::<IgnoredAny>(&restore, &settings, trial.deadline)?;
            put_back()?;
        }
        if let Some(folder) = folder {
            if self.cold { page_cache::evict(folder)? } else { page_cache::load(folder)? }
        }
        let timed = JobSpec {
            throttle: self.throttle.unwrap_or_default(),
            keeps_checkpoints: trial.session.is_local(),
            ..restore.clone()
        };
        let (outcome, mut measurement) = trial.time(&timed, &settings)?;
        if let Some(checkpoint) = &outcome.progress_checkpoint {
            let resume = JobSpec { kind: Kind::Resume, ..restore };
            let audit = audit_checkpoint(self, &resume, checkpoint, trial)?;
            note_faults(audit, &mut measurement);
        }
        put_back()?;
        set_metrics(&outcome, &mut measurement);
        if trial.session.is_local() {
            measurement
                .set_known([("first_progress_checkpoint_s", outcome.last("progress_saved_at"))]);
        }
        let untimed = network.apply(Settings::default());
        measurement.params.insert("cluster_before_the_crash".into(), json!(untimed));
        Ok(measurement)
    }
}

/// Restores the checkpoint that was timed, processes what it holds, and then removes its job's
/// checkpoints.
fn audit_checkpoint(
    point: &Recovery,
    resume: &JobSpec,
    checkpoint: &str,
    trial: &mut FlinkTrial<'_>,
) -> Result<Audit> {
    let settings = job_settings(point, trial.mode, point.to).with_interval(ON_REQUEST_ONLY);
    let audit = match trial.session.run::<JobOutcome>(
        resume,
        &settings.restoring(checkpoint),
        trial.deadline,
    ) {
        // Buffers that were saved twice can leave a stream that cannot be read at all.
        Err(failure) if failure.to_string().starts_with(JOB_FAILED) => {
            resurge_cli::notice!("warning: {failure}");
            Audit { corrupted: 1, ..Audit::default() }
        }
        outcome => outcome?.audit(),
    };
    let folder = job_folder(checkpoint).expect("a local cluster stores checkpoints in a folder");
    std::fs::remove_dir_all(folder).map_err(|cause| Failure::io("remove", folder, cause))?;
    Ok(audit)
}

/// The timed job's own records were right, so its times stand. Without them Flink would lose its
/// faster mode, and every ratio would rise.
fn note_faults(audit: Audit, measurement: &mut Measurement) {
    if !audit.is_clean() {
        resurge_cli::notice!(
            "warning: a job restored from Flink's timed checkpoint failed its audit: {audit}"
        );
    }
    let faults = audit.lost + audit.duplicated + audit.reordered + audit.corrupted;
    measurement.set("progress_checkpoint_faults", faults as f64);
}

/// Whether no checkpoint may be tried until the backlog has gone. Without checkpoints during recovery
/// some tasks would decline it, and ForSt 2.3.0 fails once an aborted checkpoint's files are deleted.
fn drains_first(mode: Mode) -> bool {
    mode.backend == Backend::Forst && !mode.during_recovery
}

/// What the jobs before and after the crash have in common. Their `tasks` share the state's memory.
fn job_settings(point: &Recovery, mode: Mode, tasks: usize) -> Settings {
    let engine = EngineFlags { parallelism: Some(tasks), ..point.engine.clone() };
    Settings::job(mode, &engine).with_compression().with_padded_state(point.state_size.is_some())
}

fn set_metrics(outcome: &JobOutcome, measurement: &mut Measurement) {
    let restored_bytes = outcome.cells("restored_bytes").sum::<u64>();
    measurement.set_known([
        ("in_flight_bytes", Some(restored_bytes as f64)),
        ("ready_s", outcome.last("ready_at")),
        ("state_restored_s", outcome.last("state_restored_at")),
        ("first_record_s", outcome.last("first_record_at")),
        ("first_checkpoint_s", outcome.first("first_checkpoint_at")),
        ("first_checkpoint_written_bytes", outcome.first_checkpoint_bytes.map(|it| it as f64)),
        ("drained_s", outcome.last("last_restored_at")),
    ]);
}

/// Flink fixes the number of buffers, so only their size can make room for a backlog.
///
/// A source has two buffers per consumer and eight more, and stops when it has taken them all or
/// has ten in one channel. One per consumer may be nearly empty.
fn network_holding(backlog: u64, stream: &Workload, tasks: usize) -> Network {
    let shares =
        |task| (task..stream.splits).step_by(tasks).map(|it| stream.share(it, backlog) + 1);
    let busiest: u64 = (0..tasks).map(|task| shares(task).sum()).max().unwrap_or_default();
    let tasks = tasks as u64;
    let is_even = stream.fixed_size().is_some() && stream.keys() >= 100 * tasks * tasks;
    let full_buffers = if is_even { tasks + 5 } else { 6 };
    let least = busiest as f64 * (stream.mean_size() + FRAMING_BYTES) / full_buffers as f64;
    let segment_bytes = (least as u64).clamp(STOCK_SEGMENT_BYTES, 1 << 50).next_power_of_two();
    // An input gate reserves as many buffers as a source, though local channels leave them empty.
    Network { segment_bytes, bytes: segment_bytes.saturating_mul(2 * tasks * (2 * tasks + 8)) }
}
