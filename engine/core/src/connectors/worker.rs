//! A thread that serves one task. Buffers go out to it over one wait-free ring and come back over
//! another. The core wakes the thread by unparking it, and the thread wakes the task by its waker.
#![allow(clippy::disallowed_methods, reason = "a blocking connector runs in real time")]

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use atomic_waker::AtomicWaker;
use rtrb::{Consumer, Producer, RingBuffer};

use crate::{Error, ErrorKind, Result, TaskInfo};

/// The most buffers that can be with the thread. Each ring holds this many, so neither overflows.
pub(super) const BUFFERS: usize = 4;

#[derive(Default)]
struct Signals {
    task: AtomicWaker,
    /// Set by the core when it will send and receive no more.
    stop: AtomicBool,
    /// Set by the thread when it ends, even by a panic.
    ended: AtomicBool,
}

impl Signals {
    fn check(&self) -> Result<()> {
        match self.stop.load(Ordering::Acquire) {
            true => Err(Error::new(ErrorKind::Cancelled, "the task has ended")),
            false => Ok(()),
        }
    }
}

/// The task's end of the rings. Dropping it stops the thread and joins it.
pub(super) struct TaskEnd<T> {
    outbound: Producer<T>,
    inbound: Consumer<T>,
    outstanding: usize,
    signals: Arc<Signals>,
    thread: Option<JoinHandle<Result<()>>>,
}

pub(super) enum Reply<T> {
    Buffer(T),
    /// The waker fires when there is more.
    NotYet,
    Ended,
}

impl<T: Send + 'static> TaskEnd<T> {
    pub(super) fn spawn(
        task: &TaskInfo,
        name: &str,
        work: impl FnOnce(WorkerEnd<T>) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (outbound, requests) = RingBuffer::new(BUFFERS);
        let (replies, inbound) = RingBuffer::new(BUFFERS);
        let signals = Arc::<Signals>::default();
        let end = WorkerEnd { requests, replies, signals: Arc::clone(&signals) };
        let thread = task.spawn(name, move || work(end))?;
        Ok(Self { outbound, inbound, outstanding: 0, signals, thread: Some(thread) })
    }

    /// How many buffers were sent and have not been received back.
    pub(super) fn outstanding(&self) -> usize {
        self.outstanding
    }

    pub(super) fn send(&mut self, buffer: T) {
        assert!(self.outbound.push(buffer).is_ok(), "the thread has more than {BUFFERS} buffers");
        self.outstanding += 1;
        if let Some(handle) = &self.thread {
            handle.thread().unpark();
        }
    }

    /// Takes the next reply. The thread's error comes after every buffer that it gave back.
    pub(super) fn receive(&mut self, waker: &Waker) -> Result<Reply<T>> {
        self.signals.task.register(waker);
        // Read the flag before the ring, so that an ended thread's last buffer cannot be missed.
        let ended = self.signals.ended.load(Ordering::Acquire);
        if let Ok(buffer) = self.inbound.pop() {
            self.outstanding -= 1;
            return Ok(Reply::Buffer(buffer));
        }
        if !ended {
            return Ok(Reply::NotYet);
        }
        if let Some(handle) = self.thread.take() {
            handle.join().map_err(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
                Error::new(ErrorKind::Panic, format!("a connector panicked: {text}"))
            })??;
        }
        Ok(Reply::Ended)
    }
}

impl<T> Drop for TaskEnd<T> {
    fn drop(&mut self) {
        if let Some(handle) = self.thread.take() {
            self.signals.stop.store(true, Ordering::Release);
            handle.thread().unpark();
            // Ignore the thread's result: the task is over, and no checkpoint depends on it.
            let _ = handle.join();
        }
    }
}

/// The worker thread's end of the rings.
pub(super) struct WorkerEnd<T> {
    requests: Consumer<T>,
    replies: Producer<T>,
    signals: Arc<Signals>,
}

impl<T> WorkerEnd<T> {
    /// Waits for a buffer. Fails with [`ErrorKind::Cancelled`] once the task is gone.
    pub(super) fn take(&mut self) -> Result<T> {
        loop {
            self.signals.check()?;
            match self.requests.pop() {
                Ok(buffer) => return Ok(buffer),
                Err(_) => thread::park(),
            }
        }
    }

    /// Sleeps for `time`, but fails as soon as the task is gone.
    pub(super) fn pause(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()) {
            self.signals.check()?;
            thread::park_timeout(left);
        }
        Ok(())
    }

    /// A check that fails once the task is gone.
    pub(super) fn end_check(&self) -> impl Fn() -> Result<()> + use<T> {
        let signals = Arc::clone(&self.signals);
        move || signals.check()
    }

    pub(super) fn give_back(&mut self, buffer: T) {
        assert!(self.replies.push(buffer).is_ok(), "more buffers came back than were sent");
        self.signals.task.wake();
    }
}

impl<T> Drop for WorkerEnd<T> {
    fn drop(&mut self) {
        self.signals.ended.store(true, Ordering::Release);
        self.signals.task.wake();
    }
}
