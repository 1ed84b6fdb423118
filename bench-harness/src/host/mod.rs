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

pub use allocator::track_heap;
pub use engine::{io_name, probe_engine};
pub use holdings::holdings;
pub use limits::limits;
pub use state_folder::StateFolder;
pub use storage::{bytes_under, files_under, scratch_in};
pub use usage::{Moment, Usage, peak_rss_bytes};

use crate::cli::Result;
pub use crate::cli::cores;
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

/// What can be allocated without swapping.
pub fn available_memory_bytes() -> Option<u64> {
    procfs::bytes("/proc/meminfo", "MemAvailable")
}
