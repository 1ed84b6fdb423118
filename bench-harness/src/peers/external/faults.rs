//! One run of `failover`: starts the clock, hits the job, and times its recovery.

use std::time::Duration;

use resurge_cli::{Failure, Result, notice};
use resurge_failover::{Fault, now_us};
use rustix::process::Signal;

use super::history::{NORMAL_LAG_MIN, Recovery};
use super::messages::ToPeer;
use super::run::{PATIENCE, Run};
use crate::results::Spread;
use crate::scenario::{Failover, Measurement};

/// After its warm-up, a job gets up to this many seconds more for its lag to become normal.
const SETTLING_MAX: f64 = 15.0;
/// On topics every engine warms up for this long at least, since the harness's clients are JVMs.
const TOPIC_WARM_UP_MIN: f64 = 4.0;

pub(super) fn measure(
    mut run: Run,
    point: &Failover,
    mut moments: fastrand::Rng,
) -> Result<Measurement> {
    let mut measurement = Measurement::default();
    let warm_up = run.greet(&mut measurement)?;
    let warm_up = if point.topics { warm_up.max(TOPIC_WARM_UP_MIN) } else { warm_up };
    run.warm_up(warm_up.max(point.interval().as_secs_f64()))?;

    let (began, cpu_before, duration) = (run.now(), run.peer.cpu(), point.duration.as_secs_f64());
    let (slot, interval) = (duration / point.faults as f64, point.interval().as_secs_f64());
    let (mut recoveries, mut lag_before, mut due_at_fault) = (Vec::new(), None, 0);
    for fault in 0..point.faults {
        run.prepare()?;
        // The random part spans a whole interval, so a fault is at any point between checkpoints.
        let time = (began + slot * (fault as f64 + 0.25)).max(run.now()) + moments.f64() * interval;
        run.wait_for(time)?;
        let lag_before = *lag_before.get_or_insert_with(|| run.history.lag_quantile(began, 0.99));
        if fault == 0 && run.restarts > 0 {
            notice!("warning: the job restarted before its first fault, which may skew its times");
        }
        due_at_fault = run.due();
        let (time, recovery) = run.hit(lag_before)?;
        measurement.fault_times.push(time - began);
        recoveries.push(recovery);
    }
    run.wait_for(began + duration)?;

    let (ended, first_fault) = (run.now(), began + measurement.fault_times[0]);
    measurement.timeline = run.history.timeline(began);
    measurement.set("cpu_s", (run.peer.cpu() - cpu_before).as_secs_f64());
    measurement.set("latency_max_s", run.history.lag_quantile(first_fault, 1.0));
    let median = |of: fn(&Recovery) -> Option<f64>| {
        Some(Spread::of(recoveries.iter().filter_map(of).collect())?.median)
    };
    measurement.set_known([
        ("p99_before_s", lag_before),
        ("detected_s", median(|it| it.detected)),
        ("downtime_s", median(|it| Some(it.downtime))),
        ("downtime_after_detection_s", median(|it| Some(it.downtime - it.detected?))),
        ("caught_up_s", median(|it| Some(it.caught_up))),
        ("caught_up_after_detection_s", median(|it| Some(it.caught_up - it.detected?))),
        ("replayed_records", median(|it| Some(it.replayed_records? as f64))),
    ]);
    let records = run.due().max(run.job.covering(due_at_fault));
    // Reading the output keeps the harness from watching for more, so the last gap is timed first.
    let has_gap_ended = |run: &mut Run| Ok((run.commit_times.last() > Some(&ended)).then_some(()));
    run.wait("commit its output", PATIENCE, has_gap_ended)?;
    let gaps = run.commit_times.windows(2).filter(|pair| pair[1] > began && pair[0] < ended);
    measurement.set_known([("output_gap_s", gaps.map(|pair| pair[1] - pair[0]).reduce(f64::max))]);
    measurement
        .params
        .insert("reported_tasks".into(), run.history.pids().map(|it| it.len()).into());
    run.wait_for(run.job.due_at(records))?;
    measurement.audit = run.finish(records)?;
    Ok(measurement)
}

impl Run {
    fn prepare(&mut self) -> Result<()> {
        if !self.is_prepared {
            self.peer.send(&ToPeer::Prepare)?;
        }
        self.wait("answer `prepare`", PATIENCE, |run| Ok(run.is_prepared.then_some(())))
    }

    /// Loads the state and starts the clock. Returns once the job runs and commits.
    fn warm_up(&mut self, seconds: f64) -> Result<()> {
        self.prepare()?;
        self.await_output(self.job.preload)?;
        let (path, start_us) = (&self.job.clock_file, now_us());
        let draft = path.with_extension("draft");
        let written = std::fs::write(&draft, start_us.to_string())
            .and_then(|()| std::fs::rename(&draft, path));
        written.map_err(|cause| Failure::io("write", path, cause))?;
        (self.start_us, self.commit_times) = (Some(start_us), Vec::new());
        self.wait("report progress from every task", PATIENCE, |run| {
            Ok(run.history.pids().map(drop))
        })?;
        self.wait_for(seconds)?;
        let span = seconds.min(1.0);
        self.wait("settle", PATIENCE, |run| {
            let is_calm = run.history.lag_quantile(run.now() - span, 1.0) <= NORMAL_LAG_MIN;
            Ok((is_calm || run.now() >= seconds + SETTLING_MAX).then_some(()))
        })?;
        self.wait("commit any output", PATIENCE, |run| Ok(run.commit_times.first().map(drop)))
    }

    /// Gives the time of the fault, once the job has caught up.
    fn hit(&mut self, lag_before: f64) -> Result<(f64, Recovery)> {
        let mut victims = self.wait("report progress from every task", PATIENCE, |run| {
            // During a restart, the last reports are from processes that have ended.
            let is_current = |&pid: &u32| run.restarts == 0 || run.peer.worker(pid).is_some();
            Ok(run.history.pids().filter(|pids| pids.iter().all(is_current)))
        })?;
        if self.job.fault != Fault::Kill {
            victims.drain(..victims.len() - 1);
        }
        victims.sort_unstable();
        victims.dedup();
        self.peer.cpu();
        let signal = if self.job.fault == Fault::Pause { Signal::STOP } else { Signal::KILL };
        let time = self.now();
        self.peer.signal(victims[0], signal)?;
        // The launcher may already have ended the others.
        victims[1..].iter().for_each(|&pid| drop(self.peer.signal(pid, signal)));
        self.history.fault(time, victims.clone());
        self.is_prepared = false;
        self.wait("process records again", PATIENCE, |run| Ok(run.history.back_at()))?;
        let recovery =
            self.wait("catch up", PATIENCE, |run| Ok(run.history.poll_recovery(lag_before)));
        let recovery = recovery.map_err(|failure| failure.with_hint("a lower --rate"))?;
        if self.job.fault == Fault::Pause {
            // If it is still there, it now has its chance to commit something stale.
            drop(self.peer.signal(victims[0], Signal::CONT));
        }
        Ok((time, recovery))
    }

    fn wait_for(&mut self, time: f64) -> Result<()> {
        self.wait("finish its run", Duration::MAX, |run| Ok((run.now() >= time).then_some(())))
    }
}
