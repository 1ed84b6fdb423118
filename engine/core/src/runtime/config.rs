//! A job's settings.

use std::fmt;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::messages::JobEvent;
use super::start::memory_limit::usable_memory;
use crate::checkpoint::{CheckpointMode, RecoveryCheckpoints};
use crate::cluster::Cluster;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{CheckpointId, MAX_PARALLELISM};
use crate::recovery::{Origin, RecoveryMode, RestoreSettings};
use crate::retry::RetryPolicy;
use crate::state::RestoreMode;
use crate::store::object::is_url;

/// How cores read and write files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum IoMode {
    /// Through io_uring where the kernel allows it, and otherwise through helper threads.
    #[default]
    Auto,
    /// Through io_uring, or not at all.
    Uring,
    /// Through blocking calls on helper threads.
    Blocking,
}

pub(super) type Listener = Arc<dyn Fn(&JobEvent) + Send + Sync>;

/// How to run a job. Every setting may differ from one start to the next.
///
/// ```
/// # use std::time::Duration;
/// let config = resurge::Config::default()
///     .state_dir("state")
///     .parallelism(4)
///     .checkpoint_every(Some(Duration::from_secs(10)))
///     .on_event(|event| eprintln!("{event:?}"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Config {
    pub(crate) parallelism: Option<usize>,
    pub(crate) cores: Option<usize>,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) state_memory_bytes: Option<u64>,
    pub(crate) restore_mode: RestoreMode,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) spill_dir: Option<PathBuf>,
    pub(crate) pin: bool,
    pub(crate) io: IoMode,
    pub(crate) checkpoint_every: Option<Duration>,
    pub(crate) checkpoint_pause: Option<Duration>,
    pub(crate) checkpoint_timeout: Duration,
    pub(crate) commit_retries: RetryPolicy,
    pub(crate) restarts: RetryPolicy,
    pub(crate) checkpoint_mode: CheckpointMode,
    pub(crate) recovery_mode: RecoveryMode,
    pub(crate) recovery_checkpoints: RecoveryCheckpoints,
    pub(crate) retain: usize,
    pub(crate) origin: Option<Origin>,
    pub(crate) send_handles: bool,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) listener: Option<Listener>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            parallelism: None,
            cores: None,
            memory_bytes: None,
            state_memory_bytes: None,
            restore_mode: RestoreMode::default(),
            state_dir: None,
            spill_dir: None,
            pin: false,
            io: IoMode::default(),
            checkpoint_every: Some(Duration::from_secs(1)),
            checkpoint_pause: None,
            checkpoint_timeout: Duration::from_secs(600),
            commit_retries: RetryPolicy::new(5),
            restarts: RetryPolicy::new(0),
            checkpoint_mode: CheckpointMode::default(),
            recovery_mode: RecoveryMode::default(),
            recovery_checkpoints: RecoveryCheckpoints::default(),
            retain: 2,
            origin: None,
            send_handles: false,
            cluster: None,
            listener: None,
        }
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("parallelism", &self.parallelism)
            .field("cores", &self.cores)
            .field("memory_bytes", &self.memory_bytes)
            .field("state_memory_bytes", &self.state_memory_bytes)
            .field("state_dir", &self.state_dir)
            .field("checkpoint_every", &self.checkpoint_every)
            .field("cluster", &self.cluster)
            .finish_non_exhaustive()
    }
}

impl Config {
    /// Tasks per stage, up to [`MAX_PARALLELISM`]. By default, one per core; across processes,
    /// one per process unless [`cores`](Self::cores) is set.
    pub fn parallelism(self, tasks: usize) -> Self {
        Self { parallelism: Some(tasks), ..self }
    }

    /// Threads that run the tasks. By default the machine's cores; never more than the parallelism.
    pub fn cores(self, cores: usize) -> Self {
        Self { cores: Some(cores), ..self }
    }

    /// Bytes for records in flight, all cores together. By default 4 MiB a core, or the job's
    /// [least](crate::Dataflow::least_memory) if that is more. [Keyed state](Self::state_memory) is apart.
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory_bytes: Some(bytes), ..self }
    }

    /// Bytes for keyed state, all tasks of this process together. The rest stays on disk, and is read
    /// as it is needed. By default half of the machine's memory, or of the cgroup's limit if that is
    /// less. What values hold on the heap is estimated.
    pub fn state_memory(self, bytes: u64) -> Self {
        Self { state_memory_bytes: Some(bytes), ..self }
    }

    /// When keyed state is loaded after a start.
    pub fn restore_mode(self, mode: RestoreMode) -> Self {
        Self { restore_mode: mode, ..self }
    }

    /// Where checkpoints go, and where a restart finds them. Without it there are none, and output
    /// is published only when the job ends.
    ///
    /// With the `s3` feature this, like a savepoint's folder, may be `s3://bucket/prefix`. The
    /// `AWS_*` variables then apply, and a job that starts there supersedes one that is running.
    pub fn state_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(dir.into()), ..self }
    }

    /// Where records go that outrun the memory, and keyed state too if there is no state folder.
    /// By default the state folder if it is local, or
    /// else the system's folder for temporary files.
    pub fn spill_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { spill_dir: Some(dir.into()), ..self }
    }

    /// Whether to pin each thread to a core. By default not.
    pub fn pin(self, pin: bool) -> Self {
        Self { pin, ..self }
    }

    /// How cores read and write files.
    pub fn io(self, io: IoMode) -> Self {
        Self { io, ..self }
    }

    /// The time from one checkpoint's start to the next: a second by default. With `None` there is
    /// one only when asked for, and at the end.
    pub fn checkpoint_every(self, interval: Option<Duration>) -> Self {
        Self { checkpoint_every: interval, ..self }
    }

    /// The least time from the end of one checkpoint to the start of a periodic one, so that slow
    /// checkpoints do not run back to back. By default a quarter of the
    /// [interval](Self::checkpoint_every).
    pub fn checkpoint_pause(self, pause: Duration) -> Self {
        Self { checkpoint_pause: Some(pause), ..self }
    }

    /// How long a checkpoint may take: ten minutes by default. Three failures in a row fail the job.
    /// Each try at its [commit](crate::Sink::commit) has as long again, and then fails the job.
    pub fn checkpoint_timeout(self, timeout: Duration) -> Self {
        Self { checkpoint_timeout: timeout, ..self }
    }

    /// How a failed [commit](crate::Sink::commit) is retried: by default five times, over about
    /// three seconds. That is for errors of the kinds `Io`, `Locked`, `Peer` and `Other`. Any other,
    /// or a panic, fails the job at once.
    pub fn commit_retries(self, policy: RetryPolicy) -> Self {
        Self { commit_retries: policy, ..self }
    }

    /// How a running job that fails is restored inside this process, from its latest checkpoint. By
    /// default it is not. That is for errors of the kinds `Io`, `Peer`, `Panic` and `Other`, and
    /// needs a state folder.
    ///
    /// The [`Job`](crate::Job) stays the same, and ends with the last error once the policy is used
    /// up. The count starts again when the job has run for a minute and taken two checkpoints.
    pub fn restarts(self, policy: RetryPolicy) -> Self {
        Self { restarts: policy, ..self }
    }

    /// How a checkpoint treats queued records.
    pub fn checkpoint_mode(self, mode: CheckpointMode) -> Self {
        Self { checkpoint_mode: mode, ..self }
    }

    /// How restored records are read.
    pub fn recovery_mode(self, mode: RecoveryMode) -> Self {
        Self { recovery_mode: mode, ..self }
    }

    /// What a checkpoint does about restored records that are still unread.
    pub fn recovery_checkpoints(self, mode: RecoveryCheckpoints) -> Self {
        Self { recovery_checkpoints: mode, ..self }
    }

    /// How many completed checkpoints to keep: two by default.
    pub fn retain(self, checkpoints: usize) -> Self {
        Self { retain: checkpoints, ..self }
    }

    /// Starts from a savepoint, by linking or copying its files into the state folder. The same setting on a later
    /// start resumes, and does not go back again, unless `dir` then holds another savepoint.
    pub fn from_savepoint(self, dir: impl Into<PathBuf>) -> Self {
        Self { origin: Some(Origin::Savepoint(dir.into())), ..self }
    }

    /// Goes back to a retained checkpoint, which repeats the output published since. The same
    /// setting on a later start resumes, and does not go back again.
    pub fn from_checkpoint(self, id: u64) -> Self {
        Self { origin: Some(Origin::Checkpoint(CheckpointId(id))), ..self }
    }

    /// Resends every handle and inline payload with each acknowledgement and restore, as Flink did
    /// before FLINK-6484. It is only of use for comparison, and is unstable.
    #[cfg(any(test, feature = "internals"))]
    pub fn send_handles(self, send: bool) -> Self {
        Self { send_handles: send, ..self }
    }

    /// Makes this one of several processes, or with `None` the only one. The parallelism is then
    /// the job's total, while cores and memory are this process's own.
    pub fn cluster(self, cluster: impl Into<Option<Cluster>>) -> Self {
        Self { cluster: cluster.into(), ..self }
    }

    /// Calls `listener` as things happen. It runs on a thread of its own, and must not wait for the
    /// job. While it is far behind, periodic checkpoints are put off.
    pub fn on_event(self, listener: impl Fn(&JobEvent) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    pub(crate) fn tell(&self, event: &JobEvent) {
        event.log();
        self.listener.iter().for_each(|listener| listener(event));
    }

    pub(crate) fn rank_and_processes(&self) -> (usize, usize) {
        self.cluster.as_ref().map_or((0, 1), |cluster| (cluster.rank, cluster.size))
    }

    pub(crate) fn tasks(&self) -> usize {
        let processes = self.rank_and_processes().1;
        // All processes must arrive at one parallelism. A launcher may give them different numbers
        // of cores, so only a lone process counts its machine's.
        let each = self.cores.unwrap_or_else(|| if processes == 1 { machine_cores() } else { 1 });
        self.parallelism.unwrap_or(each.saturating_mul(processes).min(MAX_PARALLELISM))
    }

    /// How many of each stage's tasks are in this process.
    pub(crate) fn own_tasks(&self) -> usize {
        let (rank, processes) = self.rank_and_processes();
        self.tasks().saturating_sub(rank).div_ceil(processes.max(1))
    }

    pub(crate) fn threads(&self) -> usize {
        self.cores.unwrap_or_else(machine_cores).min(self.own_tasks())
    }

    /// Whether each core's helper can have a CPU too, even if all the processes share this machine.
    pub(crate) fn has_spare_cpus(&self) -> bool {
        self.threads() * self.rank_and_processes().1 <= machine_cores() / 2
    }

    /// Fixes the defaults that depend on the machine. A pinned thread would count only its own core.
    pub(crate) fn settled(self) -> Self {
        let cores = self.cores.unwrap_or_else(machine_cores);
        let state_memory_bytes = self.state_memory_bytes.or_else(|| Some(usable_memory() / 2));
        Self { parallelism: Some(self.tasks()), cores: Some(cores), state_memory_bytes, ..self }
    }

    pub(crate) fn least_pause(&self) -> Duration {
        self.checkpoint_pause.unwrap_or(self.checkpoint_every.unwrap_or_default() / 4)
    }

    pub(crate) fn restore_settings(&self, wall_time: Duration) -> RestoreSettings {
        RestoreSettings {
            wall_time,
            origin: self.origin.clone(),
            parallelism: self.tasks(),
            processes: self.rank_and_processes().1,
            retain: self.retain,
            pin_restored_files: self.recovery_checkpoints == RecoveryCheckpoints::Copy,
            send_handles: self.send_handles,
        }
    }

    pub(crate) fn spill_place(&self) -> PathBuf {
        let local_state = self.state_dir.clone().filter(|dir| !is_url(dir));
        self.spill_dir.clone().or(local_state).unwrap_or_else(std::env::temp_dir)
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse =
            |message: String, hint| Err(Error::new(ErrorKind::Config, message).with_hint(hint));
        if !(1..=MAX_PARALLELISM).contains(&self.tasks()) {
            return refuse(
                format!("a parallelism of {} is not possible", self.tasks()),
                "1 to 1024",
            );
        }
        let (rank, processes) = self.rank_and_processes();
        if rank >= processes || self.tasks() < processes {
            let message =
                format!("rank {rank} of {processes} processes cannot share {} tasks", self.tasks());
            return refuse(message, "a rank below the number of processes, and a task for each");
        }
        if processes > 1 && self.state_dir.is_none() {
            return refuse("processes find each other through the state folder".into(), "set one");
        }
        if self.restarts.delay(0).is_some() && self.state_dir.is_none() {
            return refuse("a job needs a state folder to restart from".into(), "set one");
        }
        if self.threads() == 0 || self.retain == 0 {
            return refuse(
                "a job cannot have 0 cores or retain 0 checkpoints".into(),
                "at least 1",
            );
        }
        if let Some(url) = self.spill_dir.as_ref().filter(|dir| is_url(dir)) {
            return refuse(format!("spill files cannot go to {}", url.display()), "a local folder");
        }
        if let (Some(origin), None) = (&self.origin, &self.state_dir) {
            return refuse(
                format!("a job needs a state folder to start from {}", origin.label()),
                "set one",
            );
        }
        Ok(())
    }
}

fn machine_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}
