//! Flink's settings: those that are known to make it faster here, and no others.

use std::collections::BTreeMap;
use std::time::Duration;

use resurge_cli::{CheckpointMode, EngineFlags};
use serde::Serialize;

use crate::scenario::flink_flags::{Address, Backend, Collector};

/// Flink takes a checkpoint on request only if it takes them by the clock too.
pub(super) const ON_REQUEST_ONLY: Duration = Duration::from_secs(100 * 365 * 86_400);
const BACKEND: &str = "state.backend.type";
/// How long the asynchronous state API waits for a batch of requests to fill.
const ASYNC_TIMEOUT_MS: &str = "execution.async-state.active-buffer-timeout";

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Mode {
    pub backend: Backend,
    pub during_recovery: bool,
    pub pause_sources: bool,
    pub collector: Collector,
    /// What Resurge's state gets on this machine without `--state-memory`: half of its memory.
    pub default_state_memory: u64,
}

#[derive(Clone, Default, PartialEq, Serialize)]
pub(crate) struct Settings(BTreeMap<String, String>);

impl Settings {
    pub(super) fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.0.insert(key.into(), value.to_string());
        self
    }

    /// A cluster inside the driver's JVM, which listens on loopback alone.
    pub(super) fn local_cluster() -> Self {
        Self::default()
            .on_loopback()
            .with("rest.bind-port", 0)
            .with("rest.cache.checkpoint-statistics.timeout", "0ms")
            .with("web.checkpoints.history", 100)
            .with("taskmanager.numberOfTaskSlots", 1024)
            .with_network_bytes(256 << 20)
    }

    pub(super) fn pairs(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(key, value)| format!("{key}={value}"))
    }

    /// A cluster of real processes, with short time-outs and no restart delay.
    pub(super) fn with_quick_failover(self) -> Self {
        self.on_loopback()
            .with("heartbeat.interval", "100ms")
            .with("heartbeat.timeout", "2s")
            .with("heartbeat.rpc-failure-threshold", 1)
            .with("restart-strategy.type", "fixed-delay")
            .with("restart-strategy.fixed-delay.attempts", i32::MAX)
            .with("restart-strategy.fixed-delay.delay", "0ms")
            .with("slot.request.max-interval", "1ms")
            .with("slotmanager.requirement-check.delay", "0ms")
            .with("slot.idle.timeout", "2s")
            .with("cluster.registration.initial-timeout", "200ms")
            .with("cluster.registration.error-delay", "200ms")
            .with("execution.state-recovery.from-local", true)
            .with("execution.checkpointing.tolerable-failed-checkpoints", i32::MAX)
            .with("taskmanager.load-balance.mode", "SLOTS")
            .retaining()
    }

    /// For a job at full load, whose collector may hold up heartbeats for a while.
    pub(super) fn with_patient_heartbeats(self) -> Self {
        self.with("heartbeat.interval", "10s").with("heartbeat.timeout", "50s")
    }

    fn on_loopback(self) -> Self {
        let addresses = [
            "rest.address",
            "rest.bind-address",
            "jobmanager.rpc.address",
            "jobmanager.bind-host",
            "taskmanager.host",
            "taskmanager.bind-host",
        ];
        addresses
            .into_iter()
            .fold(self, |all, key| all.with(key, "127.0.0.1"))
            .with("web.submit.enable", false)
    }

    /// A newer checkpoint does not replace an older one. Only a cluster's configuration can say so:
    /// a job's is not consulted.
    pub(super) fn keeping_all(self) -> Self {
        self.with("execution.checkpointing.num-retained", 1000)
    }

    pub(super) fn with_network_bytes(self, bytes: u64) -> Self {
        self.with("taskmanager.memory.network.min", bytes)
            .with("taskmanager.memory.network.max", bytes)
    }

    pub(super) fn client_of(cluster: &Address) -> Self {
        Self::default()
            .with("rest.address", &cluster.host)
            .with("rest.port", cluster.port)
            .with("rest.path", &cluster.path)
            .with("security.ssl.rest.enabled", cluster.secure)
            .with("rest.retry.max-attempts", 2)
            .with("rest.retry.delay", "1s")
    }

    pub(super) fn job(mode: Mode, engine: &EngineFlags) -> Self {
        let is_unaligned = engine.checkpoint_mode == CheckpointMode::Unaligned;
        let settings = Self::default()
            .with("pipeline.object-reuse", true)
            .with("pipeline.generic-types", false)
            // A restart would hide a failure inside a figure.
            .with("restart-strategy.type", "none")
            // No sink needs a last checkpoint, and a task can wait a whole interval for one.
            .with("execution.checkpointing.checkpoints-after-tasks-finish.enabled", false)
            .with("execution.checkpointing.mode", "EXACTLY_ONCE")
            .with("execution.checkpointing.storage", "filesystem")
            .with("execution.checkpointing.unaligned.enabled", is_unaligned);
        let settings = match engine.checkpoint_every.0 {
            Some(interval) => settings.with_interval(interval),
            None => settings,
        };
        let slot_bytes =
            engine.state_memory.unwrap_or(mode.default_state_memory) / engine.tasks() as u64;
        match mode.backend {
            Backend::Heap => settings.with(BACKEND, "hashmap"),
            Backend::Rocksdb => settings.with(BACKEND, "rocksdb").with_store_defaults(slot_bytes),
            Backend::Forst => settings
                .with(BACKEND, "forst")
                .with_store_defaults(slot_bytes)
                // The file cache would only hold second copies of local files.
                .with_store("cache.reserve-size", 0)
                .with(ASYNC_TIMEOUT_MS, 10),
        }
    }

    fn with_store_defaults(self, slot_bytes: u64) -> Self {
        self.with("execution.checkpointing.incremental", true)
            .with_store("memory.fixed-per-slot", slot_bytes)
            .with_store("use-bloom-filter", true)
            .with_store("use-ingest-db-restore-mode", true)
            .with_store("rescaling.use-delete-files-in-range", true)
    }

    /// Sets an option of RocksDB or ForSt, whichever is the back end.
    fn with_store(self, option: &str, value: impl ToString) -> Self {
        match self.0[BACKEND].as_str() {
            "hashmap" => self,
            store => {
                let key = format!("state.backend.{store}.{option}");
                self.with(&key, value)
            }
        }
    }

    pub(super) fn is_for_forst(&self) -> bool {
        self.0[BACKEND] == "forst"
    }

    /// For padded state, which cannot be compressed.
    pub(super) fn with_padded_state(self, is_padded: bool) -> Self {
        if is_padded { self.with_store("compression.per.level", "NO_COMPRESSION") } else { self }
    }

    pub(super) fn with_interval(self, interval: Duration) -> Self {
        self.with("execution.checkpointing.interval", format!("{}ms", interval.as_millis()))
    }

    /// For jobs that time single records, which would otherwise wait up to 100 ms in a buffer.
    pub(super) fn with_prompt_flushes(self) -> Self {
        let settings = self.with("execution.buffer-timeout.interval", "1ms");
        if settings.is_for_forst() { settings.with(ASYNC_TIMEOUT_MS, 1) } else { settings }
    }

    /// For snapshots whose restore is timed. The heap back end reads an uncompressed one without a
    /// buffer, at several system calls a key.
    pub(super) fn with_compression(self) -> Self {
        self.with("execution.checkpointing.snapshot-compression", true)
    }

    /// The last checkpoint outlives the job.
    pub(super) fn retaining(self) -> Self {
        let key = "execution.checkpointing.externalized-checkpoint-retention";
        self.with(key, "RETAIN_ON_CANCELLATION")
    }

    /// As after a failover, the next checkpoint may build on the restored files. ForSt claims
    /// them, to read them where they lie. The others leave them for the next trial.
    pub(super) fn like_a_failover(self) -> Self {
        let mode = if self.is_for_forst() { "CLAIM" } else { "LEGACY" };
        self.with("execution.state-recovery.claim-mode", mode)
    }

    pub(super) fn restoring(self, checkpoint: &str) -> Self {
        self.with("execution.state-recovery.path", checkpoint)
    }
}
