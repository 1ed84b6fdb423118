//! Apache Flink as a peer. The job is the Java in `job/`; this side starts it, gives it its orders
//! and turns what it saw into metrics.

mod checkpoint;
mod driver;
mod install;
mod latency;
mod leak;
mod nexmark;
mod protocol;
mod recovery;
mod session;
mod settings;
mod setup;
mod throughput;
mod tools;

use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::json;

pub use install::{InstallFlags, install};
pub use tools::{Installation, Java};

use crate::cli::{EngineFlags, Failure, Result};
use crate::host::Moment;
use crate::nexmark::Query;
use crate::results::Params;
use crate::scenario::flink_flags::{Backend, FlinkFlags};
use crate::scenario::{CommonFlags, Measurement, Peer, Peers, Run, params};
use crate::workload::WorkloadFlags;
use protocol::{Finished, Workload};
use session::{Flink, Session};
use settings::{Mode, Settings};

/// A key is a Java `int`, and the heartbeat needs a few.
const MAX_KEYS: u64 = 2_000_000_000;

/// A scenario as Flink runs it.
pub trait FlinkScenario {
    /// Whether the switches for checkpoints during recovery make a difference.
    const RECOVERS: bool = false;
    /// Whether checkpoints come by the clock, and not on request.
    const HAS_INTERVAL: bool = true;

    fn demand(&self) -> Demand<'_>;

    /// Refuses what Flink's job cannot do.
    fn refuse(&self, flags: &FlinkFlags) -> Result<()>;

    /// The settings of the timed job.
    fn settings(&self, mode: Mode) -> Settings;

    fn measure(&self, trial: &mut Trial<'_>) -> Result<Measurement>;
}

/// What decides how Flink is set up for a point.
pub struct Demand<'a> {
    keys: u64,
    /// State beyond the audit's own.
    padding_bytes: u64,
    /// Whether RocksDB runs beside the heap back end without being asked for.
    is_about_state: bool,
    engine: &'a EngineFlags,
    /// Where checkpoints go, if not under `--work-dir`.
    storage: Option<&'a Path>,
    /// Code that the JVM has compiled for another query would slow this one, so it gets a new JVM.
    query: Option<Query>,
}

impl<'a> Demand<'a> {
    fn new(keys: u64, engine: &'a EngineFlags) -> Self {
        Self { keys, padding_bytes: 0, is_about_state: false, engine, storage: None, query: None }
    }
}

/// One run of one peer.
pub struct Trial<'a> {
    session: &'a mut Session,
    mode: Mode,
    deadline: Instant,
}

impl Trial<'_> {
    /// Runs the job that counts. The measurement has its audit, and no metrics yet.
    fn time(
        &mut self,
        workload: &Workload,
        settings: &Settings,
    ) -> Result<(Finished, Measurement)> {
        let began = Moment::now();
        let finished: Finished = self.session.run(workload, settings, self.deadline)?;
        let phase =
            finished.last("ended_at").map(|end| (began, began + Duration::from_secs_f64(end)));
        let measurement = Measurement { audit: finished.audit(), phase, ..Measurement::default() };
        Ok((finished, measurement))
    }
}

/// One peer per mode. They share their JVM, and with it its compiled code.
pub fn peers<S: FlinkScenario>(flags: &CommonFlags) -> Result<Peers<S>> {
    let flink = Rc::new(Flink::new(flags)?);
    let switches = flags.flink.during_recovery.iter().map(|switch| switch.is_on());
    let switches: Vec<_> = if S::RECOVERS { switches.collect() } else { vec![false] };
    let backends = flags.flink.backends.clone().unwrap_or(vec![Backend::Heap, Backend::Rocksdb]);
    let mut peers: Peers<S> = Vec::new();
    for backend in backends {
        for &during_recovery in &switches {
            let mode = Mode { backend, during_recovery };
            peers.push(Box::new(FlinkPeer { flink: Rc::clone(&flink), mode }));
        }
    }
    Ok(peers)
}

struct FlinkPeer {
    flink: Rc<Flink>,
    mode: Mode,
}

impl<S: FlinkScenario> Peer<S> for FlinkPeer {
    fn version(&self) -> String {
        self.flink.setup.launcher.installation.version.clone()
    }

    fn takes(&self, point: &S) -> Result<bool> {
        let (flags, demand) = (&self.flink.setup.flags, point.demand());
        unsupported([
            (demand.keys > MAX_KEYS, "over 2G keys"),
            (
                demand.engine.checkpoint_every.0.is_some_and(|it| it.as_millis() < 10),
                "checkpoints under 10ms apart",
            ),
        ])?;
        point.refuse(flags)?;
        Ok(self.mode.backend == Backend::Heap || flags.backends.is_some() || demand.is_about_state)
    }

    fn params(&self, point: &S) -> Params {
        let demand = point.demand();
        let mut all = params(json!({
            "state_backend": self.mode.backend,
            "during_recovery": S::RECOVERS.then_some(self.mode.during_recovery),
            "checkpoint_every_s": demand.engine.checkpoint_every.as_setting(),
            "checkpoint_mode": demand.engine.checkpoint_mode,
            "job": self.flink.setup.with_users(point.settings(self.mode)),
        }));
        all.retain(|name, _| S::HAS_INTERVAL || name != "checkpoint_every_s");
        all.extend(self.flink.setup.params(&demand));
        all
    }

    fn measure(&mut self, point: &S, run: &Run<'_>) -> Result<Measurement> {
        self.flink.in_session(&point.demand(), run.deadline, |session| {
            let trial = &mut Trial { session, mode: self.mode, deadline: run.deadline };
            let mut measurement = point.measure(trial)?;
            measurement.params.extend(trial.session.params());
            Ok(measurement)
        })
    }
}

/// Refuses the first case that applies.
fn unsupported<const N: usize>(cases: [(bool, &str); N]) -> Result<()> {
    cases.into_iter().find(|(applies, _)| *applies).map_or(Ok(()), |(_, what)| {
        Err(Failure::usage(format!("the Flink peer does not run with {what}"))
            .with_hint("leaving that out, or --engine resurge"))
    })
}

/// The tapes are files on this machine.
fn replay_on_cluster(workload: &WorkloadFlags, flags: &FlinkFlags) -> (bool, &'static str) {
    (workload.input.is_some() && flags.cluster.is_some(), "--input on an existing cluster")
}
