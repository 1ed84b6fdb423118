//! How a task tells the harness how far it has come.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Job;

const REPORT_EVERY_US: u64 = 5_000;

/// One datagram.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub task: usize,
    pub tasks: usize,
    pub pid: u32,
    /// Rises each time that the task is started anew.
    pub instance: u64,
    pub time_us: u64,
    /// Processed since its last report.
    pub records: u64,
    /// The task has processed all its records below this number.
    pub next: Option<u64>,
}

/// Microseconds since the epoch. Unlike a monotonic clock, every language reads this one alike.
pub fn now_us() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}

/// Each task has a clone, which takes its number at its first record.
#[derive(Clone)]
pub(crate) struct Reporter {
    socket: Arc<UdpSocket>,
    /// The next free number among this process's, and the step to the one after it.
    numbers: (Arc<AtomicUsize>, usize),
    progress: Progress,
    splits: u64,
    is_on_topics: bool,
    is_silent: bool,
    /// For each split, the number after its latest record here.
    reached: Vec<u64>,
}

impl Reporter {
    pub(crate) fn new(
        job: &Job,
        tasks: usize,
        (rank, processes): (usize, usize),
    ) -> std::io::Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        socket.connect((Ipv4Addr::LOCALHOST, job.progress_port))?;
        let (pid, instance) = (std::process::id(), now_us());
        Ok(Self {
            socket: socket.into(),
            numbers: (Arc::new(rank.into()), processes),
            progress: Progress {
                task: 0,
                tasks,
                pid,
                instance,
                time_us: 0,
                records: 0,
                next: None,
            },
            splits: job.splits,
            is_on_topics: job.topics.is_some(),
            is_silent: job.backlog() > 0,
            reached: Vec::new(),
        })
    }

    #[inline]
    pub(crate) fn processed(&mut self, [number, key]: [u64; 2]) {
        if self.is_silent {
            return;
        }
        if self.reached.is_empty() {
            self.progress.task = self.numbers.0.fetch_add(self.numbers.1, Relaxed);
            self.reached = vec![number; self.splits as usize];
        }
        let split = if self.is_on_topics { key } else { number } % self.splits;
        self.reached[split as usize] = number + 1;
        self.progress.records += 1;
        let now = now_us();
        if now >= self.progress.time_us + REPORT_EVERY_US {
            (self.progress.time_us, self.progress.next) = (now, self.reached.iter().copied().min());
            // The harness fails the run if it hears nothing.
            let _ =
                self.socket.send(&serde_json::to_vec(&self.progress).expect("it is plain data"));
            self.progress.records = 0;
        }
    }
}
