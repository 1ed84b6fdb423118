//! The back end for kernels that refuse io_uring: blocking calls on unpinned helper threads.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use super::backend::{Backend, Op, Outcome, Request};
use super::disk::{Disk, Mode};
use super::park::Spawner;
use crate::sync::Doorbell;

pub struct Blocking {
    disk: Arc<dyn Disk>,
    /// Reads and writes take the last lane. With two, they never wait behind a sync.
    lanes: Vec<mpsc::Sender<(usize, Request)>>,
    helpers: Vec<JoinHandle<()>>,
    outcomes: mpsc::Receiver<(usize, Outcome)>,
    from_cache: Vec<(usize, Outcome)>,
}

impl Blocking {
    pub fn start(
        lanes: usize,
        disk: &Arc<dyn Disk>,
        doorbell: &Arc<Doorbell>,
        spawner: &Spawner,
    ) -> io::Result<Self> {
        let (finished, outcomes) = mpsc::channel();
        let (senders, helpers, from_cache) = Default::default();
        let mut backend =
            Self { disk: disk.clone(), lanes: senders, helpers, outcomes, from_cache };
        for _ in 0..lanes {
            let (lane, requests) = mpsc::channel::<(usize, Request)>();
            let (disk, doorbell, finished) = (disk.clone(), doorbell.clone(), finished.clone());
            backend.lanes.push(lane);
            backend.helpers.push(spawner.spawn("resurge-io", move || {
                for (id, request) in requests {
                    // The receiver is gone only after the last request.
                    let _ = finished.send((id, request.perform(&*disk)));
                    doorbell.ring();
                }
            })?);
        }
        Ok(backend)
    }

    /// A trip to a helper costs more than a read from the page cache.
    fn try_cache(&self, request: Request) -> Result<Outcome, Request> {
        match request {
            Request::Open(ref path, Mode::Read) => {
                self.disk.open_cached(path).map(|file| Outcome::Opened(Ok(file))).ok_or(request)
            }
            Request::Do(file, Op::Read { offset, mut into, done }) => {
                let read = file.read_cached(&mut into.whole()[done..], offset + done as u64);
                let op = Op::Read { offset, into, done };
                match read {
                    Some(bytes) => Ok(Outcome::Done(op, Ok(bytes))),
                    None => Err(Request::Do(file, op)),
                }
            }
            _ => Err(request),
        }
    }
}

impl Backend for Blocking {
    fn submit(&mut self, id: usize, request: Request) {
        match self.try_cache(request) {
            Ok(outcome) => self.from_cache.push((id, outcome)),
            Err(request) => {
                let transfers =
                    matches!(request, Request::Do(_, Op::Read { .. } | Op::Write { .. }));
                let lane = if transfers { self.lanes.len() - 1 } else { 0 };
                self.lanes[lane].send((id, request)).expect("helpers outlive their lanes");
            }
        }
    }

    fn reap(&mut self, wait: bool, finished: &mut Vec<(usize, Outcome)>) {
        finished.append(&mut self.from_cache);
        finished.extend(self.outcomes.try_iter());
        if wait && finished.is_empty() {
            finished.push(self.outcomes.recv().expect("helpers outlive their lanes"));
        }
    }
}

impl Drop for Blocking {
    fn drop(&mut self) {
        self.lanes.clear();
        for helper in self.helpers.drain(..) {
            let _ = helper.join();
        }
    }
}
