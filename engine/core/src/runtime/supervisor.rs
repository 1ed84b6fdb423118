//! Runs one attempt of a job after another on the control thread, as its restart policy allows.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::control::lingering;
use super::control::worker::{GRACE, Worker};
use super::messages::JobEvent;
use super::start::{Attempt, Launcher};
use crate::error::{Error, ErrorKind, Result};

/// Failures no longer count as being in a row once an attempt has lasted this long, and has
/// completed this many checkpoints. Its first is taken at once, so that one shows no progress.
const HEALTHY_AFTER: Duration = Duration::from_secs(60);
const HEALTHY_CHECKPOINTS: u64 = 2;
/// How often a restart that is waiting for something else looks for a cancel.
const RECHECK: Duration = Duration::from_millis(10);

pub(super) struct Supervisor {
    launcher: Launcher,
    /// The latest attempt number that this job has claimed in its state folder.
    claimed: u64,
    /// The tries at a restart since the job was last healthy.
    retries: u32,
    restarts: u64,
}

impl Supervisor {
    pub(super) fn new(mut launcher: Launcher, claimed: u64) -> Self {
        // The first attempt has stored its origin as a checkpoint. A restart must resume, even if
        // another savepoint has taken that one's place.
        launcher.config.origin = None;
        Self { launcher, claimed, retries: 0, restarts: 0 }
    }

    /// Returns when the job has ended for good.
    pub(super) fn run(mut self, mut attempt: Attempt) -> Result<()> {
        loop {
            let (began, counters) = (self.launcher.clock.now(), attempt.links.job_counters.clone());
            let Err(error) = attempt.run() else { return Ok(()) };
            if self.launcher.clock.now() >= began + HEALTHY_AFTER
                && counters.checkpoints.get() >= HEALTHY_CHECKPOINTS
            {
                self.retries = 0;
            }
            // A job that failed in its last commit has nothing left to do once the sinks recover.
            let Some(next) = self.restart_after(error)? else { return Ok(()) };
            attempt = next;
            self.restarts += 1;
            attempt.links.job_counters.restarts.set(self.restarts);
            self.launcher.status.connect(attempt.links.clone());
        }
    }

    /// Tries to restore the job until that works, or the policy or a cancel says no more.
    fn restart_after(&mut self, mut error: Error) -> Result<Option<Attempt>> {
        loop {
            let Launcher { config, status, .. } = &self.launcher;
            let delay = config.restarts.delay(self.retries);
            let is_wanted = may_pass(&error) && status.pause(Duration::ZERO).is_ok();
            let Some(delay) = delay.filter(|_| is_wanted) else { return Err(error) };
            self.retries += 1;
            config.tell(&JobEvent::Restarting { error, delay });
            status.pause(delay)?;
            match self.await_lingering_work().and_then(|()| self.launch()) {
                Ok(attempt) => return Ok(attempt),
                Err(next) => error = next,
            }
        }
    }

    fn await_lingering_work(&self) -> Result<()> {
        let Launcher { config, clock, status, .. } = &self.launcher;
        let dir = config.state_dir.as_deref().expect("restarts need a state folder");
        let deadline = clock.now().saturating_add(config.checkpoint_timeout);
        while !lingering::await_end(dir, RECHECK) {
            status.pause(Duration::ZERO)?;
            if clock.now() >= deadline {
                return Err(lingering::still_busy(ErrorKind::Other, dir));
            }
        }
        Ok(())
    }

    /// A start calls the job's connectors and waits for other processes, so it runs on a worker
    /// while this thread watches for a cancel (I18).
    fn launch(&mut self) -> Result<Option<Attempt>> {
        let (launcher, claimed) = (self.launcher.clone(), self.claimed);
        let ((sender, launched), mut worker) = (mpsc::channel(), Worker::new("resurge-restart"));
        worker.run(move || {
            let storage = launcher.storage();
            let attempt = Error::catch("a restart", || {
                let is_leader = launcher.config.rank_and_processes().0 == 0;
                if let (Some(folder), true) = (&storage.folder, is_leader) {
                    // The job may have failed before it noticed its successor (I13).
                    folder.check_owner(claimed)?;
                }
                Ok(launcher.launch(&storage)?.1)
            });
            let _ = sender.send((storage.claimed(), attempt));
        })?;
        let interruption = loop {
            match launched.recv_timeout(RECHECK) {
                Ok((claimed, attempt)) => {
                    self.claimed = self.claimed.max(claimed);
                    worker.finish(Duration::MAX);
                    return attempt;
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => unreachable!("the worker always answers"),
            }
            if let Err(interruption) = self.launcher.status.pause(Duration::ZERO) {
                break interruption;
            }
        };
        // An attempt that nobody receives is dropped, which cancels it.
        drop(launched);
        let busy = Vec::from_iter(worker.finish(GRACE));
        lingering::leave(busy, self.launcher.config.state_dir.as_deref(), None);
        Err(interruption)
    }
}

/// Whether a restore could get past this error. Bad input, settings and stored data stay as they
/// are, and a folder that is locked has another owner.
fn may_pass(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Io | ErrorKind::Peer | ErrorKind::Panic | ErrorKind::Other)
}
