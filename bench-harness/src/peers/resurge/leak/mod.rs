//! `leak` on Resurge.

mod source;
mod watch;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use resurge::{Dataflow, Throttle};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::consumer::{Findings, Lean, audit, plain_judge};
use super::running::Running;
use super::valve::Valve;
use super::{Assignment, Resurge, VERSION, interval, settings};
use crate::cli::{Failure, Result};
use crate::exporter;
use crate::results::{Growth, Params};
use crate::scenario::{Cycle, Leak, Measurement, Peer, Run};
use source::Churn;
use watch::Watch;

const LOOK_EVERY: Duration = Duration::from_micros(200);

impl Peer<Leak> for Resurge {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Leak) -> Params {
        let own = json!({"plant": point.plant, "checkpoint_every_s": interval(&point.engine)});
        settings(&point.engine, own)
    }

    fn measure(&mut self, point: &Leak, run: &Run<'_>) -> Result<Measurement> {
        let job = Soak { point: point.clone(), state: run.scratch.join("state") };
        Assignment::Leak(job).run_in_child("the job", run.deadline)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Soak {
    point: Leak,
    state: PathBuf,
}

/// One start of the job, with its valve shut.
struct Life {
    running: Running,
    valve: Arc<Valve>,
    throttle: Throttle,
    findings: Findings,
}

impl Soak {
    pub fn carry_out(mut self) -> Result<Measurement> {
        let address = *self.point.engine.metrics.get_or_insert((Ipv4Addr::LOCALHOST, 0).into());
        let mut watch = Watch::new(exporter::listen(address)?, self.state.clone());
        let (unit, count) = self.point.work();
        let (life, splits, took) = match self.point.cycle {
            Cycle::Splits | Cycle::Checkpoints => self.in_one_life(&mut watch)?,
            Cycle::Restarts => self.in_many_lives(&mut watch)?,
        };
        let mut measurement = life.running.measurement();
        life.valve.end_at(splits);
        life.running.finish()?;
        measurement.audit = life.findings.against(splits * Leak::RECORDS_PER_SPLIT).0;
        measurement.set(&format!("{unit}s_per_s"), count as f64 / took.as_secs_f64());
        let mut growth = watch.growth(unit);
        measurement.metrics.extend(growth.judge());
        measurement.objection = objection(&growth, self.point.plant);
        measurement.growth = Some(growth);
        Ok(measurement)
    }

    /// Gives the job still running, the splits that it has been allowed, and the time spent at work.
    fn in_one_life(&self, watch: &mut Watch) -> Result<(Life, u64, Duration)> {
        let mut life = self.start(self.point.engine.tasks())?;
        let (mut done, mut took) = (0, Duration::ZERO);
        for step in Leak::steps(self.point.work().1) {
            let began = Instant::now();
            // A split ends about each checkpoint, so that each has something to save.
            while self.point.cycle == Cycle::Checkpoints && done < step {
                done += 1;
                life.valve.open_to(done);
                life.running.job.checkpoint()?;
                life.running.forget_events()?;
                watch.scrape_if_due()?;
            }
            done = step;
            life.valve.open_to(done);
            while life.running.job.stats().processed_records < done * Leak::RECORDS_PER_SPLIT {
                life.running.rest(LOOK_EVERY)?;
                watch.scrape_if_due()?;
            }
            took += began.elapsed();
            life.running.forget_events()?;
            watch.read(done, || Ok(life.running.job.checkpoint().map(drop)?))?;
        }
        Ok((life, done, took))
    }

    /// Each life restores a backlog at another parallelism, saves a new one, and is cancelled.
    /// Readings are taken between lives, from the first on.
    fn in_many_lives(&self, watch: &mut Watch) -> Result<(Life, u64, Duration)> {
        let (mut lives, mut took) = (0, Duration::ZERO);
        for step in Leak::steps(self.point.restarts) {
            let began = Instant::now();
            while lives <= step {
                let mut life = self.start(self.point.engine.tasks() + lives as usize % 2)?;
                lives += 1;
                life.running.wait_for(|timeline| timeline.recovered)?;
                life.throttle.set(Some(0));
                life.valve.open_to(lives * Leak::LANES);
                life.running.wait_until(|job| job.stats().source_records > 0)?;
                life.running.job.checkpoint()?;
                watch.scrape_if_due()?;
            }
            took += began.elapsed();
            watch.read(step, || Ok(()))?;
        }
        Ok((self.start(self.point.engine.tasks())?, lives * Leak::LANES, took))
    }

    fn start(&self, tasks: usize) -> Result<Life> {
        let Leak { seed, plant, ref engine, .. } = self.point;
        let (valve, throttle) = (Valve::new(), Throttle::unlimited());
        let (flow, findings) =
            audited(Churn { valve: valve.clone(), seed, plant }, throttle.clone());
        let config = engine.config().parallelism(tasks).state_dir(&self.state);
        Ok(Life { running: Running::start(flow, config, engine)?, valve, throttle, findings })
    }
}

fn objection(growth: &Growth, is_planted: bool) -> Option<Failure> {
    if is_planted {
        let is_found = growth.leaks.iter().any(|leak| leak.contains("heap bytes"));
        (!is_found).then(|| Failure::new("the planted leak was missed"))
    } else {
        (!growth.leaks.is_empty()).then(|| Failure::new(format!("the job {}", growth.verdict())))
    }
}

fn audited(churn: Churn, throttle: Throttle) -> (Dataflow, Findings) {
    let (flow, judge) = (Dataflow::new("leak"), plain_judge(churn.seed));
    let findings = audit(flow.source("splits", churn), throttle, Lean, judge);
    (flow, findings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_fails_on_any_leak_and_the_control_unless_the_heap_grows() {
        let fails = |leaks: &[&str]| {
            let leaks = leaks.iter().map(|&leak| leak.into()).collect();
            let growth = Growth { leaks, ..Growth::default() };
            [false, true].map(|planted| objection(&growth, planted).is_some())
        };
        assert_eq!(fails(&[]), [false, true]);
        assert_eq!(fails(&["1 threads left"]), [true, true]);
        assert_eq!(fails(&["117 heap bytes per split"]), [true, false]);
    }
}
