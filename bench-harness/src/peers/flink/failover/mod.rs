//! `failover` on Flink: a JobManager, real TaskManager processes, and a warm spare.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use resurge_cli::{Failure, Result};
use serde_json::json;

use super::driver::{Launcher, jvm_command};
use super::installation::SOURCES as SHARED_SOURCES;
use super::settings::{Mode, Settings};
use super::setup::Setup;
use super::unsupported;
use crate::host;
use crate::peers::external::{JAVA_SOURCES, Launch, Launches};
use crate::peers::jvm;
use crate::peers::kafka;
use crate::results::Params;
use crate::scenario::flink_flags::Backend;
use crate::scenario::{CommonFlags, Failover, params};

const SOURCES: [(&str, &str); 3] = [
    ("FailoverJob.java", include_str!("FailoverJob.java")),
    ("FailoverLauncher.java", include_str!("FailoverLauncher.java")),
    ("PacedSource.java", include_str!("PacedSource.java")),
];
const TOPIC_SOURCE: (&str, &str) = ("TopicJob.java", include_str!("TopicJob.java"));

pub(crate) fn launches(flags: &CommonFlags, is_on_topics: bool) -> Result<Launches> {
    let backends = flags.flink.backends.clone().unwrap_or(vec![Backend::Heap, Backend::Rocksdb]);
    unsupported([
        (flags.flink.cluster.is_some(), "an existing cluster in this scenario"),
        (backends.contains(&Backend::Forst), "ForSt in this scenario"),
    ])?;
    let mut setup = Setup::new(flags)?;
    let Launcher { java, installation, jar, connector } = &mut setup.launcher;
    if !installation.has_file_sink() {
        return Err(Failure::new(format!(
            "{} lacks flink-connector-files",
            installation.home.display()
        ))
        .with_hint("`resurge install-flink` once more"));
    }
    let shared = SHARED_SOURCES
        .iter()
        .filter(|(name, _)| ["Events.java", "FixedSource.java", "Split.java"].contains(name));
    let mut sources = Vec::from_iter(shared.copied().chain(JAVA_SOURCES).chain(SOURCES));
    if is_on_topics {
        sources.push(TOPIC_SOURCE);
        *connector = Some(kafka::flink_connector()?);
    }
    let flink = installation.class_path().into();
    let class_path = jvm::class_path([&flink].into_iter().chain(&*connector));
    *jar = java.jar("Flink", &sources, (&class_path, &installation.version))?;

    let default_state_memory = host::probe_engine(resurge::IoMode::Auto)?.state_memory_bytes;
    let (setup, mut launches) = (Rc::new(setup), Launches::new());
    for backend in backends {
        for &collector in &flags.flink.collectors {
            let mode = Mode {
                backend,
                during_recovery: false,
                pause_sources: false,
                collector,
                default_state_memory,
            };
            launches.push(Box::new(FlinkLauncher { setup: setup.clone(), mode }));
        }
    }
    Ok(launches)
}

struct FlinkLauncher {
    setup: Rc<Setup>,
    mode: Mode,
}

impl FlinkLauncher {
    fn settings(&self, point: &Failover) -> Settings {
        let settings = Settings::job(self.mode, &point.engine).with_quick_failover();
        if point.backlog.is_some() {
            return self.setup.with_overrides(settings.with_patient_heartbeats());
        }
        let settings = settings.with_prompt_flushes().with_padded_state(point.state_size.is_some());
        let is_heap = self.mode.backend == Backend::Heap;
        self.setup.with_overrides(if is_heap { settings.with_compression() } else { settings })
    }

    fn worker_options(&self, point: &Failover) -> String {
        self.setup
            .task_manager(self.mode, point.keys, point.state_size.unwrap_or(0))
            .options()
            .join(" ")
    }
}

/// The settings of the connector and its clients. docs/failover.md gives the reasons.
fn connector_settings(point: &Failover) -> BTreeMap<String, String> {
    let mut settings = kafka::client_settings(point);
    let own = [
        ("consumer.isolation.level", "read_committed"),
        ("consumer.commit.offsets.on.checkpoint", "false"),
        ("consumer.partition.discovery.interval.ms", "0"),
        ("consumer.register.consumer.metrics", "false"),
        ("producer.register.producer.metrics", "false"),
        // The connector's default of an hour is more than a broker allows.
        ("producer.transaction.timeout.ms", "900000"),
        // Pooled transactional ids are cheaper. But after a kill one of them can stay open until it
        // times out, and no later output is visible meanwhile (FLINK-40626).
        ("sink.naming", if point.backlog.is_some() { "POOLING" } else { "INCREMENTING" }),
    ];
    settings.extend(own.map(|(key, value)| (key.into(), value.into())));
    settings
}

impl Launch for FlinkLauncher {
    /// As in the other scenarios, RocksDB is left out unless it is asked for or the state is large.
    fn takes(&self, point: &Failover) -> Result<bool> {
        Ok(self.mode.backend == Backend::Heap
            || self.setup.flags.backends.is_some()
            || point.state_size.is_some())
    }

    fn command(&self, point: &Failover, folder: &Path) -> Result<Command> {
        let mut command = jvm_command(&self.setup.launcher, folder);
        if point.topics {
            command.args(connector_settings(point).iter().map(|(key, it)| format!("-D{key}={it}")));
        }
        let class = if point.topics { "resurge.TopicJob" } else { "resurge.FailoverLauncher" };
        command.args(["-XX:+UseSerialGC", class, &self.worker_options(point)]);
        command.args(self.settings(point).pairs().map(OsString::from));
        Ok(command)
    }

    fn params(&self, point: &Failover) -> Params {
        params(json!({
            "backend": self.mode.backend,
            "collector": self.mode.collector,
            "flink": self.settings(point),
            "kafka_connector": point.topics.then(|| json!({
                "version": kafka::flink_connector_version(),
                "settings": connector_settings(point),
            })),
            "jvm": {"version": self.setup.launcher.java.version, "options": self.worker_options(point)},
        }))
    }
}
