//! What a job asks of the system, and what it gets.

use bytesize::ByteSize;

use super::budget::Budget;
use super::memory_limit::usable_memory;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::Graph;
use crate::io::{Disk, Uring};
use crate::memory::SEGMENT_BYTES;
use crate::runtime::config::{Config, IoMode};

/// What a job got from the system it runs on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Platform {
    /// The back end in use, which is never [`IoMode::Auto`]. It is io_uring only if every core has a ring.
    pub io: IoMode,
    /// Threads that run tasks.
    pub cores: usize,
    /// Tasks per stage.
    pub parallelism: usize,
    /// All slabs together.
    pub memory_bytes: u64,
    /// The most that keyed state may hold in memory.
    pub state_memory_bytes: u64,
    /// Whether the slabs are locked in memory.
    pub memory_locked: bool,
    /// Whether the slabs are registered with io_uring.
    pub buffers_registered: bool,
    /// Whether each thread is pinned to a core.
    pub pinned: bool,
    /// A sentence for each thing that was refused and done without, and one if the job had already
    /// finished.
    pub notices: Vec<String>,
}

/// Finds out what can be known before any core starts, and refuses what cannot work.
pub(crate) fn survey(graph: &Graph, config: &Config, disk: &dyn Disk) -> Result<Platform> {
    let slabs = Budget::new(graph, config, SEGMENT_BYTES).slabs(config.memory_bytes)?;
    let memory_bytes = slabs.iter().map(|&segments| (segments * SEGMENT_BYTES) as u64).sum();
    check_memory(memory_bytes, usable_memory())?;
    if let Some(dir) = &config.spill_dir {
        disk.create_dir(dir).map_err(|cause| Error::io("create", dir, cause))?;
    }
    let mut notices = Vec::new();
    let io = match (config.io != IoMode::Blocking).then(Uring::ring) {
        Some(Ok(_)) => IoMode::Uring,
        Some(Err(cause)) if config.io == IoMode::Uring => {
            return Err(Error::new(
                ErrorKind::Config,
                format!("io_uring is not available: {cause}"),
            )
            .with_hint("the automatic or the blocking back end"));
        }
        Some(Err(cause)) => {
            notices
                .push(format!("io_uring is not available ({cause}), so helper threads do the I/O"));
            IoMode::Blocking
        }
        None => IoMode::Blocking,
    };
    Ok(Platform {
        io,
        cores: config.threads(),
        parallelism: config.tasks(),
        memory_bytes,
        state_memory_bytes: config.state_memory_bytes.unwrap_or(u64::MAX),
        memory_locked: true,
        buffers_registered: io == IoMode::Uring,
        pinned: config.pin,
        notices,
    })
}

/// Slabs are touched at once, so beyond the limit the kernel would kill the process without a word.
fn check_memory(bytes: u64, limit: u64) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    let (bytes, limit) = (ByteSize(bytes), ByteSize(limit));
    let message = format!(
        "the job would take {bytes} of memory, more than this machine has for it, which is {limit}"
    );
    Err(Error::new(ErrorKind::Config, message).with_hint("less memory, or a lower parallelism"))
}

/// What the system granted one core.
pub(crate) struct CoreGrants {
    pub pinned: bool,
    pub has_ring: bool,
    pub locked: bool,
    pub registered: bool,
}

impl CoreGrants {
    pub(crate) fn add_to(self, platform: &mut Platform) {
        if platform.io == IoMode::Uring && !self.has_ring {
            (platform.io, platform.buffers_registered) = (IoMode::Blocking, false);
            let notice = "a core was refused an io_uring (ulimit -l, ulimit -n), so helper threads do its I/O";
            platform.notices.push(notice.to_owned());
        }
        let mut lose = |feature: &mut bool, granted: bool, notice: &str| {
            if *feature && !granted {
                *feature = false;
                platform.notices.push(notice.to_owned());
            }
        };
        lose(&mut platform.pinned, self.pinned, "the system refused to pin the cores");
        let notice = "the job's memory is over the limit on locked memory (ulimit -l), so it may be swapped out";
        lose(&mut platform.memory_locked, self.locked, notice);
        let notice = "io_uring refused to register the job's memory (ulimit -l), so reads cost a little more";
        lose(&mut platform.buffers_registered, self.registered, notice);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_core_without_a_ring_is_reported() {
        let mut platform = Platform {
            io: IoMode::Uring,
            cores: 3,
            parallelism: 3,
            memory_bytes: 0,
            state_memory_bytes: 0,
            memory_locked: true,
            buffers_registered: true,
            pinned: true,
            notices: Vec::new(),
        };
        for has_ring in [true, false, false] {
            CoreGrants { pinned: true, has_ring, locked: true, registered: has_ring }
                .add_to(&mut platform);
        }
        assert_eq!((platform.io, platform.buffers_registered), (IoMode::Blocking, false));
        assert!(
            matches!(&platform.notices[..], [notice] if notice.contains("refused an io_uring"))
        );
    }

    #[test]
    fn slabs_beyond_a_cgroups_limit_are_refused_with_both_figures() {
        check_memory(64 << 20, 64 << 20).unwrap();
        let message = check_memory(512 << 20, 64 << 20).unwrap_err().to_string();
        assert!(message.contains("512.0 MiB") && message.contains("64.0 MiB"), "{message}");
    }
}
