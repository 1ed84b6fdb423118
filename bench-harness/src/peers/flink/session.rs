//! A warm JVM that lasts from trial to trial, and that leaves nothing behind.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result};
use resurge_workload::RecordSpec;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::driver::Driver;
use super::inputs::{Inputs, uri_of};
use super::installation::Installation;
use super::protocol::{DriverConfig, Filled, JobRequest, JobSpec, Overview};
use super::settings::Settings;
use super::setup::{Jvm, Setup, WARM_UP_JOBS};
use crate::host;
use crate::results::Params;
use crate::scenario::params;

const LOCAL_CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const REMOTE_CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Session {
    /// `None` if the jobs run on an existing cluster, and this JVM only submits them.
    pub jvm: Option<Jvm>,
    setup: Rc<Setup>,
    driver: Driver,
    driver_config: DriverConfig,
    /// The overview of that existing cluster.
    remote: Option<Overview>,
    jobs: u64,
    warm: Vec<(JobSpec, Settings)>,
    scratch: PathBuf,
}

impl Session {
    pub(super) fn open(
        setup: &Rc<Setup>,
        jvm: Option<Jvm>,
        inputs: &Inputs,
        deadline: Instant,
    ) -> Result<Self> {
        let (cluster, launcher) = (setup.flags.cluster.as_ref(), &setup.launcher);
        let (settings, options) = match (&jvm, cluster) {
            (Some(jvm), _) => {
                let hint = "a smaller state, or --flink-heap";
                host::check_memory("Flink's heap", jvm.heap_bytes, hint)?;
                (jvm.cluster.clone(), jvm.options())
            }
            (None, cluster) => {
                let cluster = cluster.expect("jobs without a JVM here have a cluster");
                (setup.with_overrides(Settings::client_of(cluster)), Vec::new())
            }
        };
        let job_prefix = format!("resurge-{:016x}", RandomState::new().hash_one(()));
        let driver_config = DriverConfig {
            settings,
            jar: cluster.map(|_| uri_of(&launcher.jar)).transpose()?,
            storage: format!("{}/{job_prefix}", inputs.storage),
            job_prefix,
            sample: sample(),
        };
        let mut driver = Driver::start(launcher, &options, &driver_config, inputs.folder())?;
        let overview = driver.reply(deadline);
        let remote = match cluster {
            Some(cluster) => Some(check_cluster(&cluster.url, overview, &launcher.installation)?),
            None => overview.map(|_| None)?,
        };
        Ok(Self {
            jvm,
            setup: Rc::clone(setup),
            driver,
            driver_config,
            remote,
            jobs: 0,
            warm: Vec::new(),
            scratch: inputs.folder().into(),
        })
    }

    pub(super) fn is_local(&self) -> bool {
        self.remote.is_none()
    }

    /// The settings that are known only once the cluster has answered.
    pub(super) fn params(&self) -> Params {
        params(json!({"task_managers": self.remote.as_ref().map(|it| it.task_managers)}))
    }

    /// Runs a job to its end.
    pub(super) fn run<T: DeserializeOwned>(
        &mut self,
        spec: &JobSpec,
        settings: &Settings,
        deadline: Instant,
    ) -> Result<T> {
        if let Some(free) = self.remote.as_ref().map(|it| it.free_slots)
            && free < spec.parallelism
        {
            let needed = spec.parallelism;
            return Err(Failure::new(format!(
                "the job needs {needed} slots; the cluster has {free} free"
            ))
            .with_hint("a lower parallelism, or more TaskManagers"));
        }
        let spec = JobSpec { distributed: !self.is_local(), ..spec.clone() };
        let request = self.request(spec, settings, self.driver_config.storage.clone());
        self.driver.send(&request)?;
        self.driver.reply(deadline)
    }

    /// Runs an untimed job a few times, unless this JVM has seen it before.
    pub(super) fn warm_up(
        &mut self,
        spec: &JobSpec,
        settings: &Settings,
        deadline: Instant,
    ) -> Result<()> {
        for _ in 0..self.warm_ups_due(spec, settings) {
            self.run::<IgnoredAny>(spec, settings, deadline)?;
        }
        Ok(())
    }

    /// How many warm-up jobs are due, for a caller that runs them itself.
    pub(super) fn warm_ups_due(&mut self, spec: &JobSpec, settings: &Settings) -> usize {
        let job = (spec.clone(), settings.clone());
        if self.warm.contains(&job) {
            return 0;
        }
        self.warm.push(job);
        WARM_UP_JOBS
    }

    /// The checkpoint of a job that ran in a JVM of its own until it was killed. Every trial
    /// restores the same one, in whichever mode.
    pub(super) fn fill(
        &mut self,
        spec: &JobSpec,
        settings: &Settings,
        network: Network,
        inputs: &mut Inputs,
        deadline: Instant,
    ) -> Result<Filled> {
        let known = inputs.fills.iter().find(|it| (&it.0, &it.1) == (spec, settings));
        if let Some((.., filled)) = known {
            return Ok(filled.clone());
        }
        host::check_memory("Flink's backlog", network.bytes, "a smaller --in-flight")?;
        // Flink may complete another checkpoint before the kill, which must not replace ours.
        let cluster = self.setup.with_overrides(Settings::local_cluster()).keeping_all();
        // A session deletes its own folder. A local checkpoint must outlast that, for the others.
        let suffix = if self.is_local() { "-filled" } else { "" };
        let storage = format!("{}{suffix}", self.driver_config.storage);
        let driver_config = DriverConfig {
            settings: network.apply(cluster),
            jar: None,
            storage: storage.clone(),
            ..self.driver_config.clone()
        };
        // A checkpoint copies a half-read buffer onto the heap.
        let heap = self.setup.fill_heap_bytes(spec) + network.bytes;
        let options =
            [format!("-Xmx{}m", heap >> 20), format!("-XX:MaxDirectMemorySize={}m", heap >> 20)];
        let mut fill_driver =
            Driver::start(&self.setup.launcher, &options, &driver_config, &self.scratch)?;
        fill_driver.reply::<Overview>(deadline)?;
        fill_driver.send(&self.request(spec.clone(), settings, storage))?;
        let filled: Filled = fill_driver.reply(deadline)?;
        inputs.fills.push((spec.clone(), settings.clone(), filled.clone()));
        Ok(filled)
    }

    fn request(&mut self, spec: JobSpec, settings: &Settings, storage: String) -> JobRequest {
        self.jobs += 1;
        let settings = self.setup.with_overrides(settings.clone());
        let async_state = settings.is_for_forst();
        JobRequest {
            settings: settings.with("execution.checkpointing.dir", storage),
            spec: JobSpec {
                async_state,
                name: format!("{}-{}", self.driver_config.job_prefix, self.jobs),
                ..spec
            },
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.is_local() {
            self.driver.close(LOCAL_CLOSE_TIMEOUT);
            return;
        }
        // If the driver has died, its jobs run on, and a new driver must end them.
        let successor =
            || Driver::start(&self.setup.launcher, &[], &self.driver_config, &self.scratch);
        if !self.driver.close(REMOTE_CLOSE_TIMEOUT)
            && !successor().is_ok_and(|mut driver| driver.close(REMOTE_CLOSE_TIMEOUT))
        {
            let DriverConfig { job_prefix, storage, .. } = &self.driver_config;
            resurge_cli::notice!("warning: could not clean up on the Flink cluster");
            resurge_cli::notice!(
                "  try: cancel the jobs named {job_prefix}-*, and delete {storage}"
            );
        }
    }
}

/// The buffers of a cluster.
#[derive(Clone, Copy)]
pub(super) struct Network {
    pub segment_bytes: u64,
    pub bytes: u64,
}

impl Network {
    pub(super) fn apply(self, settings: Settings) -> Settings {
        let settings = settings.with("taskmanager.memory.segment-size", self.segment_bytes);
        settings.with_network_bytes(self.bytes)
    }
}

/// A job travels as serialized Java objects, which only the same version reads.
fn check_cluster(url: &str, overview: Result<Overview>, own: &Installation) -> Result<Overview> {
    let overview = overview
        .map_err(|cause| Failure::new(format!("cannot use the cluster at {url}: {cause}")))?;
    if overview.version != own.version {
        let (theirs, ours) = (&overview.version, &own.version);
        return Err(Failure::new(format!(
            "{url} runs Flink {theirs}, but {ours} is installed here"
        ))
        .with_hint("FLINK_HOME with the cluster's version"));
    }
    Ok(overview)
}

/// A record for Java to check its own against, as signed bytes. Its payload ends in part of a word,
/// so that case is checked too.
fn sample() -> Vec<i8> {
    let mut record = [0; 45];
    RecordSpec { seed: 0, key: 7, sequence: 9, size: record.len(), row: None }.write(&mut record);
    record.map(u8::cast_signed).to_vec()
}
