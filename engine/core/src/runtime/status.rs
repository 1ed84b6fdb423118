//! What a job's handle and its threads share: the present attempt, the listener's progress, and how
//! the job ended.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use super::config::Listener;
use super::control::links::JobLinks;
use super::control::worker::GRACE;
use super::core::threads::cannot_start;
use super::messages::{JobEvent, Report};
use crate::error::{Error, ErrorKind, Result};
use crate::io::Spawner;
use crate::metrics::JobCounters;

/// A listener with this many events waiting puts periodic checkpoints off, which bounds its queue.
const EVENTS_WAITING_MAX: u64 = 64;

pub(super) struct Status {
    state: Mutex<State>,
    changed: Condvar,
    #[cfg(feature = "tokio")]
    ending: tokio::sync::Notify,
}

struct State {
    /// The links of the latest attempt. Their counters stand for that attempt's identity.
    links: JobLinks,
    /// A cancel, or the listener's panic. Either ends the job for good.
    interruption: Option<Error>,
    /// How many events were queued for the listener, and how many it has been through.
    queued: u64,
    heard: u64,
    is_listening: bool,
    listener_thread: Option<JoinHandle<()>>,
    outcome: Option<Result<()>>,
}

impl Status {
    pub(super) fn new() -> Arc<Self> {
        let state = State {
            links: JobLinks::unconnected(),
            interruption: None,
            queued: 0,
            heard: 0,
            is_listening: false,
            listener_thread: None,
            outcome: None,
        };
        Arc::new(Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            #[cfg(feature = "tokio")]
            ending: tokio::sync::Notify::new(),
        })
    }

    /// Moves `listener` to a thread of its own (I18), and gives one that only queues events for it.
    /// The thread ends when that one is dropped.
    pub(super) fn relay(self: &Arc<Self>, listener: Listener) -> Result<Listener> {
        let ((sender, events), status) = (mpsc::channel(), self.clone());
        self.lock().is_listening = true;
        let listen = move || {
            if let Err(panic) = Error::catch("an event listener", || {
                status.listen(listener, &events);
                Ok(())
            }) {
                status.interrupt(panic);
            }
            status.update(|state| state.is_listening = false);
        };
        let thread = Spawner::like_this_thread().spawn("resurge-events", listen);
        self.lock().listener_thread = Some(thread.map_err(cannot_start)?);
        let status = self.clone();
        Ok(Arc::new(move |event: &JobEvent| {
            status.lock().queued += 1;
            let _ = sender.send(event.clone());
        }))
    }

    fn listen(&self, listener: Listener, events: &mpsc::Receiver<JobEvent>) {
        // A job that was cancelled may end with events still waiting. None is told after its end.
        for event in events.iter().take_while(|_| self.lock().outcome.is_none()) {
            listener(&event);
            self.update(|state| state.heard += 1);
        }
    }

    pub(super) fn is_listener_behind(&self) -> bool {
        let state = self.lock();
        state.is_listening && state.queued - state.heard >= EVENTS_WAITING_MAX
    }

    /// Waits until the listener has been through all events so far. So whoever asked for a
    /// checkpoint learns of it after the listener.
    pub(super) fn await_listener(&self) {
        let queued = self.lock().queued;
        drop(self.wait_while(Duration::MAX, |state| {
            state.is_listening && state.heard < queued && state.outcome.is_none()
        }));
    }

    pub(super) fn with_links<T>(&self, work: impl FnOnce(&JobLinks) -> T) -> T {
        work(&self.lock().links)
    }

    /// Makes the handle talk to a new attempt.
    pub(super) fn connect(&self, links: JobLinks) {
        self.update(|state| {
            if let Some(error) = &state.interruption {
                links.reporter.send(Report::Failed(error.clone()));
            }
            state.links = links;
        });
    }

    /// Lets go of the job's metrics, which a lingering thread must not keep in view.
    pub(super) fn disconnect(&self) {
        self.lock().links = JobLinks::unconnected();
    }

    /// Whether the job has neither ended nor gone on from `attempt` to another.
    pub(super) fn is_current(&self, attempt: &Arc<JobCounters>) -> bool {
        self.lock().is_current(attempt)
    }

    /// Waits until an attempt follows `attempt`, or the job ends. Says whether the job runs again.
    pub(super) fn await_restart(&self, attempt: &Arc<JobCounters>) -> bool {
        self.wait_while(Duration::MAX, |state| state.is_current(attempt)).outcome.is_none()
    }

    /// Ends the job with `error`, whatever its restart policy.
    pub(super) fn interrupt(&self, error: Error) {
        self.update(|state| {
            state.links.reporter.send(Report::Failed(error.clone()));
            state.interruption.get_or_insert(error);
        });
    }

    /// Waits for `time`, but fails as soon as the job is interrupted.
    pub(super) fn pause(&self, time: Duration) -> Result<()> {
        let state = self.wait_while(time, |state| state.interruption.is_none());
        state.interruption.clone().map_or(Ok(()), Err)
    }

    /// Waits for the listener's thread to end, which the caller has allowed by dropping the relay.
    /// Gives the job's outcome, which the listener's panic spoils.
    pub(super) fn finish_listening(&self, outcome: Result<()>) -> Result<()> {
        let is_awaited = |state: &mut State| state.is_listening && state.interruption.is_none();
        drop(self.wait_while(Duration::MAX, is_awaited));
        let mut state = self.wait_while(GRACE, |state| state.is_listening);
        let interruption = state.interruption.clone();
        let ended = state.listener_thread.take().filter(|_| !state.is_listening);
        drop(state);
        ended.map(JoinHandle::join);
        match interruption {
            Some(panic) if panic.kind() == ErrorKind::Panic => outcome.and(Err(panic)),
            _ => outcome,
        }
    }

    pub(super) fn end(&self, outcome: Result<()>) {
        self.update(|state| state.outcome = Some(outcome));
        #[cfg(feature = "tokio")]
        self.ending.notify_waiters();
    }

    /// How the job ended, once it has.
    #[cfg(feature = "tokio")]
    pub(super) async fn ended(&self) -> Result<()> {
        loop {
            // Made before the look, so that an end in between wakes it.
            let ending = self.ending.notified();
            if let Some(outcome) = self.await_end(Duration::ZERO) {
                return outcome;
            }
            ending.await;
        }
    }

    /// How the job ended. `None` if it has not within `timeout`.
    pub(super) fn await_end(&self, timeout: Duration) -> Option<Result<()>> {
        self.wait_while(timeout, |state| state.outcome.is_none()).outcome.clone()
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    fn wait_while(
        &self,
        timeout: Duration,
        condition: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, condition);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_current(&self, attempt: &Arc<JobCounters>) -> bool {
        self.outcome.is_none() && Arc::ptr_eq(&self.links.job_counters, attempt)
    }
}
