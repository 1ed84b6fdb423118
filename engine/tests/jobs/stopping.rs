use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use resurge::ErrorKind;

use crate::support::{Sums, config, until};

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn a_stop_under_back_pressure_or_in_recovery_is_no_end_of_input() {
    let sums = Sums::new();
    for parallelism in [2, 3, 1] {
        let job = sums.start(sums.config(parallelism));
        sums.process_some();
        // The first life leaves a backlog that outlasts the others.
        until(|| parallelism != 2 || job.stats().source_records > 100_000);
        job.stop().unwrap();
        assert!(sums.out.sorted().is_empty());
    }
    assert!(resurge::inspect(sums.state()).unwrap().last().unwrap().during_recovery);
    sums.finish(sums.config(2));
}

#[test]
fn a_moved_savepoint_starts_a_job_and_is_neither_changed_nor_needed_after() {
    let sums = Sums::new();
    let [saved, moved, state] = ["saved", "moved", "other"].map(|name| sums.dir.path().join(name));
    sums.crash_busy(2);
    assert!(sums.start(sums.config(3)).stop_with_savepoint(&saved).unwrap().during_recovery);
    fs::rename(&saved, &moved).unwrap();
    fs::remove_dir_all(sums.state()).unwrap();
    let before = contents(&moved);

    let job = sums.start(config(&state, 2).from_savepoint(&moved));
    sums.process_some();
    let latest = (0..4).map(|_| job.checkpoint().unwrap().id).max().unwrap();
    drop(job);
    assert!(contents(&moved) == before);
    fs::remove_dir_all(&moved).unwrap();
    let job = sums.start(config(&state, 1).from_savepoint(&moved));
    assert_eq!(job.checkpoint().unwrap().id, latest + 1);
    drop(job);
    sums.finish(config(&state, 3));
}

#[test]
fn a_savepoint_that_cannot_be_written_leaves_the_job_running() {
    let sums = Sums::new();
    sums.crash_busy(2);
    let blocked = sums.dir.path().join("a file");
    fs::write(&blocked, "").unwrap();
    let job = sums.start(sums.config(2));
    let error = job.stop_with_savepoint(&blocked).unwrap_err();
    assert!(error.to_string().contains("a file"), "{error}");
    assert_eq!(job.savepoint(sums.state()).unwrap_err().kind(), ErrorKind::Config);
    sums.lift_throttle();
    job.wait().unwrap();
    sums.assert_exact();
}

#[test]
fn going_back_to_a_retained_checkpoint_reuses_no_number() {
    let sums = Sums::new();
    let job = sums.start(sums.config(3).retain(3));
    sums.process_some();
    let ids = [(); 4].map(|()| job.checkpoint().unwrap().id);
    drop(job);
    let gone = sums.flow("sum").start(sums.config(1).from_checkpoint(ids[0])).err().unwrap();
    assert!(gone.hint().unwrap().contains(&format!("{:?}", &ids[1..])), "{gone:?}");
    let job = sums.start(sums.config(1).from_checkpoint(ids[1]));
    assert!(job.checkpoint().unwrap().id > ids[3]);
    drop(job);
    sums.finish(sums.config(3).from_checkpoint(ids[1]));
}

#[test]
fn no_spelling_of_a_savepoint_and_no_damage_makes_a_repeated_start_rewind() {
    let sums = Sums::new();
    let [saved, state] = ["saved", "other"].map(|name| sums.dir.path().join(name));
    let respelt = sums.dir.path().join("state/../saved/");
    sums.crash_busy(2);
    sums.start(sums.config(2)).stop_with_savepoint(&saved).unwrap();
    let onto_itself = sums.flow("sum").start(config(&respelt, 1).from_savepoint(&saved));
    assert_eq!(onto_itself.err().unwrap().kind(), ErrorKind::Config);

    assert_eq!(sums.flow("sum").start(config(&saved, 1)).err().unwrap().kind(), ErrorKind::Config);

    let checkpoint = |config| sums.start(config).checkpoint().unwrap().id;
    let first = checkpoint(config(&state, 1).from_savepoint(&saved));
    assert_eq!(checkpoint(config(&state, 1)), first + 1);
    assert_eq!(checkpoint(config(&state, 1).from_savepoint(&respelt)), first + 2);
    fs::write(state.join(format!("checkpoint-{}", first + 2)), "").unwrap();
    let damaged = sums.flow("sum").start(config(&state, 1).from_savepoint(&saved));
    assert_eq!(damaged.err().unwrap().kind(), ErrorKind::Damaged);
}

#[test]
fn an_older_checkpoint_is_kept_until_all_that_was_restored_has_been_verified() {
    let sums = Sums::new();
    sums.crash_busy(2);
    let oldest = || resurge::inspect(sums.state()).unwrap()[0].id;
    let (first, job) = (oldest(), sums.start(sums.config(3)));
    (0..4).for_each(|_| assert!(job.checkpoint().unwrap().during_recovery));
    assert_eq!(oldest(), first);
    sums.lift_throttle();
    job.wait().unwrap();
    assert!(oldest() > first);
}

#[test]
fn a_stop_passes_a_checkpoint_that_waits_for_recovery() {
    let sums = Sums::new();
    sums.crash_busy(2);
    let job = sums.start(sums.config(2).recovery_checkpoints(resurge::RecoveryCheckpoints::Wait));
    sums.process_some();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| job.checkpoint());
        assert!(
            job.wait_timeout(std::time::Duration::from_millis(50)).is_none()
                && !waiting.is_finished()
        );
        job.stop().unwrap();
    });
    sums.finish(sums.config(2));
}
