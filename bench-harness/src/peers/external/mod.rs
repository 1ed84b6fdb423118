//! `failover` and `topic-throughput` on any engine that speaks the peer protocol
//! (docs/peer-protocol.md). All built-in engines run this way, so none has a way in that another lacks.

mod backlog;
mod committed;
mod connection;
mod faults;
mod history;
mod messages;
mod output;
mod run;

use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use resurge_cli::Result;

pub(crate) use self::messages::{FromPeer, PROTOCOL, ToPeer};
use self::run::Run;
use super::kafka::Broker;
use crate::results::Params;
use crate::scenario::{Failover, Measurement, Peer, TopicThroughput, Trial};

/// The Java sources that a peer on the JVM can build on.
pub(crate) const JAVA_SOURCES: [(&str, &str); 3] = [
    ("Job.java", include_str!("java/Job.java")),
    ("Harness.java", include_str!("java/Harness.java")),
    ("Reporter.java", include_str!("java/Reporter.java")),
];

/// How to start one engine's launcher.
pub(crate) trait Launch {
    /// `folder` is empty, and is removed after the trial.
    fn command(&self, point: &Failover, folder: &Path) -> Result<Command>;

    /// The settings that are known before it starts. Its `hello` adds the others.
    fn params(&self, point: &Failover) -> Params;

    /// As [`Peer::takes`].
    fn takes(&self, _point: &Failover) -> Result<bool> {
        Ok(true)
    }
}

/// The ways in which one engine is started, each a result of its own.
pub(crate) type Launches = Vec<Box<dyn Launch>>;

pub(crate) struct External {
    launch: Box<dyn Launch>,
    /// There is one if the job runs on topics.
    broker: Option<Rc<Broker>>,
    trials: u64,
}

impl External {
    pub(crate) fn new(launch: Box<dyn Launch>, broker: Option<Rc<Broker>>) -> Self {
        Self { launch, broker, trials: 0 }
    }

    fn start(&self, point: &Failover, trial: &Trial<'_>) -> Result<Run> {
        Run::start(self.launch.command(point, trial.scratch)?, point, trial, self.broker.as_deref())
    }
}

impl Peer<Failover> for External {
    fn version(&self) -> String {
        "unknown".into()
    }

    fn takes(&self, point: &Failover) -> Result<bool> {
        self.launch.takes(point)
    }

    fn params(&self, point: &Failover) -> Params {
        self.launch.params(point)
    }

    fn measure(&mut self, point: &Failover, trial: &Trial<'_>) -> Result<Measurement> {
        self.trials += 1;
        let moments = fastrand::Rng::with_seed(point.seed.rotate_left(20) ^ self.trials);
        faults::measure(self.start(point, trial)?, point, moments)
    }
}

impl Peer<TopicThroughput> for External {
    fn version(&self) -> String {
        "unknown".into()
    }

    fn takes(&self, point: &TopicThroughput) -> Result<bool> {
        self.launch.takes(&point.job())
    }

    fn params(&self, point: &TopicThroughput) -> Params {
        self.launch.params(&point.job())
    }

    fn measure(&mut self, point: &TopicThroughput, trial: &Trial<'_>) -> Result<Measurement> {
        backlog::measure(self.start(&point.job(), trial)?, trial)
    }
}

/// The words of a `--peer` command.
pub(crate) struct UserCommand(pub Vec<String>);

impl Launch for UserCommand {
    fn command(&self, _: &Failover, _: &Path) -> Result<Command> {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        Ok(command)
    }

    fn params(&self, _: &Failover) -> Params {
        Params::new()
    }
}
