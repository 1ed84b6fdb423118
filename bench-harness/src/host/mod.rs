//! The machine under the benchmarks, and what a process has used of it.

mod allocator;
mod engine;
mod holdings;
mod limits;
pub mod page_cache;
mod procfs;
mod state_folder;
mod storage;
mod usage;

use bytesize::ByteSize;

pub use allocator::track_heap;
pub use engine::{io_name, probe_engine};
pub use holdings::holdings;
pub use limits::limits;
pub use state_folder::StateFolder;
pub use storage::{bytes_under, files_under, scratch_in};
pub use usage::{Moment, Usage, peak_rss_bytes};

pub use crate::cli::cores;
use crate::cli::{Failure, Result};
use crate::results::Host;

pub fn describe() -> Result<Host> {
    let platform = probe_engine(resurge::IoMode::Auto)?;
    Ok(Host {
        cpu: procfs::field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into()),
        cores: cores(),
        io: io_name(&platform).into(),
        memory_locked: platform.memory_locked,
        limits: Default::default(),
    })
}

/// Refuses what could not be allocated without swapping.
pub fn check_memory(purpose: &str, bytes: u64, hint: &str) -> Result<()> {
    let available = procfs::bytes("/proc/meminfo", "MemAvailable");
    let Some(available) = available.filter(|&available| available < bytes) else { return Ok(()) };
    let (bytes, available) = (ByteSize(bytes), ByteSize(available));
    let message = format!("{purpose} needs {bytes} of memory, and {available} is available");
    Err(Failure::new(message).with_hint(hint))
}
