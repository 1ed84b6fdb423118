//! `checkpoint` on Resurge: one child takes the checkpoints and is killed, and another restores.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use resurge::{CheckpointInfo, Throttle};
use resurge_audited_job::{AuditResults, Input, SourceLimit, checkpoint_flow};
use resurge_cli::Result;
use resurge_workload::{Moment, Workload};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::running::RunningJob;
use super::{Resurge, ResurgeJob, VERSION, check_memory, resident_state_bytes, settings};
use crate::host::{self, page_cache};
use crate::results::{Params, Spread};
use crate::scenario::{Checkpoint, Measurement, Peer, Trial};

impl Peer<Checkpoint> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Checkpoint) -> Params {
        settings(&point.engine, json!({"send_handles": point.send_handles}))
    }

    fn measure(&mut self, point: &Checkpoint, trial: &Trial<'_>) -> Result<Measurement> {
        let state_bytes = resident_state_bytes(&point.engine, point.keys, None);
        check_memory(state_bytes, "fewer --keys, or a --state-memory that fits")?;
        let plan = Plan { point: point.clone(), folder: trial.scratch.into() };
        let series = ResurgeJob::Checkpoints(SeriesJob(plan.clone()));
        let mut measurement = series.run_in_child("the job", trial.deadline)?;
        page_cache::load(trial.scratch)?;
        let reload = ResurgeJob::Reload(ReloadJob { plan, spawned: Moment::now() });
        let restored = reload.run_in_child("the restoring job", trial.deadline)?;
        measurement.metrics.extend(restored.metrics);
        Ok(Measurement { audit: restored.audit, ..measurement })
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Plan {
    point: Checkpoint,
    folder: PathBuf,
}

/// The running job and its controls.
struct StartedJob {
    running: RunningJob,
    changes: Arc<SourceLimit>,
    heartbeat: Arc<SourceLimit>,
    throttle: Throttle,
    longest_gap_ns: Arc<AtomicU64>,
    results: AuditResults,
}

impl Plan {
    fn start(&self) -> Result<StartedJob> {
        let (point, tasks) = (&self.point, self.point.engine.tasks());
        let beats = Workload::generated(
            point.heartbeat_keys(),
            Checkpoint::RECORD_BYTES,
            tasks,
            point.seed,
        );
        let (changes, heartbeat, throttle) =
            (SourceLimit::new(), SourceLimit::new(), Throttle::unlimited());
        let inputs = vec![
            Input::new(&point.changes(), &changes),
            Input::new(&beats.with_keys_from(point.keys), &heartbeat),
        ];
        let longest_gap_ns = Arc::default();
        let (flow, results) = checkpoint_flow(inputs, point.seed, &throttle, &longest_gap_ns);
        let config = point
            .engine
            .config()
            .state_dir(&self.folder)
            .checkpoint_every(None)
            .send_handles(point.send_handles);
        let running = RunningJob::start(flow, config, &point.engine)?;
        Ok(StartedJob { running, changes, heartbeat, throttle, longest_gap_ns, results })
    }

    /// The records, without heartbeats, that come before the checkpoint of this number, counted
    /// from 0.
    fn records_before(&self, checkpoint: u64) -> u64 {
        self.point.keys + checkpoint * self.point.changed_keys()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeriesJob(Plan);

struct CheckpointCost {
    duration: Duration,
    ack_bytes: u64,
    info: CheckpointInfo,
}

impl SeriesJob {
    pub(crate) fn run(self) -> Result<Measurement> {
        let (point, started) = (&self.0.point, self.0.start()?);
        started.heartbeat.pace(Some(point.heartbeat_rate));
        started.heartbeat.open_to(u64::MAX);
        started.feed(point.keys)?;
        started.catch_up()?;
        if point.throttle.is_some() {
            started.throttle.set(point.throttle);
            started.heartbeat.pace(None);
        }
        let (mut series, mut store_bytes) = (Vec::new(), 0);
        for number in 0..point.checkpoints {
            started.feed(self.0.records_before(number))?;
            if point.throttle.is_none() {
                started.catch_up()?;
            }
            series.push(started.take_checkpoint()?);
            store_bytes = store_bytes.max(host::bytes_under(&self.0.folder));
        }
        let mut measurement = started.running.measurement();
        measurement.set("pause_max_s", started.longest_gap_ns.load(Ordering::Relaxed) as f64 / 1e9);
        measurement.set("store_bytes", store_bytes as f64);
        summarise(&series, &mut measurement);
        started.running.leave_to_be_killed();
        Ok(measurement)
    }
}

impl StartedJob {
    fn feed(&self, records: u64) -> Result<()> {
        self.changes.open_to(records);
        self.running.wait_until(|_| self.changes.emitted() == records)
    }

    fn take_checkpoint(&self) -> Result<CheckpointCost> {
        let job = &self.running.job;
        let (acknowledged, began) = (job.stats().ack_bytes, Instant::now());
        let info = job.checkpoint()?;
        Ok(CheckpointCost {
            duration: began.elapsed(),
            ack_bytes: job.stats().ack_bytes - acknowledged,
            info,
        })
    }

    /// Waits until the consumer has processed as many records as have been emitted by now.
    fn catch_up(&self) -> Result<()> {
        let emitted = self.running.job.stats().source_records;
        self.running.wait_until(|job| job.stats().processed_records >= emitted)
    }
}

/// The first checkpoint holds every key, so it is left out of the averages unless it is alone.
fn summarise(series: &[CheckpointCost], measurement: &mut Measurement) {
    let later = &series[usize::from(series.len() > 1)..];
    let mean =
        |of: fn(&CheckpointCost) -> f64| later.iter().map(of).sum::<f64>() / later.len() as f64;
    let durations = Spread::of(later.iter().map(|cost| cost.duration.as_secs_f64()).collect());
    measurement.set_known([("duration_s", durations.map(|spread| spread.median))]);
    measurement.set("written_bytes", mean(|cost| cost.info.written_bytes as f64));
    measurement.set("ack_bytes", mean(|cost| cost.ack_bytes as f64));
    measurement.set("full_duration_s", series[0].duration.as_secs_f64());
    // A later checkpoint's size includes superseded entries, and would make ratios to it look
    // better.
    measurement.set("state_bytes", series[0].info.state_bytes as f64);
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ReloadJob {
    plan: Plan,
    spawned: Moment,
}

impl ReloadJob {
    pub(crate) fn run(self) -> Result<Measurement> {
        let started = self.plan.start()?;
        // A job whose state fits in memory loads all of it before it ends.
        started.changes.end_now();
        started.heartbeat.end_now();
        let mut measurement = Measurement::default();
        let message_bytes = started.running.final_stats()?.restore_message_bytes;
        measurement.set("restore_message_bytes", message_bytes as f64);
        let restored = started.running.finish()?.state_restored;
        measurement
            .set_known([("restore_s", restored.map(|at| at.since(self.spawned).as_secs_f64()))]);
        let changes = self.plan.records_before(self.plan.point.checkpoints - 1);
        measurement.audit = started.results.against(changes + started.heartbeat.emitted()).0;
        Ok(measurement)
    }
}
