//! What a sweep's JVMs are started with: the installation, the user's settings and the heap.

use std::path::PathBuf;

use resurge_cli::Result;
use resurge_nexmark::Query;
use serde_json::json;

use super::driver::Launcher;
use super::installation::Installation;
use super::protocol::JobSpec;
use super::settings::{Mode, Settings};
use super::{FlinkFlags, Requirements, setting_names};
use crate::peers::jvm::{self, Java};
use crate::results::Params;
use crate::scenario::flink_flags::Backend;
use crate::scenario::{CommonFlags, params};

/// The first job in a JVM is two to three times slower than the third.
pub(super) const WARM_UP_JOBS: usize = 2;
const LEAST_HEAP_BYTES: u64 = 2 << 30;
/// A key's objects on the heap, and their copies while a checkpoint runs.
const HEAP_BYTES_PER_KEY: u64 = 300;

pub(super) struct Setup {
    pub launcher: Launcher,
    pub flags: FlinkFlags,
    pub work_dir: PathBuf,
}

/// The JVM of a local cluster. Two jobs share one only if they agree in all of this, because call
/// sites that have seen another back end, mode or query compile to slower code.
#[derive(Clone, PartialEq)]
pub(super) struct Jvm {
    pub heap_bytes: u64,
    pub cluster: Settings,
    mode: Mode,
    query: Option<Query>,
}

impl Setup {
    pub(super) fn new(flags: &CommonFlags) -> Result<Self> {
        let (java, installation) = (Java::find()?, Installation::find()?);
        let launcher =
            Launcher { jar: installation.job_jar(&java)?, connector: None, java, installation };
        let setup = Self { launcher, flags: flags.flink.clone(), work_dir: flags.work_dir.clone() };
        setting_names::check(&setup.launcher, setup.overrides().map(|(key, _)| key).collect())?;
        Ok(setup)
    }

    fn overrides(&self) -> impl Iterator<Item = (&str, &str)> {
        self.flags.settings.iter().filter_map(|pair| pair.split_once('='))
    }

    /// Applies `--flink-set`, which overrides the harness's choices.
    pub(super) fn with_overrides(&self, settings: Settings) -> Settings {
        self.overrides().fold(settings, |all, (key, value)| all.with(key, value))
    }

    pub(super) fn params(&self, mode: Mode, requirements: &Requirements<'_>) -> Params {
        let url = self.flags.cluster.as_ref().map(|cluster| &cluster.url);
        params(match self.jvm(mode, requirements) {
            None => json!({"cluster_url": url, "storage": self.flags.storage}),
            Some(jvm) => json!({
                "collector": mode.collector,
                "cluster": jvm.cluster,
                "jvm": {"version": self.launcher.java.version, "options": jvm.options().join(" ")},
                "warm_up_jobs": WARM_UP_JOBS,
            }),
        })
    }

    /// `None` if the jobs run on an existing cluster.
    pub(super) fn jvm(&self, mode: Mode, requirements: &Requirements<'_>) -> Option<Jvm> {
        let state_bytes = match mode.backend {
            Backend::Heap => heap_for_state(requirements.keys, requirements.padding_bytes),
            Backend::Rocksdb | Backend::Forst => 0,
        };
        let cluster = Settings::local_cluster();
        let cluster = if requirements.keeps_checkpoints { cluster.keeping_all() } else { cluster };
        self.flags.cluster.is_none().then(|| Jvm {
            heap_bytes: self.heap_bytes(state_bytes),
            cluster: self.with_overrides(cluster),
            mode,
            query: requirements.query,
        })
    }

    /// A TaskManager that may come to hold all of this state.
    pub(super) fn task_manager(&self, mode: Mode, keys: u64, padding_bytes: u64) -> Jvm {
        let state_bytes =
            if mode.backend == Backend::Heap { heap_for_state(keys, padding_bytes) } else { 0 };
        let heap_bytes = self.flags.heap.unwrap_or(state_bytes.max(LEAST_HEAP_BYTES / 2));
        Jvm { heap_bytes, cluster: Settings::default(), mode, query: None }
    }

    /// The most that the job before a crash may take, apart from its buffers.
    pub(super) fn fill_heap_bytes(&self, spec: &JobSpec) -> u64 {
        self.heap_bytes(heap_for_state(spec.keys, spec.padding_bytes.saturating_mul(spec.keys)))
    }

    fn heap_bytes(&self, live_bytes: u64) -> u64 {
        self.flags.heap.unwrap_or(live_bytes.clamp(LEAST_HEAP_BYTES, 1 << 50).next_power_of_two())
    }
}

fn heap_for_state(keys: u64, padding_bytes: u64) -> u64 {
    padding_bytes.saturating_mul(3).saturating_add(keys * HEAP_BYTES_PER_KEY)
}

impl Jvm {
    pub(super) fn options(&self) -> Vec<String> {
        jvm::fixed_heap(self.heap_bytes, self.mode.collector)
    }
}
