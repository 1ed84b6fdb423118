//! Stores with little memory against a `BTreeMap`, through seeded histories.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{fs, io};

use super::store::Saved;
use super::{
    KeyTimers, LayerFiles, List, NextTimer, RestoreMode, Restored, StateBudget, StateSpec,
    StateStore, StateValue, Table, Times, Workload,
};
use crate::channel::Fetch;
use crate::ids::TimeDomain::Event;
use crate::ids::{CheckpointId, GroupRange, KeyHash, TaskId};
use crate::io::{Backend, Io, LocalDisk, Op, Outcome, Request};
use crate::metrics::Rare;
use crate::record::hash_key;
use crate::store::{Layer, Name};
use crate::test_support::{SEGMENT_BYTES, pool};

const KEYS: u16 = 1500;

/// Where a sequence ends adds nothing to a hash, so every two keys share one.
type Key = (Vec<u8>, Vec<u8>);

fn key_of(number: u16) -> (Key, KeyHash) {
    // The higher numbers have a hash to themselves, as a patch needs.
    let (shared, cut) =
        if number < 200 { (number / 2, usize::from(number % 2)) } else { (number, 0) };
    let bytes = shared.to_le_bytes();
    let key = (bytes[..cut].to_vec(), bytes[cut..].to_vec());
    let hash = hash_key(&key).unwrap();
    (key, hash)
}

/// Each key's elements and timers.
type Model = BTreeMap<Key, (Vec<u64>, BTreeSet<i64>)>;

/// The two ways to store a list: whole, or by patches.
trait Elements: StateValue + Default + Extend<u64> {
    fn drop_first(&mut self);
    fn to_vec(&self) -> Vec<u64>;
}

impl Elements for Vec<u64> {
    fn drop_first(&mut self) {
        self.remove(0);
    }

    fn to_vec(&self) -> Vec<u64> {
        self.clone()
    }
}

impl Elements for List<u64> {
    fn drop_first(&mut self) {
        self.pop_front();
    }

    fn to_vec(&self) -> Vec<u64> {
        self.iter().copied().collect()
    }
}

/// Finishes requests only when polled, so that a seed gives the same history twice. Nothing here
/// loses power, so a sync does nothing, or fails when it is told to.
struct InStep(Vec<(usize, Request)>, Rc<Cell<bool>>);

impl Backend for InStep {
    fn submit(&mut self, id: usize, request: Request) {
        self.0.push((id, request));
    }

    fn reap(&mut self, _wait: bool, finished: &mut Vec<(usize, Outcome)>) {
        let sync = || if self.1.take() { Err(io::ErrorKind::StorageFull.into()) } else { Ok(0) };
        finished.extend(self.0.drain(..).map(|(id, request)| match request {
            Request::Do(_, Op::Sync) => (id, Outcome::Done(Op::Sync, sync())),
            request => (id, request.perform(&LocalDisk)),
        }));
    }
}

struct Task<S: Elements> {
    table: Table<Key, S, Times>,
    store: StateStore,
    io: Io,
    now: Duration,
}

impl<S: Elements> Task<S> {
    fn upkeep(&mut self) {
        self.now += Duration::from_micros(200);
        let workload = Workload { is_busy: true, ..Workload::default() };
        self.store.upkeep(&mut self.table, workload, self.now).unwrap();
        self.io.poll();
    }

    fn until<T>(&mut self, mut poll: impl FnMut(&mut Self) -> Option<T>) -> T {
        for _ in 0..100_000 {
            if self.store.is_ready()
                && self.store.admits_input()
                && let Some(done) = poll(self)
            {
                return done;
            }
            self.upkeep();
        }
        panic!("the store is stuck");
    }

    fn earliest_timer(&mut self) -> Option<i64> {
        self.until(|Self { table, store, .. }| {
            let firing = store.timers[Event].latest;
            let is_done = store.drop_stale_hint(table).unwrap() == NextTimer::NoneDue;
            assert_eq!(store.timers[Event].latest, firing, "later hints could no longer be shed");
            is_done.then(|| store.timers[Event].earliest())
        })
    }

    /// Takes the next timer that is due, and gives its key.
    fn fire(&mut self, until: i64) -> Option<(Key, i64)> {
        self.until(|Self { table, store, .. }| {
            let (time, hash) = match store.next_timer(table, Event, until).unwrap() {
                NextTimer::Due(time, hash) => (time, hash),
                NextTimer::NoneDue => return Some(None),
                NextTimer::Reading | NextTimer::Waiting => return None,
            };
            let (place, mut fired) =
                (table.find_by_hash(hash, |value| value.timers.contains(Event, time))?, None);
            let fire = |key: &Key, value: &mut super::Value<S, Times>, changed: &Cell<bool>| {
                value.timers.remove(Event, time);
                changed.set(true);
                fired = Some((key.clone(), time));
            };
            table.update(hash, place, fire).unwrap();
            Some(fired)
        })
    }

    /// Fires every timer and then takes every key, as the end of input does.
    fn drain(&mut self, found: &mut Model) {
        let mut latest = i64::MIN;
        while let Some((key, time)) = self.fire(i64::MAX) {
            assert!(time >= std::mem::replace(&mut latest, time), "timers fire in order");
            assert!(found.entry(key).or_default().1.insert(time), "a timer has fired twice");
        }
        let mut take = |(key, value): (Key, super::Value<S, Times>)| {
            assert!(value.timers.is_empty(), "a timer was lost");
            let elements = &mut found.entry(key.clone()).or_default().0;
            assert!(
                std::mem::replace(elements, value.state.unwrap().to_vec()).is_empty(),
                "{key:?} is twice"
            );
        };
        self.until(|Self { table, store, .. }| {
            for _ in 0..if store.is_warming() { 0 } else { 20 } {
                if let Some(entry) = table.pop().unwrap() {
                    take(entry);
                    continue;
                }
                let Poll::Ready(next) = store.poll_drain(table).unwrap() else { break };
                let Some(hash) = next else { return Some(()) };
                std::iter::from_fn(|| table.pop_from(hash).unwrap()).for_each(&mut take);
            }
            None
        });
    }
}

struct Job<S: Elements> {
    seed: u64,
    rng: fastrand::Rng,
    io: Io,
    fails_next_sync: Rc<Cell<bool>>,
    tasks: Vec<Task<S>>,
    /// Dropped after the tasks, which delete files in it.
    dir: tempfile::TempDir,
    attempts: u64,
    model: Model,
    time: i64,
    latest: CheckpointId,
    /// The last completed checkpoint, its layers, and the model at its barrier.
    completed: (CheckpointId, Vec<Layer>, Model),
    inline_layers: usize,
}

impl<S: Elements> Job<S> {
    fn below(&mut self, limit: u64) -> u64 {
        self.rng.u64(..limit)
    }

    fn start(&mut self, parallelism: usize) -> Vec<Task<S>> {
        self.attempts += 1;
        let bytes = [u64::MAX, u64::MAX, 100_000, 20_000, 0][self.below(5) as usize];
        let budget = StateBudget::new(bytes, parallelism);
        let mode = if self.below(4) == 0 { RestoreMode::Eager } else { RestoreMode::Lazy };
        let task = |index| {
            let (groups, id) =
                (GroupRange::of_task(index, parallelism), TaskId { stage: 0, index });
            let (dir, segments) = (Some(self.dir.path().into()), pool(4).account(4));
            let layers = Layer::share(&self.completed.1, groups);
            let spec = StateSpec {
                codec: Default::default(),
                lifetime: None,
                groups,
                files: LayerFiles::new(self.io.clone(), dir, (self.attempts, id), segments, 8),
                budget: budget.for_another_task(),
                restored: Restored { checkpoint: self.completed.0, layers, legacy: None, mode },
                counters: Arc::default(),
            };
            let mut table = Table::new(groups);
            let store = StateStore::new(spec, &mut table);
            Task { table, store, io: self.io.clone(), now: Duration::ZERO }
        };
        (0..parallelism).map(task).collect()
    }

    fn restore(&mut self) {
        let parallelism = 1 + self.below(3) as usize;
        self.tasks = self.start(parallelism);
        self.model = self.completed.2.clone();
    }

    /// Reads, changes or deletes one key.
    fn touch(&mut self) {
        // A few hot keys are created, deleted and created again within one epoch.
        let keys = if self.below(3) == 0 { 196..204 } else { 0..KEYS };
        let (key, hash) = key_of(self.rng.u16(keys));
        let (seed, action, element) = (self.seed, self.below(100), self.rng.u64(..));
        let time = self.time + self.below(400) as i64;
        let (elements, times) = self.model.entry(key.clone()).or_default();
        let owner = hash.task(self.tasks.len());
        let task = &mut self.tasks[owner];
        task.until(|task| {
            (task.store.fetch(&mut task.table, hash, true).unwrap() == Fetch::Ready).then_some(())
        });
        let (place, index) = (task.table.find(hash, &key), &mut task.store.timers[Event]);
        let updated = task.table.update(hash, place, |_, value, changed| {
            let found = value.state.as_ref().map(S::to_vec).unwrap_or_default();
            assert!(
                found == *elements && value.timers.iter(Event).eq(times.iter().copied()),
                "seed {seed}: {key:?} is wrong"
            );
            changed.set(action >= 10);
            match action {
                0..10 => {}
                10..22 => (value.state, *elements) = Default::default(),
                22..30 if elements.len() > 1 => {
                    value.state.as_mut().unwrap().drop_first();
                    elements.remove(0);
                }
                30..45 if times.insert(time) => {
                    value.timers.insert(Event, time);
                    index.add(time, hash);
                }
                45..50 if !times.is_empty() => {
                    let time = times.pop_last().unwrap();
                    value.timers.remove(Event, time);
                    index.withdraw(time, hash);
                }
                _ => {
                    let added = vec![element; if action == 99 { SEGMENT_BYTES / 4 } else { 1 }];
                    value.state.get_or_insert_default().extend(added.clone());
                    elements.extend(added);
                }
            }
        });
        updated.unwrap();
    }

    fn advance_time(&mut self) {
        self.time += self.below(30) as i64;
        for task in &mut self.tasks {
            while let Some((key, time)) = task.fire(self.time) {
                let was_set = self.model.entry(key).or_default().1.remove(&time);
                assert!(was_set, "seed {}: a timer is wrong", self.seed);
            }
        }
        let earliest = self.model.values().filter_map(|(_, times)| times.first()).min();
        assert!(
            earliest.is_none_or(|&time| time > self.time),
            "seed {}: a timer was lost",
            self.seed
        );
        // As when the input is idle.
        if self.rng.u8(..4) == 0 {
            let checked = self.tasks.iter_mut().filter_map(Task::earliest_timer).min();
            assert_eq!(checked, earliest.copied(), "seed {}: a stale hint stays", self.seed);
        }
    }

    fn work(&mut self, records: u64) {
        for _ in 0..records {
            match self.below(200) {
                0 => self.advance_time(),
                1..20 => self.tasks.iter_mut().for_each(Task::upkeep),
                _ => self.touch(),
            }
        }
    }

    /// Takes a checkpoint, with so many records between the steps of saving it.
    fn checkpoint(&mut self, records_per_step: u64) {
        self.latest.0 += 1;
        let at_barrier = self.model.clone();
        for Task { table, store, .. } in &mut self.tasks {
            // A barrier carries the latest completed checkpoint.
            store.complete(self.completed.0);
            store.snapshot(self.latest, false, table).unwrap();
        }
        let fails = self.below(8) == 0;
        self.fails_next_sync.set(fails);
        let mut saved: Vec<_> = self.tasks.iter().map(|_| None).collect();
        let steps = if self.below(6) == 0 { self.below(4) } else { u64::MAX };
        for step in 0..steps {
            self.work(if step < 20 { records_per_step } else { 0 });
            for (task, saved) in self.tasks.iter_mut().zip(&mut saved) {
                task.upkeep();
                *saved = saved.take().or_else(|| task.store.take_saved().transpose());
            }
            if saved.iter().all(Option::is_some) {
                break;
            }
        }
        self.tasks.iter_mut().for_each(|task| task.store.abandon_snapshot());
        self.fails_next_sync.set(false);
        let saved: Option<Vec<_>> = saved.into_iter().map(|saved| saved?.ok()).collect();
        if let (Some(saved), true) = (saved, self.below(6) > 0) {
            self.complete(saved, at_barrier);
        }
    }

    /// Stores what came inline, deletes what a sweep may, and reads the checkpoint back.
    fn complete(&mut self, saved: Vec<Saved>, mut at_barrier: Model) {
        let (mut layers, mut needed) = (Vec::new(), BTreeSet::new());
        for saved in saved {
            needed.extend(saved.layers.iter().map(|layer| layer.file).chain(saved.leased));
            layers.extend(saved.layers);
            for (file, payload) in saved.inline {
                fs::write(self.dir.path().join(Name::Data(file).to_string()), payload).unwrap();
                self.inline_layers += 1;
            }
        }
        for entry in fs::read_dir(self.dir.path()).unwrap().map(Result::unwrap) {
            if let Some(Name::Data(file)) = Name::parse(entry.file_name().to_str().unwrap())
                && file.checkpoint <= self.latest
                && !needed.contains(&file)
            {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        at_barrier.retain(|_, (elements, times)| !(elements.is_empty() && times.is_empty()));
        self.completed = (self.latest, layers, at_barrier);
        if self.below(3) == 0 {
            let mut found = Model::new();
            self.start(1)[0].drain(&mut found);
            let (seed, id) = (self.seed, self.latest);
            assert!(found == self.completed.2, "seed {seed}: {id:?} is not its barrier's state");
        }
    }
}

fn histories<S: Elements>(seeds: std::ops::Range<u64>, rare: &[Rare]) {
    let mut inline_layers = 0;
    for seed in seeds {
        let (dir, fails_next_sync) = (tempfile::tempdir().unwrap(), Rc::<Cell<bool>>::default());
        let backend = Box::new(InStep(Vec::new(), fails_next_sync.clone()));
        let mut job = Job::<S> {
            seed,
            rng: fastrand::Rng::with_seed(seed),
            io: Io::new(backend, Arc::new(LocalDisk), dir.path().into(), SEGMENT_BYTES),
            fails_next_sync,
            tasks: Vec::new(),
            dir,
            attempts: 0,
            model: Model::new(),
            time: 0,
            latest: CheckpointId(0),
            completed: Default::default(),
            inline_layers: 0,
        };
        job.restore();
        for _ in 0..30 {
            let records = [0, 2, 2, 30, 30, 200, 200, 1500][job.below(8) as usize];
            job.work(records);
            job.checkpoint(records.min(30) / 3);
            if job.below(6) == 0 {
                job.restore();
            }
        }
        let mut found = Model::new();
        job.tasks.iter_mut().for_each(|task| task.drain(&mut found));
        job.model.retain(|_, (elements, times)| !(elements.is_empty() && times.is_empty()));
        assert!(found == job.model, "seed {seed}: the last keys are wrong");
        inline_layers += job.inline_layers;
    }
    assert!(inline_layers > 0);
    let always = [
        Rare::ValuePreserved,
        Rare::DeletionSaved,
        Rare::UnconfirmedSnapshotUndone,
        Rare::StateCompacted,
        Rare::CheckpointWhileLoadingState,
        Rare::Evicted,
        Rare::FlushQueued,
        Rare::HashShared,
        Rare::TimersShed,
        Rare::FiredTimersSkipped,
        Rare::TimerOfStoredKey,
        Rare::StoredKeyDrained,
    ];
    for rare in always.iter().chain(rare) {
        assert!(rare.visits() > 0, "{rare:?} was never reached");
    }
}

#[test]
fn every_completed_checkpoint_restores_the_state_at_its_barrier() {
    histories::<Vec<u64>>(0..6, &[]);
}

#[test]
fn so_does_one_whose_lists_are_stored_by_patches() {
    histories::<List<u64>>(6..12, &[Rare::PatchRead]);
}
