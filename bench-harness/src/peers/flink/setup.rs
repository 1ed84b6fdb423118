//! What a sweep's JVMs are started with: the installation, the user's settings and the heap.

use std::path::PathBuf;

use serde_json::json;

use super::driver::Launcher;
use super::settings::Settings;
use super::{FlinkFlags, Requirements};
use crate::results::Params;
use crate::scenario::params;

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

impl Setup {
    /// Applies `--flink-set`, which overrides the harness's choices.
    pub(super) fn with_overrides(&self, settings: Settings) -> Settings {
        let pairs = self.flags.settings.iter().filter_map(|pair| pair.split_once('='));
        pairs.fold(settings, |all, (key, value)| all.with(key, value))
    }

    pub(super) fn params(&self, requirements: &Requirements<'_>) -> Params {
        let java = &self.launcher.java.version;
        params(match &self.flags.cluster {
            Some(cluster) => json!({"cluster_url": cluster.url, "storage": self.flags.storage}),
            None => json!({
                "cluster": self.with_overrides(Settings::local_cluster()),
                "jvm": {"version": java, "options": jvm_options(self.heap_bytes(requirements)).join(" ")},
                "warm_up_jobs": WARM_UP_JOBS,
            }),
        })
    }

    pub(super) fn heap_bytes(&self, requirements: &Requirements<'_>) -> u64 {
        let state = requirements
            .padding_bytes
            .saturating_mul(3)
            .saturating_add(requirements.keys * HEAP_BYTES_PER_KEY);
        let state = if requirements.state_fits() { state } else { 0 };
        let fitting = state.clamp(LEAST_HEAP_BYTES, 1 << 50).next_power_of_two();
        self.flags.heap.unwrap_or(fitting)
    }
}

/// A fixed heap whose pages are all mapped before the first job.
pub(super) fn jvm_options(heap_bytes: u64) -> Vec<String> {
    let mut options = ["s", "x"].map(|end| format!("-Xm{end}{}m", heap_bytes >> 20)).to_vec();
    let fixed = ["-XX:+UseG1GC", "-XX:+AlwaysPreTouch", "-XX:+UseTransparentHugePages"];
    options.extend(fixed.map(String::from));
    options
}
