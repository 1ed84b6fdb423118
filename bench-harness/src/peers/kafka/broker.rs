//! The broker that all engines of a sweep share. It starts with the first run, and listens on loopback.

use std::cell::{Cell, OnceCell};
use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::time::Instant;

use resurge_cli::{Failure, Result};
use resurge_failover::{Job, Topics};
use tempfile::TempDir;

use super::{Kafka, TopicClient};
use crate::host;
use crate::peers::child::ChildProcess;
use crate::scenario::{Failover, Trial};

const SOURCES: [(&str, &str); 4] = [
    ("Broker.java", include_str!("Broker.java")),
    ("Feeder.java", include_str!("Feeder.java")),
    ("OutputReader.java", include_str!("OutputReader.java")),
    ("TopicClient.java", include_str!("TopicClient.java")),
];
const SHARED_SETTINGS: &str = include_str!("broker.properties");
/// Of two lines with the same key, Kafka takes the later.
const OWN_SETTINGS: [&str; 9] = [
    "log.dirs=data",
    "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    // A client that is left from an earlier run must not bring back that run's topics.
    "auto.create.topics.enable=false",
    // An earlier run's files are gone before the next is timed, and no compaction takes CPU time.
    "log.segment.delete.delay.ms=100",
    "log.cleaner.backoff.ms=86400000",
    // These are waits within a commit or a recovery.
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=100",
    "add.partitions.to.txn.retry.backoff.ms=2",
    "group.coordinator.append.linger.ms=0",
    // A machine at full load can hold up the broker's heartbeat to its own controller.
    "broker.session.timeout.ms=60000",
];

pub(crate) struct Broker {
    kafka: Kafka,
    work_dir: PathBuf,
    running: OnceCell<Running>,
    runs: Cell<u64>,
}

/// The fields are dropped in this order, so the process ends before its folder is removed.
struct Running {
    _process: ChildProcess,
    _held: File,
    _folder: TempDir,
    address: SocketAddr,
}

impl Broker {
    pub(crate) fn new(work_dir: &Path) -> Result<Self> {
        let kafka = Kafka::with_classes("Kafka", &SOURCES)?;
        Ok(Self { kafka, work_dir: work_dir.into(), running: OnceCell::new(), runs: Cell::new(0) })
    }

    /// Names the topics of a further run. New names also give it new groups and transactional ids.
    pub(crate) fn new_topics(&self, point: &Failover, deadline: Instant) -> Result<Topics> {
        let running = match self.running.get() {
            Some(running) => running,
            None => {
                let started = self.start(deadline)?;
                self.running.get_or_init(|| started)
            }
        };
        self.runs.set(self.runs.get() + 1);
        let name = |role: &str| format!("run-{}-{role}", self.runs.get());
        Ok(Topics {
            bootstrap_servers: running.address.to_string(),
            input: name("input"),
            output: name("output"),
            warm_up_input: name("warm-up-input"),
            warm_up_output: name("warm-up-output"),
            backlog: point.backlog.map_or(0, |backlog| backlog.timed_records),
        })
    }

    /// Returns once the job's topics exist, and hold the records that come before the clock's start.
    pub(crate) fn open_topics(&self, job: &Job, trial: &Trial<'_>) -> Result<TopicClient> {
        TopicClient::start(self.kafka.command(trial.scratch), job, trial)
    }

    fn start(&self, deadline: Instant) -> Result<Running> {
        let folder = host::scratch_in(&self.work_dir)?;
        let held = host::leftovers::hold(folder.path())?;
        let [address, controller] = free_addresses()
            .map_err(|cause| Failure::new(format!("cannot listen on loopback: {cause}")))?;
        let settings = format!(
            "{SHARED_SETTINGS}{}\ncontroller.quorum.voters=1@{controller}\n\
             listeners=PLAINTEXT://{address},CONTROLLER://{controller}\n",
            OWN_SETTINGS.join("\n")
        );
        let path = folder.path().join("broker.properties");
        std::fs::write(&path, settings).map_err(|cause| Failure::io("write", &path, cause))?;
        let mut command = self.kafka.command(folder.path());
        command.args(["-Xms1g", "-Xmx1g", "-XX:+UseSerialGC", "resurge.Broker"]).arg(path);
        let mut process = ChildProcess::spawn("the Kafka broker", &mut command)?;
        match process.next_line(deadline)?.as_str() {
            "ready" => Ok(Running { _process: process, _held: held, _folder: folder, address }),
            cause => Err(Failure::new(format!("cannot start the Kafka broker: {cause}"))
                .with_hint("set KAFKA_LOG_LEVEL=warn to see its log")),
        }
    }
}

fn free_addresses() -> std::io::Result<[SocketAddr; 2]> {
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (listen()?, listen()?);
    Ok([first.local_addr()?, second.local_addr()?])
}
