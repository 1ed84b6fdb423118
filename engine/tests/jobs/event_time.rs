use std::sync::{Arc, Mutex};
use std::time::Duration;

use resurge::connectors::{Discard, Generator};
use resurge::{
    Context, Dataflow, Job, Out, Result, Source, SourceReader, SourceStatus, SplitClock, TaskInfo,
    Throttle, Watermark, Windows,
};

use crate::support::{Collect, config, until};

type Event = (char, i64);

/// Two logs that a test appends to. `None` makes a log idle until its next event.
#[derive(Clone, Default)]
struct Logs(Arc<Mutex<[Vec<Option<Event>>; 2]>>);

/// Which log, how far it has been read, and its event time.
type Split = (usize, usize, SplitClock);

struct Reader(Logs, Vec<Split>);

impl Source for Logs {
    type Record = Event;
    type Split = Split;
    type Reader = Reader;

    fn splits(&self, restored: Option<Vec<Split>>) -> Result<Vec<Split>> {
        Ok(restored.unwrap_or_else(|| (0..2).map(|log| (log, 0, SplitClock::default())).collect()))
    }

    fn open(&self, splits: Vec<Split>, _: &TaskInfo) -> Result<Reader> {
        Ok(Reader(self.clone(), splits))
    }
}

impl SourceReader for Reader {
    type Record = Event;
    type Split = Split;

    fn poll(&mut self, out: &mut Out<'_, Event>, cx: &mut Context<'_>) -> Result<SourceStatus> {
        let logs = self.0.0.lock().unwrap();
        for (log, read, clock) in &mut self.1 {
            for event in logs[*log][std::mem::replace(read, logs[*log].len())..].iter().flatten() {
                clock.admit(event.1, Duration::ZERO);
                out.emit(*event);
            }
        }
        cx.wake_at(cx.now() + Duration::from_millis(1));
        Ok(SourceStatus::Idle)
    }

    fn positions(&self) -> Vec<Split> {
        self.1.clone()
    }

    fn watermark(&self) -> Watermark {
        let logs = self.0.0.lock().unwrap();
        let active =
            self.1.iter().filter(|(log, read, _)| logs[*log][..*read].last() != Some(&None));
        active.map(|split| split.2.watermark()).min().map_or(Watermark::Idle, Watermark::At)
    }
}

/// Counts each key's events in windows of 10 ms.
struct Counting {
    logs: Logs,
    counts: Collect<(char, i64, u64)>,
    late: Collect<Event>,
    dir: tempfile::TempDir,
}

impl Counting {
    fn new() -> Self {
        Self {
            logs: Logs::default(),
            counts: Collect::new(),
            late: Collect::new(),
            dir: tempfile::tempdir().unwrap(),
        }
    }

    fn start(&self, parallelism: usize) -> Job {
        let (flow, windows) =
            (Dataflow::new("counting"), Windows::tumbling(Duration::from_millis(10)));
        let keyed = flow.source("logs", self.logs.clone()).key_by(|event| &event.0);
        let (counts, late) =
            keyed.window("count", windows, |event| event.1, |count, _| *count += 1);
        counts
            .map(|(key, window, count)| (key, window.start, count))
            .sink("counts", self.counts.clone());
        late.sink("late", self.late.clone());
        flow.start(config(self.dir.path(), parallelism)).unwrap()
    }

    fn append(&self, log: usize, entries: &[Option<Event>]) {
        self.logs.0.lock().unwrap()[log].extend(entries);
    }

    fn expect(&self, job: &Job, counts: &[(char, i64, u64)], late: &[Event]) {
        until(|| {
            job.checkpoint().is_ok()
                && self.counts.sorted().len() >= counts.len()
                && self.late.sorted().len() >= late.len()
        });
        assert_eq!((&self.counts.sorted()[..], &self.late.sorted()[..]), (counts, late));
    }
}

#[test]
fn a_window_stays_open_through_a_stop_and_another_key_closes_it() {
    let test = Counting::new();
    test.append(0, &[Some(('a', 1))]);
    test.append(1, &[None]);
    let job = test.start(2);
    until(|| job.stats().processed_records == 1);
    job.stop().unwrap();
    assert_eq!(test.counts.sorted(), []);
    test.append(0, &[Some(('b', 25))]);
    test.expect(&test.start(5), &[('a', 0, 1)], &[]);
}

#[test]
fn a_fired_window_does_not_reopen_after_a_rescale() {
    let test = Counting::new();
    test.append(0, &[Some(('a', 1)), Some(('b', 2)), Some(('a', 15))]);
    test.append(1, &[None]);
    let fired = [('a', 0, 1), ('b', 0, 1)];
    test.expect(&test.start(3), &fired, &[]);
    test.append(1, &[Some(('a', 3)), Some(('b', 4))]);
    let job = test.start(1);
    test.expect(&job, &fired, &[('a', 3), ('b', 4)]);
    assert_eq!(job.stats().late_records, 2);
}

#[test]
fn the_slowest_split_sets_the_pace_unless_it_is_idle() {
    let test = Counting::new();
    test.append(0, &[Some(('a', 1)), Some(('a', 31))]);
    let job = test.start(3);
    until(|| job.stats().processed_records == 2);
    test.append(1, &[Some(('a', 2)), Some(('a', 12))]);
    test.expect(&job, &[('a', 0, 2)], &[]);
    test.append(1, &[None]);
    test.expect(&job, &[('a', 0, 2), ('a', 10, 1)], &[]);
    test.append(1, &[Some(('a', 32)), Some(('a', 50))]);
    until(|| job.stats().processed_records == 6);
    test.append(0, &[None]);
    test.expect(&job, &[('a', 0, 2), ('a', 10, 1), ('a', 30, 2)], &[]);
}

#[test]
fn a_checkpoint_does_not_wait_for_timers_that_are_due_and_each_fires_once() {
    const TIMERS: u64 = 100_000;
    let (dir, out) = (tempfile::tempdir().unwrap(), Collect::new());
    let start = |parallelism, throttle| {
        let flow = Dataflow::new("timers");
        flow.source("keys", Generator::new(TIMERS, |key| key))
            .key_by(|key| key)
            .process_with_timers::<(), (u64, [u8; 32])>(
                "alarm",
                |_, timers, _, _| timers.set(7),
                |key, _, _, _, out| out.emit((*key, [0; 32])),
            )
            .key_by(|(key, _)| key)
            .throttle(throttle)
            .process::<(), u64>("slow", |_, (key, _), out| out.emit(key))
            .sink("out", out.clone());
        let config = config(dir.path(), parallelism);
        let least = flow.least_memory(&config);
        flow.start(config.memory(least)).unwrap()
    };
    let job = start(2, Throttle::per_second(1_000));
    until(|| job.stats().processed_records > TIMERS);
    let info = job.checkpoint().unwrap();
    assert!(
        info.state_bytes > TIMERS && info.in_flight_bytes > 0,
        "most are yet to fire: {info:?}"
    );
    job.stop().unwrap();
    start(3, Throttle::unlimited()).wait().unwrap();
    assert!(out.sorted().into_iter().eq(0..TIMERS));
}

#[test]
fn a_join_pairs_records_that_share_a_key_and_a_window() {
    let (flow, out) = (Dataflow::new("join"), Collect::new());
    let side = |name, step: u64| {
        let time = move |number| (number * step) as i64;
        flow.source(name, Generator::new(6_000 / step, time).timed(time))
            .key_by_value(|time| time % 5)
    };
    let windows = Windows::tumbling(Duration::from_millis(20));
    let (pairs, late) =
        side("twos", 2).join(side("threes", 3), "pair", windows, |time| *time, |time| *time);
    pairs.map(|(_, left, right)| (left, right)).sink("out", out.clone());
    late.sink("late", Discard::new());
    flow.start(resurge::Config::default().parallelism(3)).unwrap().wait().unwrap();
    let all = (0..6_000)
        .step_by(2)
        .flat_map(|left| (0..6_000).step_by(3).map(move |right| (left, right)));
    let expected: Vec<_> =
        all.filter(|(left, right)| left % 5 == right % 5 && left / 20 == right / 20).collect();
    assert_eq!(out.sorted(), expected);
}
