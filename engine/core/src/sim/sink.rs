//! A two-phase sink on simulated storage, which notices output that is lost or published twice.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::world::{Shared, World};
use crate::{Context, Error, ErrorKind, Result, Sink, SinkWriter, TaskInfo};

/// What a simulated job publishes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Fact {
    Passed {
        split: usize,
        position: usize,
    },
    /// An episode that was still open at the end of input.
    Open {
        step: usize,
        key: u64,
        split: usize,
        length: u32,
    },
    /// An item that a step had held in its state.
    Released {
        step: usize,
        split: usize,
        position: usize,
    },
    Tally {
        step: usize,
        key: u64,
        count: u64,
    },
    Window {
        key: u64,
        start: i64,
        end: i64,
        count: u64,
    },
    Total {
        start: i64,
        count: u64,
    },
    Late,
    /// An item, and how many its key had had since its state last expired.
    Alive {
        split: usize,
        position: usize,
        length: usize,
    },
    SetAside {
        step: usize,
        split: usize,
        position: usize,
    },
}

#[derive(Clone)]
pub(super) struct PublishedLog {
    pub world: World,
    /// A batch is identified by its index here.
    batches: Shared<Vec<Batch>>,
}

struct Batch {
    sink: String,
    facts: Vec<Fact>,
    status: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Unsynced,
    Durable,
    Published,
    Discarded,
}

impl PublishedLog {
    pub(super) fn new(world: World) -> Self {
        Self { world, batches: Shared::new(Vec::new()) }
    }

    pub(super) fn sink(&self, name: &str) -> SimSink {
        SimSink { published_log: self.clone(), name: name.to_owned() }
    }

    /// How often each fact has been published.
    pub(super) fn published(&self) -> BTreeMap<Fact, u32> {
        let mut counts = BTreeMap::new();
        for batch in self.batches.get().iter().filter(|batch| batch.status == Status::Published) {
            batch.facts.iter().for_each(|&fact| *counts.entry(fact).or_default() += 1);
        }
        counts
    }

    fn operate(&self, what: &str) -> Result<()> {
        self.world
            .operate(what, false)
            .map_err(|cause| Error::io(what, Path::new("the output"), cause))
    }
}

#[derive(Clone)]
pub(super) struct SimSink {
    published_log: PublishedLog,
    name: String,
}

impl Sink for SimSink {
    type Record = Fact;
    type Pending = usize;
    type Writer = Writer;

    fn recover(&self, pending: Option<Vec<usize>>) -> Result<()> {
        self.commit(pending.unwrap_or_default())?;
        self.published_log.operate("sweep")?;
        for batch in self.published_log.batches.get().iter_mut() {
            if batch.sink == self.name && batch.status != Status::Published {
                batch.status = Status::Discarded;
            }
        }
        Ok(())
    }

    fn commit(&self, pending: Vec<usize>) -> Result<()> {
        for number in pending {
            let world = &self.published_log.world;
            if world.inject(world.faults().failed_commits) {
                return Err(Error::new(ErrorKind::Io, "an injected fault in a commit"));
            }
            self.published_log.operate("publish")?;
            let status = &mut self.published_log.batches.get()[number].status;
            if !matches!(status, Status::Durable | Status::Published) {
                return Err(violation(format!("a checkpoint commits output that is {status:?}")));
            }
            *status = Status::Published;
        }
        Ok(())
    }

    fn open(&self, _: &TaskInfo) -> Result<Writer> {
        let (facts, unsynced, synced_at, ready_at) = Default::default();
        let capacity = self.published_log.world.faults().sink_capacity;
        Ok(Writer { sink: self.clone(), capacity, facts, unsynced, synced_at, ready_at })
    }
}

/// The error for a broken invariant. No injected fault gives this kind, so it is never excused.
pub(super) fn violation(message: String) -> Error {
    Error::new(ErrorKind::Input, message)
}

pub(super) struct Writer {
    sink: SimSink,
    capacity: Option<usize>,
    facts: Vec<Fact>,
    unsynced: Vec<usize>,
    synced_at: Duration,
    ready_at: Duration,
}

impl SinkWriter for Writer {
    type Record = Fact;
    type Pending = usize;

    fn write(&mut self, fact: Fact) -> Result<()> {
        if self.sink.published_log.world.one_in(50) {
            self.ready_at = self.sink.published_log.world.soon(5_000);
        }
        self.sink.published_log.world.count_written();
        self.facts.push(fact);
        Ok(())
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        Ok(has_come(self.ready_at, cx))
    }

    fn is_full(&self) -> bool {
        self.capacity.is_some_and(|capacity| self.facts.len() >= capacity)
    }

    fn prepare(&mut self) -> Result<Option<usize>> {
        if self.facts.is_empty() {
            return Ok(None);
        }
        let (mut batches, facts) =
            (self.sink.published_log.batches.get(), std::mem::take(&mut self.facts));
        self.unsynced.push(batches.len());
        batches.push(Batch { sink: self.sink.name.clone(), facts, status: Status::Unsynced });
        self.synced_at = self.sink.published_log.world.soon(3_000);
        Ok(self.unsynced.last().copied())
    }

    fn poll_durable(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        if !has_come(self.synced_at, cx) {
            return Ok(false);
        }
        for number in self.unsynced.drain(..) {
            self.sink.published_log.operate("sync")?;
            self.sink.published_log.batches.get()[number].status = Status::Durable;
        }
        Ok(true)
    }
}

fn has_come(time: Duration, cx: &mut Context<'_>) -> bool {
    if time > cx.now() {
        cx.wake_at(time);
    }
    time <= cx.now()
}
