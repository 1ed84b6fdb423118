//! At least once: each task's thread sends its records as they come, with no transaction.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::task::Waker;
use std::thread::JoinHandle;

use resurge::{Error, ErrorKind, Result, TaskInfo};

use super::Settings;
use super::producer::Producer;

/// The most buffers that are with the thread before the task stops taking records.
const OUTSTANDING_MAX: usize = 4;

struct Request {
    records: Vec<u8>,
    /// Whether to answer only once the brokers have everything so far.
    flushes: bool,
    waker: Waker,
}

/// The task's end. Dropping it stops the thread and joins it.
pub(super) struct DirectSender {
    requests: Option<Sender<Request>>,
    /// Each buffer comes back empty, to be used again.
    answers: Receiver<Result<Vec<u8>>>,
    spare: Vec<Vec<u8>>,
    outstanding: usize,
    /// How many answers must still come before the latest flush is complete.
    awaited: usize,
    has_ended: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl DirectSender {
    pub(super) fn spawn(settings: &Settings, task: &TaskInfo) -> Result<Self> {
        let ((requests, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
        let (settings, has_ended) = (settings.clone(), Arc::<AtomicBool>::default());
        let flag = Arc::clone(&has_ended);
        let thread = task.spawn("kafka-sink", move || serve(&settings, &inbox, &outbox, &flag))?;
        Ok(Self {
            requests: Some(requests),
            answers,
            spare: Vec::new(),
            outstanding: 0,
            awaited: 0,
            has_ended,
            thread: Some(thread),
        })
    }

    /// Hands `records` over, and leaves an empty buffer in their place.
    pub(super) fn send(&mut self, records: &mut Vec<u8>, flushes: bool, waker: &Waker) {
        let records = std::mem::replace(records, self.spare.pop().unwrap_or_default());
        // If the thread has panicked, `collect` says so.
        let request = Request { records, flushes, waker: waker.clone() };
        let _ = self.requests.as_ref().map(|requests| requests.send(request));
        self.outstanding += 1;
        if flushes {
            self.awaited = self.outstanding;
        }
    }

    pub(super) fn collect(&mut self) -> Result<()> {
        while self.outstanding > 0 {
            match self.answers.try_recv() {
                Ok(buffer) => self.spare.push(buffer?),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => {
                    return Err(Error::new(
                        ErrorKind::Panic,
                        "the Kafka sink's thread has panicked",
                    ));
                }
            }
            (self.outstanding, self.awaited) =
                (self.outstanding - 1, self.awaited.saturating_sub(1));
        }
        Ok(())
    }

    pub(super) fn has_room(&self) -> bool {
        self.outstanding < OUTSTANDING_MAX
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.awaited == 0
    }
}

impl Drop for DirectSender {
    fn drop(&mut self) {
        self.has_ended.store(true, Relaxed);
        self.requests = None;
        // The task is over, and no checkpoint depends on the thread's outcome.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

fn serve(
    settings: &Settings,
    requests: &Receiver<Request>,
    answers: &Sender<Result<Vec<u8>>>,
    has_ended: &AtomicBool,
) {
    let keep_waiting = || match has_ended.load(Relaxed) {
        true => Err(Error::new(ErrorKind::Cancelled, "the task has ended")),
        false => Ok(()),
    };
    let mut producer = Producer::open(settings, false);
    for Request { mut records, flushes, waker } in requests {
        let sent = producer.as_mut().map_err(|error| error.clone()).and_then(|producer| {
            producer.send_all(&records, &keep_waiting)?;
            if flushes { producer.flush(&keep_waiting) } else { producer.check() }
        });
        records.clear();
        // After a failure, no later record may overtake those that were not sent.
        if let Err(error) = &sent {
            producer = Err(error.clone());
        }
        let _ = answers.send(sent.map(|()| records));
        waker.wake();
    }
}
