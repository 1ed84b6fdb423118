use std::sync::{Arc, Mutex};
use std::time::Duration;

use resurge::connectors::{Discard, Generator};
use resurge::{
    Context, Dataflow, Job, Out, Result, Source, SourceReader, SourceStatus, SplitClock, TaskInfo,
    Watermark, Windows,
};

use crate::support::{Collect, Ration, config, until};
use Entry::{At, End, Idle};

type Event = (char, i64);

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    At(char, i64),
    /// Until the log's next event.
    Idle,
    End,
}

/// Two logs that a test appends to.
#[derive(Clone, Default)]
struct Logs(Arc<Mutex<[Vec<Entry>; 2]>>);

impl Logs {
    fn append(&self, log: usize, entries: &[Entry]) {
        self.0.lock().unwrap()[log].extend(entries);
    }
}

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
            for entry in &logs[*log][std::mem::replace(read, logs[*log].len())..] {
                if let At(key, time) = *entry {
                    clock.admit(time, Duration::ZERO);
                    out.emit((key, time));
                }
            }
        }
        if self.1.iter().all(|(log, ..)| logs[*log].last() == Some(&End)) {
            return Ok(SourceStatus::Finished);
        }
        cx.wake_at(cx.now() + Duration::from_millis(1));
        Ok(SourceStatus::Idle)
    }

    fn positions(&self) -> Vec<Split> {
        self.1.clone()
    }

    fn watermark(&self) -> Watermark {
        let logs = self.0.0.lock().unwrap();
        let is_active = |(log, read, _): &&Split| !matches!(logs[*log][..*read], [.., Idle | End]);
        let active = self.1.iter().filter(is_active);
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
    test.logs.append(0, &[At('a', 1)]);
    test.logs.append(1, &[Idle]);
    let job = test.start(2);
    until(|| job.stats().processed_records == 1);
    job.stop().unwrap();
    assert_eq!(test.counts.sorted(), []);
    test.logs.append(0, &[At('b', 25)]);
    test.expect(&test.start(5), &[('a', 0, 1)], &[]);
}

#[test]
fn a_fired_window_does_not_reopen_after_a_rescale() {
    let test = Counting::new();
    test.logs.append(0, &[At('a', 1), At('b', 2), At('a', 15)]);
    test.logs.append(1, &[Idle]);
    let fired = [('a', 0, 1), ('b', 0, 1)];
    test.expect(&test.start(3), &fired, &[]);
    test.logs.append(1, &[At('a', 3), At('b', 4)]);
    let job = test.start(1);
    test.expect(&job, &fired, &[('a', 3), ('b', 4)]);
    assert_eq!(job.stats().late_records, 2);
}

#[test]
fn the_slowest_split_sets_the_pace_unless_it_is_idle() {
    let test = Counting::new();
    test.logs.append(0, &[At('a', 1), At('a', 31)]);
    let job = test.start(3);
    until(|| job.stats().processed_records == 2);
    test.logs.append(1, &[At('a', 2), At('a', 12)]);
    test.expect(&job, &[('a', 0, 2)], &[]);
    test.logs.append(1, &[Idle]);
    test.expect(&job, &[('a', 0, 2), ('a', 10, 1)], &[]);
    test.logs.append(1, &[At('a', 32), At('a', 50)]);
    until(|| job.stats().processed_records == 6);
    test.logs.append(0, &[Idle]);
    test.expect(&job, &[('a', 0, 2), ('a', 10, 1), ('a', 30, 2)], &[]);
}

#[test]
fn idle_inputs_leave_time_at_the_furthest_of_them_whichever_fell_silent_last() {
    let test = Counting::new();
    test.logs.append(0, &[At('a', 1), At('a', 15), At('a', 31)]);
    test.logs.append(1, &[At('a', 12)]);
    let job = test.start(2);
    test.expect(&job, &[('a', 0, 1)], &[]);
    test.logs.append(0, &[At('a', 32), Idle]);
    until(|| job.stats().processed_records == 5);
    test.expect(&job, &[('a', 0, 1)], &[]);
    test.logs.append(1, &[Idle]);
    test.expect(&job, &[('a', 0, 1), ('a', 10, 2)], &[]);
}

#[test]
fn time_goes_on_when_one_input_has_ended_and_the_other_idles_and_resumes() {
    let test = Counting::new();
    test.logs.append(0, &[At('a', 1), At('a', 95), End]);
    test.logs.append(1, &[At('a', 2), At('a', 12)]);
    let job = test.start(3);
    test.expect(&job, &[('a', 0, 2)], &[]);
    test.logs.append(1, &[At('b', 13), Idle]);
    until(|| job.stats().processed_records == 5);
    test.expect(&job, &[('a', 0, 2)], &[]);
    test.logs.append(1, &[At('a', 14), At('a', 25)]);
    let fired = [('a', 0, 2), ('a', 10, 2), ('b', 10, 1)];
    test.expect(&job, &fired, &[]);
    test.logs.append(1, &[End]);
    job.wait().unwrap();
    assert_eq!(test.counts.sorted(), [fired[0], fired[1], ('a', 20, 1), ('a', 90, 1), fired[2]]);
    assert_eq!(test.late.sorted(), []);
}

#[test]
fn an_idle_job_whose_savepoint_fails_goes_on_with_its_window_open() {
    let test = Counting::new();
    test.logs.append(0, &[At('a', 1)]);
    test.logs.append(1, &[Idle]);
    let (job, blocked) = (test.start(2), tempfile::NamedTempFile::new().unwrap());
    until(|| job.stats().processed_records == 1);
    let error = job.stop_with_savepoint(blocked.path()).unwrap_err();
    assert!(error.to_string().contains(blocked.path().to_str().unwrap()), "{error}");
    test.logs.append(0, &[At('a', 2), At('a', 10)]);
    test.expect(&job, &[('a', 0, 2)], &[]);
}

#[test]
fn due_timers_fire_once_through_a_checkpoint_a_stop_and_the_end_of_input() {
    const TIMERS: usize = 100_000;
    let (dir, logs, out) = (tempfile::tempdir().unwrap(), Logs::default(), Collect::new());
    let start = |parallelism, ration: Ration| {
        let flow = Dataflow::new("timers");
        flow.source("keys", logs.clone())
            .key_by(|(key, _)| key)
            .process_with_timers::<(), (char, bool, [u8; 32])>(
                "alarm",
                |_, timers, _, _| timers.set(7),
                |key, _, timers, _, out| out.emit((*key, timers.watermark() == i64::MAX, [0; 32])),
            )
            .key_by(|(key, ..)| key)
            .throttle(ration.throttle.clone())
            .process::<(), (char, bool)>("slow", move |_, (key, at_end, _), out| {
                if at_end {
                    ration.count();
                }
                out.emit((key, at_end));
            })
            .sink("out", out.clone());
        let config = config(dir.path(), parallelism);
        let least = flow.least_memory(&config);
        flow.start(config.memory(least)).unwrap()
    };
    let keys: Vec<char> = ('a'..).take(TIMERS).collect();
    logs.append(0, &keys.iter().map(|&key| At(key, 7)).collect::<Vec<_>>());
    logs.append(1, &[Idle]);
    let ration = Ration::shut();
    ration.throttle.set(Some(1_000));
    let job = start(2, ration.clone());
    let check_that_most_are_yet_to_fire = || {
        let info = job.checkpoint().unwrap();
        assert!(info.state_bytes > TIMERS as u64 && info.in_flight_bytes > 0, "{info:?}");
    };
    until(|| job.stats().processed_records > TIMERS as u64);
    check_that_most_are_yet_to_fire();

    (0..2).for_each(|log| logs.append(log, &[End]));
    ration.let_through(1);
    check_that_most_are_yet_to_fire();
    job.stop().unwrap();
    let fired = out.sorted();
    assert!(fired.len() < TIMERS && fired.iter().any(|&(_, at_end)| !at_end));
    assert!(fired.iter().any(|&(_, at_end)| at_end));

    start(3, Ration::unlimited()).wait().unwrap();
    assert!(out.sorted().into_iter().map(|(key, _)| key).eq(keys));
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

#[test]
fn an_aggregate_gives_each_record_once_to_its_window_or_to_the_late_stream() {
    const RECORDS: u64 = 200_000;
    let (dir, flow) = (tempfile::tempdir().unwrap(), Dataflow::new("late panes"));
    let (counts, late) = (Collect::new(), Collect::new());
    // In the second half, one record in a hundred is from the first window.
    let time = |n: u64| if n >= RECORDS / 2 && n % 100 == 1 { 5 } else { n as i64 };
    let numbers = Generator::new(RECORDS, move |n| (n % 7, time(n))).timed(|n| n as i64);
    let streams = flow.source("numbers", numbers).key_by(|(key, _)| key).aggregate(
        "count",
        Windows::tumbling(Duration::from_secs(1)),
        |(_, time)| *time,
        |count: &mut u64, _| *count += 1,
        |count, more| *count += more,
    );
    streams.0.sink("counts", counts.clone());
    streams.1.sink("late", late.clone());
    let job = flow.start(config(dir.path(), 1)).unwrap();
    job.wait_timeout(Duration::MAX).unwrap().unwrap();
    let total = |rows: &[(u64, _, u64)]| rows.iter().map(|row| row.2).sum::<u64>();
    let (counts, late, stats) = (counts.sorted(), late.sorted(), job.stats());
    assert_eq!((counts.len(), total(&counts)), (7 * 200, RECORDS - 1_000));
    assert!(late.iter().all(|(_, pane, _)| *pane == resurge::Window { start: 0, end: 1_000 }));
    assert_eq!((total(&late), stats.late_records), (1_000, 1_000));
    assert!(stats.processed_records < RECORDS / 10, "only sums cross the exchange");
}
