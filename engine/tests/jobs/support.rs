//! A sink to look into, and the job that most tests run.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use resurge::connectors::Generator;
use resurge::{Config, Dataflow, Job, Metrics, Result, Sink, SinkWriter, TaskInfo, Throttle};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Publishes into memory. The records themselves are the pending output, under a unique name.
pub struct Collect<T>(Arc<Mutex<Vec<Batch<T>>>>);

type Batch<T> = ((u64, usize, u64), Vec<T>);

impl<T> Clone for Collect<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Clone + Ord> Collect<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn sorted(&self) -> Vec<T> {
        let mut all: Vec<_> =
            self.0.lock().unwrap().iter().flat_map(|batch| batch.1.clone()).collect();
        all.sort();
        all
    }

    /// The run that wrote the output that was published last.
    pub fn latest_run(&self) -> u64 {
        self.0.lock().unwrap().last().unwrap().0.0
    }
}

pub struct Writer<T>(Batch<T>);

impl<T: Serialize + DeserializeOwned + Send + 'static> Sink for Collect<T> {
    type Record = T;
    type Pending = Batch<T>;
    type Writer = Writer<T>;

    fn recover(&self, pending: Option<Vec<Batch<T>>>) -> Result<()> {
        self.commit(pending.unwrap_or_default())
    }

    fn commit(&self, mut pending: Vec<Batch<T>>) -> Result<()> {
        let mut published = self.0.lock().unwrap();
        pending.retain(|batch| published.iter().all(|other| other.0 != batch.0));
        published.extend(pending);
        Ok(())
    }

    fn open(&self, task: &TaskInfo) -> Result<Writer<T>> {
        Ok(Writer(((task.run(), task.index(), 0), Vec::new())))
    }
}

impl<T: Serialize + DeserializeOwned + 'static> SinkWriter for Writer<T> {
    type Record = T;
    type Pending = Batch<T>;

    fn write(&mut self, record: T) -> Result<()> {
        self.0.1.push(record);
        Ok(())
    }

    fn prepare(&mut self) -> Result<Option<Batch<T>>> {
        self.0.0.2 += 1;
        Ok((!self.0.1.is_empty()).then(|| (self.0.0, std::mem::take(&mut self.0.1))))
    }
}

/// A throttle that its operator shuts after so many records, since a test's thread may be late.
#[derive(Clone)]
pub struct Ration {
    pub throttle: Throttle,
    left: Arc<Mutex<u64>>,
}

impl Ration {
    pub fn shut() -> Self {
        Self { throttle: Throttle::per_second(0), left: Arc::default() }
    }

    pub fn unlimited() -> Self {
        Self { throttle: Throttle::unlimited(), left: Arc::default() }
    }

    /// The operator calls this for each record.
    pub fn count(&self) {
        let mut left = self.left.lock().unwrap();
        if *left == 1 {
            self.throttle.set(Some(0));
        }
        *left = left.saturating_sub(1);
    }

    /// Returns when they have passed. Each task may take a few dozen more.
    pub fn let_through(&self, records: u64) {
        let mut left = self.left.lock().unwrap();
        *left = records;
        self.throttle.set(Some(50_000));
        drop(left);
        until(|| *self.left.lock().unwrap() == 0);
    }
}

pub const RECORDS: u64 = 600_000;
const KEYS: u64 = 1_000;

/// Sums the numbers by key, behind a throttle that starts closed.
pub struct Sums {
    ration: Ration,
    pub out: Collect<(u64, u64)>,
    pub dir: tempfile::TempDir,
}

impl Sums {
    pub fn new() -> Self {
        Self { ration: Ration::shut(), out: Collect::new(), dir: tempfile::tempdir().unwrap() }
    }

    pub fn flow(&self, operator: &str) -> Dataflow {
        let (flow, ration) = (Dataflow::new("sums"), self.ration.clone());
        flow.source("numbers", Generator::new(RECORDS, |number| number))
            .key_by_value(|number| number % KEYS)
            .throttle(ration.throttle.clone())
            .fold(operator, move |sum: &mut u64, number| {
                ration.count();
                *sum += number;
            })
            .sink("out", self.out.clone());
        flow
    }

    pub fn state(&self) -> std::path::PathBuf {
        self.dir.path().join("state")
    }

    pub fn config(&self, parallelism: usize) -> Config {
        config(&self.state(), parallelism)
    }

    pub fn start(&self, config: Config) -> Job {
        self.flow("sum").start(config).unwrap()
    }

    /// Lets a few records through, and holds the rest back again.
    pub fn process_some(&self) {
        self.ration.let_through(5_000);
    }

    pub fn lift_throttle(&self) {
        self.ration.throttle.set(None);
    }

    /// Leaves a checkpoint with keyed state and a backlog, and no job running.
    pub fn crash_busy(&self, parallelism: usize) {
        let job = self.start(self.config(parallelism));
        self.process_some();
        until(|| job.stats().source_records > 200_000);
        let info = job.checkpoint().unwrap();
        assert!(info.in_flight_bytes > 1 << 20 && info.state_bytes > 0, "{info:?}");
    }

    pub fn finish(&self, config: Config) {
        self.lift_throttle();
        self.start(config).wait().unwrap();
        self.assert_exact();
    }

    pub fn assert_exact(&self) {
        let sum = |key| (key, (key..RECORDS).step_by(KEYS as usize).sum());
        assert_eq!(self.out.sorted(), (0..KEYS).map(sum).collect::<Vec<_>>());
    }
}

pub fn config(state: &Path, parallelism: usize) -> Config {
    Config::default().state_dir(state).parallelism(parallelism).cores(2).checkpoint_every(None)
}

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// The sum of the series whose names and labels begin so.
pub fn total(metrics: &Metrics, start: &str) -> f64 {
    let page = metrics.render();
    let lines = page.lines().filter(|line| line.starts_with(&format!("resurge_{start}")));
    let values = lines.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {start} in {page}"))
}

/// Runs `simulation` with many seeds, which must between them crash the job often.
pub fn with_seeds(mut simulation: impl FnMut(u64) -> resurge::testing::Simulated) {
    let crashes: u64 = (0..12).map(|seed| simulation(seed).crashes).sum();
    assert!(crashes >= 24, "only {crashes} crashes");
}

/// The limit is only there so that a hang fails.
pub fn until(mut condition: impl FnMut() -> bool) {
    for _ in 0..60_000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("it never happened");
}
