//! A started job, with its events timed as they happen.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use resurge::{CheckpointInfo, Config, Dataflow, Job, JobEvent};
use serde_json::json;

use crate::cli::{EngineFlags, Failure, Result};
use crate::crew::Crew;
use crate::exporter;
use crate::host::{self, Moment};
use crate::scenario::{Measurement, params};

/// An event ends a wait at once. This only bounds how late a failed job is noticed.
const EVENT_PATIENCE: Duration = Duration::from_millis(50);
const LOOK_EVERY: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Timeline {
    pub running: Option<Moment>,
    pub state_restored: Option<Moment>,
    pub recovered: Option<Moment>,
    pub checkpoints: Vec<(Moment, CheckpointInfo)>,
}

pub struct Running {
    pub job: Job,
    pub timeline: Timeline,
    events: Receiver<(Moment, JobEvent)>,
}

impl Running {
    /// Returns when all tasks run.
    pub fn start(flow: Dataflow, config: Config, flags: &EngineFlags) -> Result<Self> {
        let (sender, events) = mpsc::channel();
        let config = config.on_event(move |event| {
            // The receiver is gone only when nobody waits for the job any more.
            let _ = sender.send((Moment::now(), event.clone()));
        });
        let job = exporter::start_job(flow, config, flags.metrics)?;
        let mut running = Self { job, timeline: Timeline::default(), events };
        running.wait_for(|timeline| timeline.running)?;
        Ok(running)
    }

    /// Waits until the timeline holds what `find` looks for.
    pub fn wait_for<T>(&mut self, find: impl Fn(&Timeline) -> Option<T>) -> Result<T> {
        loop {
            if let Some(found) = find(&self.timeline) {
                return Ok(found);
            }
            match self.events.recv_timeout(EVENT_PATIENCE) {
                Ok(event) => self.timeline.note(event)?,
                Err(_) => self.rest(Duration::ZERO)?,
            }
        }
    }

    /// For a run that must not itself grow with the job's checkpoints.
    pub fn forget_events(&mut self) -> Result<()> {
        self.events.try_iter().try_for_each(|event| Timeline::default().note(event))
    }

    /// Waits for something that no event announces.
    pub fn wait_until(&self, is_done: impl Fn(&Job) -> bool) -> Result<()> {
        while !is_done(&self.job) {
            self.rest(LOOK_EVERY)?;
        }
        Ok(())
    }

    /// Waits until the processes' counts add up to `target`.
    pub fn wait_for_total(
        &self,
        crew: &Crew,
        target: u64,
        count: impl Fn(&Job) -> u64,
    ) -> Result<()> {
        while crew.sum(count(&self.job))? < target {
            self.rest(LOOK_EVERY)?;
        }
        Ok(())
    }

    /// Lets time pass, in which the job must not end.
    pub fn rest(&self, time: Duration) -> Result<()> {
        let Some(outcome) = self.job.wait_timeout(time) else { return Ok(()) };
        outcome?;
        Err(Failure::new("the job ended before its input did"))
    }

    /// A measurement that holds only the settings that the engine chose.
    pub fn measurement(&self) -> Measurement {
        let platform = self.job.platform();
        let params = params(json!({
            "io": host::io_name(platform),
            "cores": platform.cores,
            "memory": platform.memory_bytes,
            "memory_locked": platform.memory_locked,
            "buffers_registered": platform.buffers_registered,
            "pin": platform.pinned,
        }));
        Measurement { params, ..Measurement::default() }
    }

    pub fn finish(self) -> Result<Timeline> {
        let Self { job, mut timeline, events } = self;
        job.wait()?;
        events.try_iter().try_for_each(|event| timeline.note(event))?;
        Ok(timeline)
    }

    /// Dropping the job would end it in good order, and the parent's SIGKILL is meant to.
    pub fn leave_to_be_killed(self) {
        std::mem::forget(self);
    }
}

impl Timeline {
    /// A failed checkpoint fails the run, whose figures would be of less work than was asked for.
    fn note(&mut self, (at, event): (Moment, JobEvent)) -> Result<()> {
        match event {
            JobEvent::Running => self.running = Some(at),
            JobEvent::StateRestored => self.state_restored = Some(at),
            JobEvent::Recovered => self.recovered = Some(at),
            JobEvent::CheckpointCompleted(info) => self.checkpoints.push((at, info)),
            JobEvent::CheckpointFailed { error, .. } => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }

    pub fn checkpoints_until(&self, end: Moment) -> usize {
        self.checkpoints.iter().filter(|(at, _)| *at <= end).count()
    }
}
