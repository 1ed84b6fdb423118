//! The machine under the benchmarks, and what a process has used of it.

mod engine;
pub(crate) mod leftovers;
mod limits;
pub(crate) mod page_cache;
mod procfs;
mod resources;
mod state_folder;
mod storage;

use bytesize::ByteSize;
use resurge_cli::{Failure, Result, cores};

use crate::results::{Host, Provenance};

pub(crate) use engine::{io_name, probe_engine};
pub(crate) use limits::limits;
pub(crate) use procfs::{cpu_of_group, cpu_of_threads};
pub(crate) use resources::resources_held;
pub(crate) use state_folder::StateFolder;
pub(crate) use storage::{bytes_under, files_under, scratch_in, write_back};

pub(crate) fn describe() -> Result<Host> {
    let platform = probe_engine(resurge::IoMode::Auto)?;
    Ok(Host {
        cpu: procfs::field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into()),
        cores: cores(),
        io: io_name(&platform).into(),
        memory_locked: platform.memory_locked,
        limits: Default::default(),
    })
}

pub(crate) fn provenance(work_dir: &std::path::Path) -> Provenance {
    Provenance {
        date: format!("{:.0}", jiff::Timestamp::now()),
        commit: option_env!("RESURGE_COMMIT").map(String::from),
        kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease")
            .ok()
            .map(|it| it.trim().into()),
        memory_bytes: procfs::bytes("/proc/meminfo", "MemTotal"),
        file_system: storage::file_system_of(work_dir),
    }
}

pub(crate) fn peak_rss_bytes() -> Option<u64> {
    procfs::bytes("/proc/self/status", "VmHWM")
}

/// What this process has fetched from disks, and not found in the page cache.
pub(crate) fn disk_read_bytes() -> u64 {
    procfs::number("/proc/self/io", "read_bytes").unwrap_or_default()
}

/// Refuses what could not be allocated without swapping.
pub(crate) fn check_memory(purpose: &str, bytes: u64, hint: &str) -> Result<()> {
    let available = procfs::bytes("/proc/meminfo", "MemAvailable");
    let Some(available) = available.filter(|&available| available < bytes) else { return Ok(()) };
    let (bytes, available) = (ByteSize(bytes), ByteSize(available));
    let message = format!("{purpose} needs {bytes} of memory, and {available} is available");
    Err(Failure::new(message).with_hint(hint))
}
