use resurge::connectors::Generator;
use resurge::{Config, Dataflow, IoMode, RecoveryCheckpoints, RecoveryMode, Throttle};

use crate::support::{Collect, Ration, Sums, config, until};

#[test]
fn a_backlog_is_restored_at_any_parallelism_on_both_back_ends() {
    for io in [IoMode::Auto, IoMode::Blocking] {
        for (from, to) in [(2, 2), (2, 3), (3, 2), (1, 8)] {
            let sums = Sums::new();
            sums.crash_busy(from);
            sums.finish(sums.config(to).io(io));
        }
    }
}

#[test]
fn checkpoint_completes_while_the_consumer_is_stalled_and_writes_little_of_the_backlog() {
    let written = |mode| {
        let sums = Sums::new();
        sums.crash_busy(2);
        let job = sums.start(sums.config(3).recovery_checkpoints(mode));
        until(|| job.stats().source_segments_peak > 0);
        let info = job.checkpoint().unwrap();
        assert!(info.during_recovery && job.stats().processed_records == 0);
        assert_eq!(job.stats().source_segments_peak, 1);
        drop(job);
        sums.finish(sums.config(5));
        info.written_bytes
    };
    assert!(written(RecoveryCheckpoints::Refer) < written(RecoveryCheckpoints::Copy));
}

#[test]
fn spill_mode_reads_to_the_end_within_the_least_memory() {
    let sums = Sums::new();
    sums.crash_busy(8);
    let config = sums.config(1).recovery_mode(RecoveryMode::Spill);
    let job = sums.start(config.clone().memory(sums.flow("sum").least_memory(&config)));
    until(|| job.stats().spilled_bytes > 1 << 19);
    assert!(job.checkpoint().unwrap().during_recovery);
    drop(job);
    sums.finish(sums.config(2));
}

#[test]
fn a_finished_job_run_again_changes_nothing() {
    let sums = Sums::new();
    sums.finish(sums.config(2));
    let before = resurge::inspect(sums.state()).unwrap();
    sums.finish(sums.config(3));
    assert!(before.last().unwrap().finished);
    assert_eq!(resurge::inspect(sums.state()).unwrap(), before);
}

#[test]
fn records_of_many_segments_survive_a_rescale() {
    const SIZES: [usize; 6] = [10, 32_746, 32_747, 40_000, 700_000, 6 << 20];
    let (dir, out) = (tempfile::tempdir().unwrap(), Collect::new());
    let start = |parallelism, throttle| {
        let text = |number: u64| {
            ((b'a' + number as u8) as char).to_string().repeat(SIZES[number as usize % 6])
        };
        let flow = Dataflow::new("large");
        flow.source("texts", Generator::new(18, move |number| (number, text(number))))
            .key_by(|record| &record.0)
            .throttle(throttle)
            .process::<(), (u64, bool)>("check", move |_, (number, seen), out| {
                out.emit((number, seen == text(number)))
            })
            .sink("out", out.clone());
        flow.start(config(dir.path(), parallelism)).unwrap()
    };
    let job = start(2, Throttle::per_second(0));
    until(|| job.stats().spilled_bytes > 1 << 20);
    assert!(job.checkpoint().unwrap().in_flight_bytes > 6 << 20);
    drop(job);
    start(3, Throttle::unlimited()).wait().unwrap();
    assert_eq!(out.sorted(), (0..18).map(|number| (number, true)).collect::<Vec<_>>());
}

#[test]
fn a_deleted_key_stays_deleted_through_a_split_and_a_merge() {
    const KEYS: u64 = 20_000;
    let (dir, out) = (tempfile::tempdir().unwrap(), Collect::new());
    let start = |parallelism, ration: Ration| {
        let flow = Dataflow::new("toggles");
        // Every key comes once, and one in fifty a second time, which deletes it.
        let key = |number| if number < KEYS { number } else { (number - KEYS) * 50 };
        flow.source("keys", Generator::new(KEYS + KEYS / 50, key))
            .key_by(|key| key)
            .throttle(ration.throttle.clone())
            .process_to_end::<(), u64>(
                "toggle",
                move |state, _, _| {
                    ration.count();
                    if state.take().is_none() {
                        state.set(())
                    }
                },
                |key, (), out| out.emit(key),
            )
            .sink("out", out.clone());
        flow.start(config(dir.path(), parallelism)).unwrap()
    };
    for (parallelism, records) in [(1, KEYS), (3, 100)] {
        let ration = Ration::shut();
        let job = start(parallelism, ration.clone());
        ration.let_through(records);
        job.stop().unwrap();
    }
    let job = start(1, Ration::unlimited());
    until(|| job.wait_timeout(std::time::Duration::ZERO).is_some());
    assert!((1..KEYS / 50).contains(&job.stats().processed_records), "some were deleted before");
    job.wait().unwrap();
    assert_eq!(out.sorted(), (0..KEYS).filter(|key| key % 50 != 0).collect::<Vec<_>>());
}

#[test]
fn pinned_cores_agree_on_the_default_parallelism() {
    let sums = Sums::new();
    sums.crash_busy(3);
    sums.finish(Config::default().state_dir(sums.state()).pin(true));
}
