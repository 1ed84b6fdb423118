//! Real time, real sleep and real threads: all that the simulator replaces besides the disk.
#![allow(clippy::disallowed_methods)]

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::sync::Signal;

/// Time since the job started.
#[derive(Clone, Copy)]
pub(crate) struct Clock(Instant);

impl Clock {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(self) -> Duration {
        self.0.elapsed()
    }
}

/// Gives [`wall_time`], or the simulator's.
pub(crate) type WallClock = Arc<dyn Fn() -> Duration + Send + Sync>;

/// The time since the epoch. It may jump, so no protocol waits for it.
pub(crate) fn wall_time() -> Duration {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// Where a core sleeps. It is an eventfd, so that one wait can cover the ring as well.
pub(crate) struct Parker(OwnedFd);

impl Parker {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?))
    }

    /// Sleeps until the signal is raised, the time is up, or one of the `others` is readable or,
    /// if it comes with `true`, writable. It may end early.
    pub(crate) fn park<'a>(
        &'a self,
        others: impl IntoIterator<Item = (BorrowedFd<'a>, bool)>,
        timeout: Option<Duration>,
    ) {
        let own = self.0.as_fd();
        let flags =
            |writable| if writable { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let all = [(own, false)].into_iter().chain(others);
        let mut watched: Vec<_> =
            all.map(|(fd, writable)| PollFd::from_borrowed_fd(fd, flags(writable))).collect();
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        if poll(&mut watched, timeout.as_ref()).is_ok() && !watched[0].revents().is_empty() {
            let _ = rustix::io::read(own, &mut [0; 8]);
        }
    }
}

impl Signal for Parker {
    fn raise(&self) {
        // The write fails only when the counter is full, and then the core will wake anyway.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

/// Starts threads that may run wherever the job's creator could, even when asked from a pinned core.
#[derive(Clone)]
pub(crate) struct Spawner(Option<CpuSet>);

impl Spawner {
    pub(crate) fn like_this_thread() -> Self {
        Self(sched_getaffinity(None).ok())
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<JoinHandle<T>> {
        let allowed = self.0;
        Builder::new().name(name.replace('\0', "")).spawn(move || {
            if let Some(allowed) = allowed {
                let _ = sched_setaffinity(None, &allowed);
            }
            work()
        })
    }

    pub(super) fn cpu_set(&self) -> libc::cpu_set_t {
        // SAFETY: a CPU set is an array of integers, and all zeros is the empty set.
        let mut set = unsafe { std::mem::zeroed() };
        for cpu in 0..CpuSet::MAX_CPU.min(libc::CPU_SETSIZE as usize) {
            if self.0.is_none_or(|allowed| allowed.is_set(cpu)) {
                // SAFETY: `cpu` is within the set.
                unsafe { libc::CPU_SET(cpu, &mut set) };
            }
        }
        set
    }
}
