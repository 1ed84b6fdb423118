//! What all simulated parts share: the random numbers, the clock, and the faults that are switched
//! on.

use std::hash::{Hash, Hasher};
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A shared value. The engine needs it to be `Sync`, but the one thread never waits for the lock.
#[derive(Default)]
pub(super) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub(super) fn get(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Each rate is "one in so many", and 0 is never.
#[derive(Clone, Debug, Default)]
pub(super) struct Faults {
    pub failed_io: u64,
    pub short_io: u64,
    pub lost_notices: u64,
    pub failed_commits: u64,
    pub hung_commits: u64,
    /// A writer is full with this many facts.
    pub sink_capacity: Option<usize>,
    /// A commit takes up to this much longer than other operations.
    pub slow_commit_micros: u64,
    /// The disk is full during these operations, counted from the start of the attempt.
    pub full_disk: Range<u64>,
    /// No delete of a file with this in its name ever succeeds.
    pub undeletable: Option<&'static str>,
    pub failing_operation: Option<u64>,
    /// From this operation on, the process is dead: nothing it does has any effect.
    pub fatal_operation: Option<u64>,
}

#[derive(Clone)]
pub(super) struct World(Shared<State>);

struct State {
    rng: fastrand::Rng,
    trace: Trace,
    now: Duration,
    faults: Faults,
    operations: u64,
    injected: bool,
    /// The wall time at which this attempt began.
    began: Duration,
    /// Whether the cores' work takes no time.
    is_steady: bool,
    latest_run: u64,
    /// How many records all sinks have taken.
    written: u64,
}

#[derive(Default)]
pub(super) struct Trace(u64);

impl Hasher for Trace {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let (trace, now, faults, operations, injected, began, latest_run, written) =
            Default::default();
        Self(Shared::new(State {
            rng: fastrand::Rng::with_seed(seed),
            trace,
            now,
            faults,
            operations,
            injected,
            began,
            is_steady: false,
            latest_run,
            written,
        }))
    }

    /// A world whose clock moves only when nothing else can, or when it is told to.
    #[cfg(feature = "testing")]
    pub(super) fn with_steady_clock() -> Self {
        let world = Self::new(0);
        world.0.get().is_steady = true;
        world
    }

    /// Lets the time pass that a core's step takes, and gives the new time. Steps that seem slow or
    /// quick make the core try batches of many sizes.
    pub(super) fn after_step(&self) -> Duration {
        if !self.0.get().is_steady {
            self.advance_to(self.soon(self.choose(&[30, 30, 30, 900])));
        }
        self.now()
    }

    pub(super) fn pick(&self, range: Range<u64>) -> u64 {
        let state = &mut *self.0.get();
        let picked = state.rng.u64(range);
        picked.hash(&mut state.trace);
        picked
    }

    pub(super) fn index(&self, length: usize) -> usize {
        self.pick(0..length as u64) as usize
    }

    pub(super) fn choose<T: Copy>(&self, options: &[T]) -> T {
        options[self.index(options.len())]
    }

    pub(super) fn one_in(&self, odds: u64) -> bool {
        odds > 0 && self.pick(0..odds) == 0
    }

    pub(super) fn now(&self) -> Duration {
        self.0.get().now
    }

    pub(super) fn wall_time(&self) -> Duration {
        let state = self.0.get();
        state.began + state.now
    }

    /// A time up to so many microseconds from now.
    pub(super) fn soon(&self, micros: u64) -> Duration {
        self.now() + Duration::from_micros(self.pick(0..micros + 1))
    }

    pub(super) fn advance_to(&self, time: Duration) {
        let state = &mut *self.0.get();
        state.now = state.now.max(time);
    }

    pub(super) fn trace(&self) -> u64 {
        self.0.get().trace.finish()
    }

    /// Starts an attempt, whose clock starts at zero like a real job's.
    pub(super) fn begin(&self, faults: Faults) {
        self.begin_after(Duration::from_millis(1), faults);
    }

    pub(super) fn begin_after(&self, downtime: Duration, faults: Faults) {
        let state = &mut *self.0.get();
        state.began += state.now + downtime;
        (state.faults, state.now, state.operations, state.injected) =
            (faults, Duration::ZERO, 0, false);
    }

    pub(super) fn faults(&self) -> Faults {
        self.0.get().faults.clone()
    }

    /// Whether this attempt has met a fault that may excuse a failure.
    pub(super) fn has_injected(&self) -> bool {
        self.0.get().injected
    }

    /// Decides whether a fault of these odds strikes now.
    pub(super) fn inject(&self, odds: u64) -> bool {
        let strikes = self.one_in(odds);
        self.0.get().injected |= strikes;
        strikes
    }

    /// Notes an attempt's run number, and says whether it is higher than all before.
    pub(super) fn is_new_run(&self, run: u64) -> bool {
        std::mem::replace(&mut self.0.get().latest_run, run) < run
    }

    pub(super) fn count_written(&self) {
        self.0.get().written += 1;
    }

    pub(super) fn written(&self) -> u64 {
        self.0.get().written
    }

    pub(super) fn is_dead(&self) -> bool {
        let state = self.0.get();
        state.faults.fatal_operation.is_some_and(|fatal| state.operations > fatal)
    }

    /// Counts an operation on storage, and decides whether it fails.
    pub(super) fn operate(&self, what: impl Hash, takes_space: bool) -> io::Result<()> {
        let (number, faults) = {
            let state = &mut *self.0.get();
            what.hash(&mut state.trace);
            state.operations += 1;
            (state.operations - 1, state.faults.clone())
        };
        let error = if self.is_dead()
            || faults.failing_operation == Some(number)
            || self.one_in(faults.failed_io)
        {
            io::Error::other("an injected fault")
        } else if takes_space && faults.full_disk.contains(&number) {
            io::ErrorKind::StorageFull.into()
        } else {
            return Ok(());
        };
        self.0.get().injected = true;
        Err(error)
    }

    /// How much of a transfer of `bytes` happens.
    pub(super) fn shorten(&self, bytes: usize) -> io::Result<usize> {
        if bytes == 0 || !self.one_in(self.faults().short_io) {
            return Ok(bytes);
        }
        match self.index(bytes) {
            0 => Err(io::ErrorKind::Interrupted.into()),
            fewer => Ok(fewer),
        }
    }
}
