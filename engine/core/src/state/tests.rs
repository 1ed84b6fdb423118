//! Tables, keepers and their chains against a `BTreeMap`, through seeded histories.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use super::{Saved, StateCheckpointer, Stored, Table};
use crate::ids::{BucketIndex, CheckpointId, GroupRange, TaskId};
use crate::io::{Backend, Io, LocalDisk, Op, Outcome, Request, block};
use crate::metrics::Rare;
use crate::record::hash_key;
use crate::store::{Contents, Extent, FileId, Name, StoreHandle};
use crate::testing::{SEGMENT_BYTES, pool};

const KEYS: u64 = 3000;

/// A value repeats its key, since a table lists only values.
type Value = (u64, Vec<u8>);
type Model = BTreeMap<u64, Vec<u8>>;

/// Finishes requests only when polled, so that a seed gives the same history twice. Nothing here
/// loses power, so it skips the syncs.
#[derive(Default)]
struct InStep(Vec<(usize, Request)>);

impl Backend for InStep {
    fn submit(&mut self, id: usize, request: Request) {
        self.0.push((id, request));
    }

    fn reap(&mut self, _wait: bool, finished: &mut Vec<(usize, Outcome)>) {
        finished.extend(self.0.drain(..).map(|(id, request)| match request {
            Request::Do(_, Op::Sync) => (id, Outcome::Done(Op::Sync, Ok(0))),
            request => (id, request.perform(&LocalDisk)),
        }));
    }
}

struct Task {
    table: Table<u64, Option<Value>>,
    checkpointer: StateCheckpointer,
}

impl Task {
    fn new(store: &StoreHandle, stored: &[Extent], groups: GroupRange) -> Self {
        let (staging, share) = (pool(8).account(8), Extent::share(stored, groups));
        let checkpointer =
            StateCheckpointer::new(store.clone(), staging, groups, share, Arc::default());
        Self { table: Table::new(groups), checkpointer }
    }

    fn load(&mut self, io: &Io) {
        while !self.checkpointer.is_loaded() {
            self.checkpointer.load(&mut self.table).unwrap();
            io.poll();
        }
    }
}

fn contents(tasks: &[Task]) -> Model {
    let values = tasks.iter().flat_map(|task| task.table.values());
    let found: Model = values.map(|(_, value)| value.clone().unwrap()).collect();
    assert_eq!(
        found.len(),
        tasks.iter().map(|task| task.table.entries()).sum::<usize>(),
        "a key is twice"
    );
    found
}

struct Job {
    seed: u64,
    rng: fastrand::Rng,
    store: StoreHandle,
    tasks: Vec<Task>,
    model: Model,
    latest: CheckpointId,
    /// The last completed checkpoint, its chain, and the model at its barrier.
    completed: (CheckpointId, Vec<Extent>, Model),
    inline_payloads: usize,
    given_up_while_saving: usize,
}

impl Job {
    fn below(&mut self, limit: u64) -> u64 {
        self.rng.u64(..limit)
    }

    fn restore(&mut self) {
        let parallelism = 1 + self.below(4) as usize;
        let task = |index| GroupRange::of_task(index, parallelism);
        let tasks = (0..parallelism).map(|i| Task::new(&self.store, &self.completed.1, task(i)));
        self.tasks = tasks.collect();
        self.model = self.completed.2.clone();
        if self.below(2) == 0 {
            self.checkpoint(0);
        }
        self.tasks.iter_mut().for_each(|task| task.load(&self.store.io));
        assert!(contents(&self.tasks) == self.model, "seed {}: restored wrongly", self.seed);
    }

    /// Reads, writes or deletes one key.
    fn touch(&mut self) {
        // A few hot keys are created, deleted and created again within one epoch.
        let keys = if self.below(4) == 0 { 8 } else { KEYS };
        let (key, tag) = (self.below(keys), self.rng.u64(..).to_le_bytes());
        let old = self.model.get(&key).cloned();
        let new = match self.below(200) {
            0..20 => old.clone(),
            20..70 => None,
            70 => Some(tag.repeat(SEGMENT_BYTES / 4)),
            _ => Some(tag[..3].to_vec()),
        };
        let hash = hash_key(&key).unwrap();
        let owner = hash.task(self.tasks.len());
        let table = &mut self.tasks[owner].table;
        let changed = table.update(hash, table.find(hash, &key), |_, value, before_change| {
            assert_eq!(value.as_ref().map(|value| &value.1), old.as_ref(), "seed {}", self.seed);
            if new != old {
                before_change.into_iter().for_each(|show| show(value));
                *value = new.clone().map(|bytes| (key, bytes));
            }
        });
        changed.unwrap();
        match new {
            Some(bytes) => self.model.insert(key, bytes),
            None => self.model.remove(&key),
        };
    }

    /// Removes an entry as the emission at the end of input does.
    fn pop(&mut self) {
        let mut cursor = BucketIndex { shard: self.below(256) as u32, bucket: 0 };
        if let Some((key, value)) = self.tasks[0].table.pop(&mut cursor).unwrap() {
            assert_eq!(self.model.remove(&key), value.map(|value| value.1));
        }
    }

    fn work(&mut self, records: u64) {
        for _ in 0..records {
            if self.below(50) == 0 { self.pop() } else { self.touch() }
        }
    }

    /// Each task may miss the notice, and may hear it again at any later time.
    fn notify(&mut self) {
        for index in 0..self.tasks.len() {
            if self.below(3) > 0 {
                let Task { table, checkpointer } = &mut self.tasks[index];
                checkpointer.complete(self.completed.0, table);
            }
        }
    }

    fn file(&self, index: usize) -> FileId {
        let task = TaskId { stage: 0, index };
        FileId { attempt: 1, checkpoint: self.latest, task, contents: Contents::State }
    }

    /// Takes a checkpoint, with so many records between the steps of saving it.
    fn checkpoint(&mut self, records_per_step: u64) {
        self.notify();
        self.latest.0 += 1;
        let at_barrier = self.model.clone();
        let files: Vec<_> = (0..self.tasks.len()).map(|index| self.file(index)).collect();
        let snapshot =
            |(task, &file): (&mut Task, _)| task.checkpointer.snapshot(file, &mut task.table);
        let mut saved: Vec<_> =
            self.tasks.iter_mut().zip(&files).map(snapshot).map(Result::unwrap).collect();
        let steps = if self.below(5) == 0 { self.below(4) } else { u64::MAX };
        for _ in 0..steps {
            self.work(records_per_step);
            self.notify();
            for (Task { table, checkpointer }, saved) in self.tasks.iter_mut().zip(&mut saved) {
                *saved = saved
                    .take()
                    .or_else(|| checkpointer.save(table, Default::default(), &mut false).unwrap());
            }
            self.store.io.poll();
            if saved.iter().all(Option::is_some) {
                break;
            }
        }
        match saved.into_iter().collect::<Option<Vec<_>>>() {
            Some(saved) if self.below(5) > 0 => self.complete(saved, at_barrier),
            Some(_) => self.abort(&files),
            None => {
                self.given_up_while_saving += 1;
                self.abort(&files);
            }
        }
    }

    /// Deletes the files, so that a later delta which builds on them cannot be restored.
    fn abort(&mut self, files: &[FileId]) {
        self.tasks.iter_mut().for_each(|Task { table, checkpointer }| checkpointer.abandon(table));
        self.store.io.poll();
        let paths = files.iter().map(|&file| self.store.dir.join(Name::Data(file).to_string()));
        paths.filter(|path| path.exists()).for_each(|path| fs::remove_file(path).unwrap());
    }

    fn complete(&mut self, saved: Vec<Saved>, at_barrier: Model) {
        let mut chain = Vec::new();
        for Saved { extents, inline, .. } in saved {
            chain.extend(extents);
            if let Some((file, payload)) = inline {
                let name = Name::Data(file).to_string();
                let header = block::header(block::address(&name, 0), &payload);
                fs::write(self.store.dir.join(name), [&header[..], &payload].concat()).unwrap();
                self.inline_payloads += 1;
            }
        }
        let mut reader = Task::new(&self.store, &chain, GroupRange::of_task(0, 1));
        reader.load(&self.store.io);
        let (seed, id) = (self.seed, self.latest);
        assert!(
            contents(&[reader]) == at_barrier,
            "seed {seed}: {id:?} is not its barrier's state"
        );
        self.completed = (id, chain, at_barrier);
    }
}

#[test]
fn every_completed_checkpoint_restores_the_state_at_its_barrier() {
    let (mut inline_payloads, mut given_up_while_saving) = (0, 0);
    for seed in 0..8 {
        let dir = tempfile::tempdir().unwrap();
        let backend = Box::new(InStep::default());
        let io = Io::new(backend, Arc::new(LocalDisk), dir.path().into(), SEGMENT_BYTES);
        let mut job = Job {
            seed,
            rng: fastrand::Rng::with_seed(seed),
            store: StoreHandle { io, dir: dir.path().into() },
            tasks: Vec::new(),
            model: Model::new(),
            latest: CheckpointId(0),
            completed: Default::default(),
            inline_payloads: 0,
            given_up_while_saving: 0,
        };
        job.restore();
        for _ in 0..50 {
            let records = [0, 2, 2, 30, 30, 200, 200, 3000][job.below(8) as usize];
            job.work(records);
            job.checkpoint(records.min(60) / 3);
            if job.below(8) == 0 {
                job.restore();
            }
        }
        inline_payloads += job.inline_payloads;
        given_up_while_saving += job.given_up_while_saving;
    }
    assert!(inline_payloads > 0 && given_up_while_saving > 0);
    for rare in [
        Rare::ValuePreserved,
        Rare::DeletionSaved,
        Rare::UnconfirmedSnapshotUndone,
        Rare::StateCompacted,
        Rare::CheckpointWhileLoadingState,
    ] {
        assert!(rare.visits() > 0, "{rare:?} was never reached");
    }
}
