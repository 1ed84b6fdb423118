//! A job after a crash: either the last, which is timed, or one that is killed while it recovers.

use std::thread;

use resurge::Throttle;
use resurge_audited_job::{AuditResults, BacklogTracker, Input, SourceLimit, live_seed};
use resurge_cli::{RecoveryCheckpoints, Result};
use resurge_workload::Moment;
use serde::{Deserialize, Serialize};

use super::Plan;
use crate::host::StateFolder;
use crate::peers::child::ProcessGroup;
use crate::peers::resurge::process_config;
use crate::peers::resurge::running::RunningJob;
use crate::scenario::Measurement;

/// The jobs that are killed consume about one part in this many of the backlog, all together, so
/// that the last still restores what was asked for.
const CONSUMED_ONE_IN: u64 = 50;
/// A throttle admits several milliseconds' worth of records at once, which must be less than one
/// killed job's share. So the rate is at most this many shares a second.
const MAX_SHARES_PER_S: u64 = 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct RestoreJob {
    pub plan: Plan,
    /// The tasks that own a key. No other ever has a record.
    pub busy_tasks: u64,
    pub is_last: bool,
    pub spawned: Moment,
}

impl RestoreJob {
    pub(crate) fn run(self, group: &ProcessGroup) -> Result<Measurement> {
        let Plan { point, workload, folder } = &self.plan;
        let (limit, throttle) = (SourceLimit::new(), Throttle::unlimited());
        limit.open_to(u64::MAX);
        throttle.set(if self.is_last { point.throttle } else { Some(0) });
        let backlog = BacklogTracker::new(workload.seed);
        let mut live = workload.clone();
        live.seed = live_seed(workload.seed);
        let input = Input::new(&live, &limit);
        let (flow, results) = self.plan.flow(workload.fixed_size(), input, &throttle, &backlog);
        let config = process_config(&point.engine, group).state_dir(folder).parallelism(point.to);
        let running = RunningJob::start(flow, config, &point.engine.of_rank(group.rank)?)?;
        if self.is_last {
            self.drain(running, &limit, &throttle, backlog, results, group)
        } else {
            self.recover_partly(running, &throttle, group)
        }
    }

    /// Consumes a little of the backlog and takes a checkpoint, where the settings allow that. The
    /// consumer is then released again, so that the kill finds it at work.
    fn recover_partly(
        &self,
        running: RunningJob,
        throttle: &Throttle,
        group: &ProcessGroup,
    ) -> Result<Measurement> {
        let point = &self.plan.point;
        let consumed = self.plan.backlog_records() / CONSUMED_ONE_IN;
        let records = consumed / (point.crashes - 1);
        // The rate is low enough that a machine which stalls for some seconds still leaves most of
        // the backlog.
        let rate = consumed.min(records * MAX_SHARES_PER_S);
        // A task that has no keys cannot use its share of the rate, but some task always can.
        if records >= point.to as u64 {
            throttle.set(Some(rate));
            running.wait_for_total(group, records / 2, |job| job.stats().processed_records)?;
            throttle.set(Some(0));
        }
        if point.engine.recovery_checkpoints != RecoveryCheckpoints::Wait {
            group.on_leader(|| Ok(running.job.checkpoint()?))?;
        }
        throttle.set(Some(rate.max(1)));
        let mut measurement = Measurement::default();
        note_peaks(&running, group, &mut measurement)?;
        running.leave_to_be_killed();
        Ok(measurement)
    }

    fn drain(
        &self,
        mut running: RunningJob,
        limit: &SourceLimit,
        throttle: &Throttle,
        backlog: BacklogTracker,
        results: AuditResults,
        group: &ProcessGroup,
    ) -> Result<Measurement> {
        if self.plan.point.engine.checkpoint_every.0.is_none() && group.is_leader() {
            running.job.checkpoint()?;
        }
        let (checkpointed, first) = running.wait_for(|it| it.checkpoints.first().cloned())?;
        // The folder is listed on another thread, so that the next checkpoint need not wait.
        let folder = self.plan.folder.clone();
        let listing =
            group.is_leader().then(|| thread::spawn(move || StateFolder::stored_bytes(&folder)));
        let progress_saved = self.save_progress(&mut running, checkpointed, &backlog, group)?;
        throttle.set(None);
        let mut measurement = running.measurement();
        measurement.set("first_checkpoint_written_bytes", first.written_bytes as f64);
        if let Some(listing) = listing {
            measurement.set("store_bytes", listing.join().expect("listing does not panic")? as f64);
        }

        let recovered = running.wait_for(|timeline| timeline.recovered)?;
        limit.end_now();
        let stats = running.final_stats()?;
        measurement.set("state_misses", group.sum(stats.state_misses)? as f64);
        measurement.set("read_bytes", group.sum(stats.read_bytes)? as f64);
        measurement.set("spilled_bytes", group.sum(stats.spilled_bytes)? as f64);
        note_peaks(&running, group, &mut measurement)?;
        let timeline = running.finish()?;

        let emitted = group.sum(limit.emitted())?.max(self.plan.saved_records());
        measurement.audit = group.audit(results.collect().0, emitted)?;
        let tasks = Vec::from_iter(group.gather(backlog.collect())?.into_iter().flatten());
        let restored: u64 = tasks.iter().map(|task| task.restored_bytes).sum();
        measurement.set("in_flight_bytes", restored as f64);
        let drained = tasks.iter().filter_map(|task| task.drained(recovered)).max();
        let clock = |at: Option<Moment>| Some(at?.since(self.spawned).as_secs_f64());
        measurement.set_known([
            ("ready_s", clock(timeline.running)),
            ("state_restored_s", clock(timeline.state_restored)),
            ("first_record_s", clock(tasks.iter().filter_map(|task| task.first_record).max())),
            ("first_checkpoint_s", clock(Some(checkpointed))),
            ("first_progress_checkpoint_s", clock(Some(progress_saved))),
            ("drained_s", clock(drained)),
        ]);
        measurement.phase = Some((self.spawned, progress_saved.max(recovered)));
        Ok(measurement)
    }

    /// Takes checkpoints back to back, until one was requested after every busy task's first record.
    /// Returns when that one was complete, as the leader saw it.
    fn save_progress(
        &self,
        running: &mut RunningJob,
        first_completed: Moment,
        backlog: &BacklogTracker,
        group: &ProcessGroup,
    ) -> Result<Moment> {
        // The first checkpoint begins only after all tasks run.
        let (mut requested, mut completed) = (running.wait_for(|it| it.running)?, first_completed);
        loop {
            let begun = backlog.tasks_begun_before(group.gather(requested)?[0]);
            if group.sum(begun as u64)? >= self.busy_tasks {
                return Ok(completed);
            }
            if group.is_leader() {
                requested = Moment::now();
                completed = running.checkpoint()?;
            }
        }
    }
}

fn note_peaks(
    running: &RunningJob,
    group: &ProcessGroup,
    measurement: &mut Measurement,
) -> Result<()> {
    let segments = group.max(running.job.stats().source_segments_peak)?;
    measurement.set("source_segments_peak", segments as f64);
    measurement.set_known([("peak_rss_bytes", group.peak_rss_bytes()?)]);
    Ok(())
}
