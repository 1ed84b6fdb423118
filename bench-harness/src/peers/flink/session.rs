//! A warm JVM that lasts from trial to trial, and that leaves nothing behind.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result};
use resurge_nexmark::Query;
use resurge_workload::{RecordSpec, Workload, WorkloadFlags};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;
use tempfile::TempDir;

use super::Requirements;
use super::driver::{Driver, Launcher};
use super::protocol::{DriverConfig, Filled, JobRequest, JobSpec, Overview};
use super::settings::Settings;
use super::setup::{Setup, WARM_UP_JOBS, jvm_options};
use super::tools::{Installation, Java};
use crate::host;
use crate::results::Params;
use crate::scenario::{CommonFlags, params};

const LOCAL_CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const REMOTE_CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

/// What all of a sweep's Flink peers share.
pub(super) struct Flink {
    pub setup: Rc<Setup>,
    /// The warm sessions, by heap size.
    sessions: RefCell<BTreeMap<u64, Session>>,
}

impl Flink {
    pub(super) fn new(flags: &CommonFlags) -> Result<Self> {
        let (java, installation) = (Java::find()?, Installation::find()?);
        let launcher = Launcher { jar: installation.job_jar(&java)?, java, installation };
        let setup =
            Setup { launcher, flags: flags.flink.clone(), work_dir: flags.work_dir.clone() };
        Ok(Self { setup: Rc::new(setup), sessions: RefCell::default() })
    }

    /// Does `work` in a session. After a failure the JVM's state is unknown, so it ends and the
    /// next trial starts a new one.
    pub(super) fn in_session<T>(
        &self,
        requirements: &Requirements<'_>,
        deadline: Instant,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let heap = self.setup.heap_bytes(requirements);
        let warm =
            self.sessions.borrow_mut().remove(&heap).filter(|it| it.query == requirements.query);
        let mut session = match warm {
            Some(session) => session,
            None => Session::open(&self.setup, heap, requirements, deadline)?,
        };
        let outcome = work(&mut session)?;
        self.sessions.borrow_mut().insert(heap, session);
        Ok(outcome)
    }
}

pub(super) struct Session {
    setup: Rc<Setup>,
    driver: Driver,
    driver_config: DriverConfig,
    heap_bytes: u64,
    query: Option<Query>,
    /// The overview of an existing cluster, if the jobs run on one.
    remote: Option<Overview>,
    jobs: u64,
    warm: Vec<(JobSpec, Settings)>,
    fills: Vec<(JobSpec, Settings, Filled)>,
    /// The replayed workloads, by their number of sources.
    replays: BTreeMap<usize, (Workload, TempDir)>,
    // These folders come last, so that they are dropped after the JVM has ended.
    scratch: TempDir,
    _storage: Option<TempDir>,
}

impl Session {
    fn open(
        setup: &Rc<Setup>,
        heap_bytes: u64,
        requirements: &Requirements<'_>,
        deadline: Instant,
    ) -> Result<Self> {
        let (flags, launcher) = (&setup.flags, &setup.launcher);
        let scratch = host::scratch_in(&setup.work_dir)?;
        let job_prefix = format!("resurge-{:016x}", RandomState::new().hash_one(()));
        let own_storage = requirements
            .storage
            .filter(|_| flags.storage.is_none())
            .map(host::scratch_in)
            .transpose()?;
        let root = match &flags.storage {
            Some(uri) if uri.contains("://") => uri.trim_end_matches('/').to_owned(),
            Some(folder) => uri_of(Path::new(folder))?,
            None => uri_of(own_storage.as_ref().unwrap_or(&scratch).path())?,
        };
        let (settings, options) = match &flags.cluster {
            Some(cluster) => (Settings::client_of(cluster), Vec::new()),
            None => {
                host::check_memory("Flink's heap", heap_bytes, "a smaller state, or --flink-heap")?;
                (Settings::local_cluster(), jvm_options(heap_bytes))
            }
        };
        let driver_config = DriverConfig {
            settings: setup.with_overrides(settings),
            jar: flags.cluster.as_ref().map(|_| uri_of(&launcher.jar)).transpose()?,
            storage: format!("{root}/{job_prefix}"),
            job_prefix,
            sample: sample(),
        };
        let mut driver = Driver::start(launcher, &options, &driver_config, scratch.path())?;
        let overview = driver.reply(deadline);
        let remote = match &flags.cluster {
            Some(cluster) => Some(check_cluster(&cluster.url, overview, &launcher.installation)?),
            None => overview.map(|_| None)?,
        };
        Ok(Self {
            setup: Rc::clone(setup),
            driver,
            driver_config,
            heap_bytes,
            query: requirements.query,
            remote,
            jobs: 0,
            warm: Vec::new(),
            fills: Vec::new(),
            replays: BTreeMap::new(),
            scratch,
            _storage: own_storage,
        })
    }

    pub(super) fn is_local(&self) -> bool {
        self.remote.is_none()
    }

    /// The folder that holds all of a local cluster's files.
    pub(super) fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// The settings that are known only once the cluster has answered.
    pub(super) fn params(&self) -> Params {
        params(json!({"task_managers": self.remote.as_ref().map(|it| it.task_managers)}))
    }

    /// The records for `tasks` sources. Replay files last as long as the checkpoints that point
    /// into them.
    pub(super) fn stream(&mut self, flags: &WorkloadFlags, tasks: usize) -> Result<Workload> {
        if flags.input.is_none() {
            return Workload::prepare(flags, tasks, self.scratch.path());
        }
        let (stream, _) = match self.replays.entry(tasks) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let folder = host::scratch_in(self.scratch.path())?;
                place.insert((Workload::prepare(flags, tasks, folder.path())?, folder))
            }
        };
        stream.seed = flags.seed;
        Ok(stream.clone())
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
        let request =
            self.request(JobSpec { distributed: !self.is_local(), ..spec.clone() }, settings);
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
    /// restores the same one.
    pub(super) fn fill(
        &mut self,
        spec: &JobSpec,
        settings: &Settings,
        network: Network,
        deadline: Instant,
    ) -> Result<Filled> {
        if let Some((.., filled)) = self.fills.iter().find(|it| (&it.0, &it.1) == (spec, settings))
        {
            return Ok(filled.clone());
        }
        host::check_memory("Flink's backlog", network.bytes, "a smaller --in-flight")?;
        // Flink may complete another checkpoint before the kill, which must not replace ours. Only
        // the cluster's configuration can say so: a job's is not consulted.
        let cluster = self.setup.with_overrides(Settings::local_cluster());
        let cluster = cluster.with("execution.checkpointing.num-retained", 10);
        let driver_config = DriverConfig {
            settings: network.apply(cluster),
            jar: None,
            ..self.driver_config.clone()
        };
        // A checkpoint copies a half-read buffer onto the heap.
        let heap = self.heap_bytes + network.bytes;
        let options =
            [format!("-Xmx{}m", heap >> 20), format!("-XX:MaxDirectMemorySize={}m", heap >> 20)];
        let mut fill_driver =
            Driver::start(&self.setup.launcher, &options, &driver_config, self.scratch.path())?;
        fill_driver.reply::<Overview>(deadline)?;
        fill_driver.send(&self.request(spec.clone(), settings))?;
        let filled: Filled = fill_driver.reply(deadline)?;
        self.fills.push((spec.clone(), settings.clone(), filled.clone()));
        Ok(filled)
    }

    fn request(&mut self, spec: JobSpec, settings: &Settings) -> JobRequest {
        self.jobs += 1;
        let settings = self.setup.with_overrides(settings.clone());
        let async_state = settings.is_for_forst();
        JobRequest {
            settings: settings.with("execution.checkpointing.dir", &self.driver_config.storage),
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
            || Driver::start(&self.setup.launcher, &[], &self.driver_config, self.scratch.path());
        if !self.driver.close(REMOTE_CLOSE_TIMEOUT)
            && !successor().is_ok_and(|mut driver| driver.close(REMOTE_CLOSE_TIMEOUT))
        {
            let DriverConfig { job_prefix, storage, .. } = &self.driver_config;
            eprintln!("warning: could not clean up on the Flink cluster");
            eprintln!("  try: cancel the jobs named {job_prefix}-*, and delete {storage}");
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

fn uri_of(path: &Path) -> Result<String> {
    let path = path.canonicalize().map_err(|cause| Failure::io("find", path, cause))?;
    Ok(format!("file:{}", path.display()))
}

/// The folder behind a URI that Flink gave, if it is on this machine.
pub(super) fn local_path(uri: &str) -> Option<&Path> {
    uri.strip_prefix("file:").map(Path::new)
}

/// A record for Java to check its own against, as signed bytes. Its payload ends in part of a word,
/// so that case is checked too.
fn sample() -> Vec<i8> {
    let mut record = [0; 45];
    RecordSpec { seed: 0, key: 7, sequence: 9, size: record.len(), row: None }.write(&mut record);
    record.map(u8::cast_signed).to_vec()
}
