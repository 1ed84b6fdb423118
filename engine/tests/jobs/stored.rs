//! What an earlier release stored must still open. Never change a sample: add one for a new version.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use resurge::connectors::{Discard, Generator, Rows};
use resurge::{Config, Dataflow, Either, Job, OneOf, Record, SplitClock, Windows};

use crate::support::{Collect, Ration, config, until};

const RECORDS: u64 = 3_000;
const KEYS: u64 = 500;
/// Too many for a delta to travel inline.
const DELTA_KEYS: u64 = 6_000;

/// It stores splits, state with timers, watermarks, and in-flight records both whole and in fragments.
fn start(config: Config, ration: Ration, out: &Collect<(String, i64, u64)>) -> Job {
    let flow = Dataflow::new("stored sample");
    let record =
        |n: u64| (format!("key {}", n % KEYS), n, "x".repeat(if n == 2_900 { 40_000 } else { 0 }));
    let records =
        flow.source("records", Generator::new(RECORDS, record).timed(|n| n as i64 - 10_000));
    let (sums, late) =
        records.key_by(|record| record.0.as_str()).throttle(ration.throttle.clone()).window(
            "sum",
            Windows::tumbling(Duration::from_secs(1)),
            |record| record.1 as i64,
            move |sum: &mut u64, record| {
                ration.count();
                *sum += record.1 + record.2.len() as u64;
            },
        );
    sums.map(|(key, window, sum)| (key, window.start, sum)).sink("sums", out.clone());
    late.sink("late", Discard::new());
    flow.start(config).unwrap()
}

fn assert_resumes_exactly(config: Config) {
    let out = Collect::new();
    let job = start(config, Ration::unlimited(), &out);
    until(|| job.wait_timeout(Duration::ZERO).is_some());
    assert!((1..RECORDS).contains(&job.stats().processed_records), "it did not start over");
    job.wait().unwrap();
    let firsts = (0..RECORDS).filter(|n| n % 1_000 < KEYS);
    let sum = |n: u64| 2 * n + KEYS + if n + KEYS == 2_900 { 40_000 } else { 0 };
    let mut expected: Vec<_> =
        firsts.map(|n| (format!("key {}", n % KEYS), (n - n % 1_000) as i64, sum(n))).collect();
    expected.sort();
    assert_eq!(out.sorted(), expected);
}

/// Each key comes twice. The second time, an even key is deleted.
fn start_deleting(state: &Path, parallelism: usize, ration: Ration, out: &Collect<u64>) -> Job {
    let flow = Dataflow::new("stored deltas");
    flow.source("numbers", Generator::new(2 * DELTA_KEYS, |n| n))
        .key_by_value(|n| n % DELTA_KEYS)
        .throttle(ration.throttle.clone())
        .process_to_end::<u64, u64>(
            "sum",
            move |sum, n, _| {
                ration.count();
                match sum.get() {
                    Some(_) if n % 2 == 0 => drop(sum.take()),
                    _ => *sum.or_default() += n,
                }
            },
            |_, sum, out| out.emit(sum),
        )
        .sink("sums", out.clone());
    flow.start(config(state, parallelism).retain(1)).unwrap()
}

fn store_deltas(state: &Path) {
    let ration = Ration::shut();
    let job = start_deleting(state, 1, ration.clone(), &Collect::new());
    for records in [DELTA_KEYS, 1_200] {
        ration.let_through(records);
        job.checkpoint().unwrap();
    }
}

fn assert_deltas_open(sample: &Path) {
    let (scratch, out) = (copy_of(sample), Collect::new());
    let job = start_deleting(scratch.path(), 3, Ration::unlimited(), &out);
    job.wait_timeout(Duration::MAX).unwrap().unwrap();
    assert!(job.stats().processed_records < DELTA_KEYS, "it did not start over");
    let odd_keys = (1..DELTA_KEYS).step_by(2);
    assert_eq!(out.sorted(), Vec::from_iter(odd_keys.map(|key| 2 * key + DELTA_KEYS)));
}

pub fn copy_of(sample: &Path) -> tempfile::TempDir {
    let scratch = tempfile::tempdir().unwrap();
    for file in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), scratch.path().join(file.file_name())).unwrap();
    }
    scratch
}

fn assert_opens(samples: &Path) {
    assert_deltas_open(&samples.join("deltas"));
    let scratch = copy_of(&samples.join("checkpoint"));
    assert!(resurge::inspect(scratch.path()).unwrap().last().unwrap().during_recovery);
    assert_resumes_exactly(config(scratch.path(), 4));
    assert_resumes_exactly(
        config(&scratch.path().join("other"), 1).from_savepoint(samples.join("savepoint")),
    );
}

#[test]
fn every_stored_version_opens() {
    let versions =
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")).unwrap();
    assert!(versions.map(|version| assert_opens(&version.unwrap().path())).count() > 0);
}

#[test]
fn the_first_checkpoint_migrates_the_state_of_version_1() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v1/deltas");
    let scratch = copy_of(&sample);
    start_deleting(scratch.path(), 2, Ration::shut(), &Collect::new()).stop().unwrap();
    let has = |extension: &str| {
        let mut files = fs::read_dir(scratch.path()).unwrap().map(|file| file.unwrap().path());
        files.any(|file| file.extension().is_some_and(|own| own == extension))
    };
    assert!(has("layer") && !has("state"));
    assert_deltas_open(scratch.path());
}

/// With `RESURGE_SAMPLE` naming a folder, this leaves a sample of today's format there.
#[test]
fn what_is_stored_today_opens() {
    let (scratch, out) = (tempfile::tempdir().unwrap(), Collect::new());
    let samples =
        std::env::var_os("RESURGE_SAMPLE").map_or(scratch.path().to_owned(), PathBuf::from);
    let config = |parallelism| config(&samples.join("checkpoint"), parallelism).retain(1);
    for (parallelism, records) in [(2, 600), (3, 10)] {
        let ration = Ration::shut();
        let job = start(config(parallelism), ration.clone(), &out);
        ration.let_through(records);
        until(|| parallelism != 2 || job.stats().source_records == RECORDS);
        match parallelism {
            2 => job.stop().unwrap(),
            _ => drop(job.stop_with_savepoint(samples.join("savepoint")).unwrap()),
        }
    }
    store_deltas(&samples.join("deltas"));
    assert_opens(&samples);
}

/// A job may have these in flight or in its splits, though the sample has none.
#[test]
fn rows_records_of_two_types_and_split_clocks_of_version_1_decode() {
    let row = Rows::decode(b"\x05a.csv\x07\x09\x01\x05UAEWR\x01\x08\x02\0\0\0\x05\0\0\0").unwrap();
    assert_eq!(
        (row.file(), row.line(), row.time_ms(), row.is_late()),
        ("a.csv", 7, Some(-5), true)
    );
    assert_eq!((row.get(0), row.get(1), row.problem()), ("UA", "EWR", None));
    let either = |bytes| OneOf::<u64, String>::decode(bytes).unwrap();
    assert_eq!(either(b"\x00\xac\x02"), Either::Left(300));
    assert_eq!(either(b"\x01\x02UA"), Either::Right("UA".into()));
    assert_eq!(resurge::deserialize::<SplitClock>(b"\x09").unwrap().watermark(), -5);
}
