//! `checkpoint` on Resurge: one child takes the checkpoints and is killed, and another restores.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use resurge::{CheckpointInfo, Throttle};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::consumer::{Findings, Judge, Lean, audited_flow};
use super::running::Running;
use super::source::Lane;
use super::valve::Valve;
use super::{Assignment, Resurge, VERSION, check_memory, settings};
use crate::cli::Result;
use crate::host::{self, Moment, page_cache};
use crate::results::{Params, Spread};
use crate::scenario::{Checkpoint, Measurement, Peer, Run};
use crate::workload::{Workload, is_intact};

impl Peer<Checkpoint> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Checkpoint) -> Params {
        settings(&point.engine, json!({"send_handles": point.send_handles}))
    }

    fn measure(&mut self, point: &Checkpoint, run: &Run<'_>) -> Result<Measurement> {
        check_memory(point.keys, 0, "fewer --keys")?;
        let plan = Plan { point: point.clone(), folder: run.scratch.into() };
        let series = Assignment::Checkpoints(Series(plan.clone()));
        let mut measurement = series.run_in_child("the job", run.deadline)?;
        page_cache::load(run.scratch)?;
        let reload = Assignment::Reload(Reload { plan, spawned: Moment::now() });
        let restored = reload.run_in_child("the restoring job", run.deadline)?;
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
struct Rig {
    running: Running,
    changes: Arc<Valve>,
    heartbeat: Arc<Valve>,
    throttle: Throttle,
    longest_gap_ns: Arc<AtomicU64>,
    findings: Findings,
}

impl Plan {
    fn start(&self) -> Result<Rig> {
        let (point, tasks) = (&self.point, self.point.engine.tasks());
        let workload =
            |keys| Workload::generated(keys, Checkpoint::RECORD_BYTES, tasks, point.seed);
        let (changes, heartbeat, throttle) = (Valve::new(), Valve::new(), Throttle::unlimited());
        let lanes = vec![
            Lane::new(&workload(point.keys), &changes),
            Lane::new(&workload(point.heartbeat_keys()).with_keys_from(point.keys), &heartbeat),
        ];
        let longest_gap_ns = Arc::default();
        let judge = gap_judge(point.seed, Arc::clone(&longest_gap_ns));
        let (flow, findings) =
            audited_flow::<{ Checkpoint::RECORD_BYTES }>(lanes, throttle.clone(), Lean, judge);
        let config = point
            .engine
            .config()
            .state_dir(&self.folder)
            .checkpoint_every(None)
            .send_handles(point.send_handles);
        let running = Running::start(flow, config, &point.engine)?;
        Ok(Rig { running, changes, heartbeat, throttle, longest_gap_ns, findings })
    }

    /// The records that come before the checkpoint of this number, from 0, heartbeats aside.
    fn records_before(&self, checkpoint: u64) -> u64 {
        self.point.keys + checkpoint * self.point.changed_keys()
    }
}

fn gap_judge(seed: u64, longest_ns: Arc<AtomicU64>) -> impl Judge {
    let (mut previous, mut longest) = (None, Duration::ZERO);
    move |record: &[u8]| {
        let now = Moment::now();
        let gap = now.since(previous.replace(now).unwrap_or(now));
        if gap > longest {
            longest = gap;
            longest_ns.fetch_max(gap.as_nanos() as u64, Ordering::Relaxed);
        }
        is_intact(record, seed)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Series(Plan);

struct Taken {
    duration: Duration,
    ack_bytes: u64,
    info: CheckpointInfo,
}

impl Series {
    pub fn carry_out(self) -> Result<Measurement> {
        let (point, rig) = (&self.0.point, self.0.start()?);
        rig.heartbeat.pace(Some(point.heartbeat_rate));
        rig.heartbeat.open_to(u64::MAX);
        rig.feed(point.keys)?;
        rig.catch_up()?;
        if point.throttle.is_some() {
            rig.throttle.set(point.throttle);
            rig.heartbeat.pace(None);
        }
        let (mut series, mut store_bytes) = (Vec::new(), 0);
        for number in 0..point.checkpoints {
            rig.feed(self.0.records_before(number))?;
            if point.throttle.is_none() {
                rig.catch_up()?;
            }
            series.push(rig.take_checkpoint()?);
            store_bytes = store_bytes.max(host::bytes_under(&self.0.folder));
        }
        let mut measurement = rig.running.measurement();
        measurement.set("pause_max_s", rig.longest_gap_ns.load(Ordering::Relaxed) as f64 / 1e9);
        measurement.set("store_bytes", store_bytes as f64);
        summarise(&series, &mut measurement);
        rig.running.leave_to_be_killed();
        Ok(measurement)
    }
}

impl Rig {
    fn feed(&self, records: u64) -> Result<()> {
        self.changes.open_to(records);
        self.running.wait_until(|_| self.changes.passed() == records)
    }

    fn take_checkpoint(&self) -> Result<Taken> {
        let job = &self.running.job;
        let (acknowledged, began) = (job.stats().ack_bytes, Instant::now());
        let info = job.checkpoint()?;
        Ok(Taken {
            duration: began.elapsed(),
            ack_bytes: job.stats().ack_bytes - acknowledged,
            info,
        })
    }

    /// Until the consumer has processed as many records as have been emitted by now.
    fn catch_up(&self) -> Result<()> {
        let emitted = self.running.job.stats().source_records;
        self.running.wait_until(|job| job.stats().processed_records >= emitted)
    }
}

/// The first checkpoint holds every key, so it is left out of the averages unless it is alone.
fn summarise(series: &[Taken], measurement: &mut Measurement) {
    let later = &series[usize::from(series.len() > 1)..];
    let mean = |of: fn(&Taken) -> f64| later.iter().map(of).sum::<f64>() / later.len() as f64;
    let durations = Spread::of(later.iter().map(|taken| taken.duration.as_secs_f64()).collect());
    measurement.set_known([("duration_s", durations.map(|spread| spread.median))]);
    measurement.set("written_bytes", mean(|taken| taken.info.written_bytes as f64));
    measurement.set("ack_bytes", mean(|taken| taken.ack_bytes as f64));
    measurement.set("full_duration_s", series[0].duration.as_secs_f64());
    // A later figure would count superseded entries too, and so flatter every ratio to it.
    measurement.set("state_bytes", series[0].info.state_bytes as f64);
}

#[derive(Serialize, Deserialize)]
pub struct Reload {
    plan: Plan,
    spawned: Moment,
}

impl Reload {
    pub fn carry_out(self) -> Result<Measurement> {
        let mut rig = self.plan.start()?;
        let restored = rig.running.wait_for(|timeline| timeline.state_restored)?;
        let mut measurement = Measurement::default();
        measurement.set("restore_s", restored.since(self.spawned).as_secs_f64());
        let message_bytes = rig.running.job.stats().restore_message_bytes;
        measurement.set("restore_message_bytes", message_bytes as f64);
        rig.changes.end_now();
        rig.heartbeat.end_now();
        rig.running.finish()?;
        let changes = self.plan.records_before(self.plan.point.checkpoints - 1);
        measurement.audit = rig.findings.against(changes + rig.heartbeat.passed()).0;
        Ok(measurement)
    }
}
