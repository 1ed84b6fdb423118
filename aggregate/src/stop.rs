//! SIGINT and SIGTERM: a last checkpoint or a savepoint, and a clean exit.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use resurge::Job;
use resurge_cli::{Failure, Result, interrupt};

use super::progress::Progress;

/// Launchers such as `timeout` signal both the process and its group, so a second signal within
/// this time is not a second request.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

pub(crate) enum Ending {
    Finished,
    Stopped,
    /// Another of the job's processes got the signal.
    StoppedElsewhere,
}

pub(crate) struct Signals(Arc<AtomicBool>);

impl Signals {
    pub(crate) fn catch() -> Result<Self> {
        interrupt::stop_flag().map(Self)
    }

    /// Whether a signal has arrived since the last call.
    fn take(&self) -> bool {
        self.0.swap(false, Ordering::Relaxed)
    }
}

/// Waits for the job to finish, or stops it at a signal. A later signal gives up the stop.
pub(crate) fn wait(
    job: &Job,
    signals: &Signals,
    savepoint: Option<&Path>,
    progress: &Progress,
) -> Result<Ending> {
    if let Some(outcome) = progress.follow(job, || signals.take()) {
        return outcome.map(|()| ending_without_signal(progress));
    }
    progress.print("stopping; signal again to quit without waiting");
    let start = Instant::now();
    thread::scope(|scope| {
        let stopper = scope.spawn(|| stop(job, savepoint));
        let mut is_given_up = false;
        progress.follow(job, || {
            is_given_up = signals.take() && start.elapsed() > DUPLICATE_WINDOW;
            is_given_up || stopper.is_finished()
        });
        if is_given_up {
            quit("the stop was complete");
        }
        stopper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn ending_without_signal(progress: &Progress) -> Ending {
    if progress.is_unfinished() { Ending::StoppedElsewhere } else { Ending::Finished }
}

/// Exits at once, because a savepoint's copy or a wait for other processes cannot be cancelled. To
/// the job this is a crash.
fn quit(before: &str) -> ! {
    let failure = Failure::new(format!("quit before {before}"));
    failure.with_hint("the same command, which resumes from the last checkpoint").report();
    std::process::exit(1)
}

/// Runs `start`, and quits on a signal if it takes long. After a quick start, the signal stays
/// pending and stops the job in good order.
pub(crate) fn starting<T>(signals: &Signals, start: impl FnOnce() -> T) -> T {
    const POLL_EVERY: Duration = Duration::from_secs(2);
    thread::scope(|scope| {
        let (_started, waiting) = mpsc::channel::<()>();
        scope.spawn(move || {
            while waiting.recv_timeout(POLL_EVERY) == Err(RecvTimeoutError::Timeout) {
                if signals.take() {
                    quit("the job had started");
                }
            }
        });
        start()
    })
}

fn stop(job: &Job, savepoint: Option<&Path>) -> Result<Ending> {
    let Some(folder) = savepoint else { return Ok(job.stop().map(|()| Ending::Stopped)?) };
    let Err(error) = job.stop_with_savepoint(folder) else { return Ok(Ending::Stopped) };
    if let Some(outcome) = job.wait_timeout(Duration::ZERO) {
        return Ok(outcome.map(|()| Ending::Finished)?);
    }
    job.stop()?;
    Err(Failure::new(format!("no savepoint was written: {error}")).with_hint(
        "the job has stopped at a checkpoint; resume it with another --savepoint-on-stop",
    ))
}
