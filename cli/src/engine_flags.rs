//! The flags that configure the engine, wherever one runs.

use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::{Failure, units};

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
#[command(next_help_heading = "Engine")]
pub struct EngineFlags {
    /// Tasks per stage [default: one per core]
    #[arg(long, value_name = "N", value_parser = units::parallelism)]
    pub parallelism: Option<usize>,
    /// Threads that run the tasks [default: the machine's cores]
    #[arg(long, value_name = "N", value_parser = units::parallelism)]
    pub cores: Option<usize>,
    /// For recovery and throughput: share the tasks among this many processes on this machine
    #[arg(long, value_name = "N", default_value = "1", value_parser = units::parallelism)]
    pub processes: usize,
    /// Memory for records in flight, all cores together [default: a few MiB a core]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub memory: Option<u64>,
    /// Memory for keyed state, all tasks of a process together [default: half of what it may use]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub state_memory: Option<u64>,
    /// Whether keyed state is read as it is needed, or all before the first record
    #[arg(long, value_name = "MODE", default_value = "lazy")]
    pub restore: RestoreMode,
    /// Time between checkpoints
    #[arg(long, value_name = "DURATION|off", default_value = "1s", value_parser = interval)]
    pub checkpoint_every: Interval,
    /// Whether a checkpoint's barrier overtakes queued records
    #[arg(long, value_name = "MODE", default_value = "unaligned")]
    pub checkpoint_mode: CheckpointMode,
    /// Whether a restore reads as the consumer goes, or reads ahead into a spill file
    #[arg(long, value_name = "MODE", default_value = "stream")]
    pub recovery_mode: RecoveryMode,
    /// What a checkpoint does about restored records that are still unread
    #[arg(long, value_name = "MODE", default_value = "refer")]
    pub recovery_checkpoints: RecoveryCheckpoints,
    /// How files are read and written
    #[arg(long, value_name = "BACK_END", default_value = "auto")]
    pub io: Io,
    /// Let the kernel move the engine's threads between cores
    #[arg(long)]
    pub no_pin: bool,
    /// Where records go that outrun the memory
    #[arg(long, value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,
    /// Serve /metrics for Prometheus at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub metrics: Option<SocketAddr>,
}

/// The time between checkpoints; `None` is `off`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Interval(pub Option<Duration>);

impl Interval {
    /// As a result's `params` hold it: seconds, or `off`.
    pub fn as_setting(self) -> serde_json::Value {
        self.0.map_or("off".into(), |every| every.as_secs_f64().into())
    }
}

/// The cores that this process may use, under its affinity mask and CPU quota.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    found.ok_or("expected an address of this machine and a port, such as 127.0.0.1:9464".into())
}

fn interval(text: &str) -> Result<Interval, String> {
    match text {
        "off" => Ok(Interval(None)),
        _ => Ok(Interval(Some(units::positive_duration(text)?))),
    }
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckpointMode {
    Unaligned,
    Aligned,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RestoreMode {
    Lazy,
    Eager,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecoveryMode {
    Stream,
    Spill,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecoveryCheckpoints {
    Refer,
    Copy,
    Wait,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Io {
    Auto,
    Uring,
    Blocking,
}

impl EngineFlags {
    /// `--parallelism`, or one task per core.
    pub fn tasks(&self) -> usize {
        self.parallelism.unwrap_or(self.processes * self.cores_each())
    }

    /// `--cores`, or an equal share of the machine.
    pub fn cores_each(&self) -> usize {
        self.cores.unwrap_or((cores() / self.processes).max(1))
    }

    /// [`config`](Self::config) for a job that may share the machine. It pins its threads only if it
    /// has one for every CPU that it may run on, or else all such jobs would crowd onto the first.
    pub fn config_beside_others(&self, processes: usize) -> resurge::Config {
        let cpus = core_affinity::get_core_ids().map_or(usize::MAX, |cpus| cpus.len());
        self.config().pin(self.pins(processes, cpus))
    }

    fn pins(&self, processes: usize, cpus: usize) -> bool {
        let by_default = if processes > 1 { self.cores.unwrap_or(1) } else { usize::MAX };
        let own_tasks = self.parallelism.map_or(by_default, |tasks| tasks / processes);
        !self.no_pin && own_tasks.min(self.cores_each()) >= cpus
    }

    /// These flags as one of several processes takes them. They may share a machine, so each
    /// serves its metrics on a port of its own.
    pub fn of_rank(&self, rank: usize) -> Result<Self, Failure> {
        let mut own = self.clone();
        if let Some(address) = own.metrics.as_mut().filter(|address| address.port() != 0) {
            let port = u16::try_from(usize::from(address.port()) + rank).map_err(|_| {
                Failure::usage(format!("rank {rank} has no port above {address} for its metrics"))
                    .with_hint("a lower port in --metrics")
            })?;
            address.set_port(port);
        }
        Ok(own)
    }

    /// Refuses a number of tasks that leaves a process without one. `flag` is what sets it.
    pub fn check_shared(&self, flag: &str, tasks: usize) -> Result<(), Failure> {
        let processes = self.processes;
        if tasks >= processes {
            return Ok(());
        }
        Err(Failure::usage(format!("{processes} processes cannot share a parallelism of {tasks}"))
            .with_hint(format!("{flag} {processes} or more")))
    }

    /// The engine's settings, except for the state folder.
    pub fn config(&self) -> resurge::Config {
        let mut config = resurge::Config::default()
            .pin(!self.no_pin)
            .checkpoint_every(self.checkpoint_every.0)
            .checkpoint_mode(match self.checkpoint_mode {
                CheckpointMode::Unaligned => resurge::CheckpointMode::Unaligned,
                CheckpointMode::Aligned => resurge::CheckpointMode::Aligned,
            })
            .restore_mode(match self.restore {
                RestoreMode::Lazy => resurge::RestoreMode::Lazy,
                RestoreMode::Eager => resurge::RestoreMode::Eager,
            })
            .recovery_mode(match self.recovery_mode {
                RecoveryMode::Stream => resurge::RecoveryMode::Stream,
                RecoveryMode::Spill => resurge::RecoveryMode::Spill,
            })
            .recovery_checkpoints(match self.recovery_checkpoints {
                RecoveryCheckpoints::Refer => resurge::RecoveryCheckpoints::Refer,
                RecoveryCheckpoints::Copy => resurge::RecoveryCheckpoints::Copy,
                RecoveryCheckpoints::Wait => resurge::RecoveryCheckpoints::Wait,
            })
            .io(match self.io {
                Io::Auto => resurge::IoMode::Auto,
                Io::Uring => resurge::IoMode::Uring,
                Io::Blocking => resurge::IoMode::Blocking,
            });
        if let Some(tasks) = self.parallelism {
            config = config.parallelism(tasks);
        }
        if let Some(threads) = self.cores {
            config = config.cores(threads);
        }
        if let Some(bytes) = self.memory {
            config = config.memory(bytes);
        }
        if let Some(bytes) = self.state_memory {
            config = config.state_memory(bytes);
        }
        if let Some(folder) = &self.spill_dir {
            config = config.spill_dir(folder);
        }
        config
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn a_job_is_pinned_only_if_it_fills_its_cpus() {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            flags: EngineFlags,
        }
        let pins = |flags: &str, processes, cpus| {
            Command::parse_from(format!("run {flags}").split(' ')).flags.pins(processes, cpus)
        };
        assert!(pins("--cores 4", 1, 4) && pins("--cores 2 --parallelism 4", 2, 2));
        assert!(!pins("--cores 1", 1, 4) && !pins("--cores 4 --parallelism 3", 1, 4));
        assert!(!pins("--cores 4 --parallelism 4", 2, 4) && !pins("--cores 4 --no-pin", 1, 4));
    }
}
