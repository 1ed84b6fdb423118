//! Signals, savepoints, going back, and what a crash leaves between a checkpoint and its commit.

use std::fs;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::workspace::{JOB, Running, Workspace, assert_failed, has_data_in_flight, wait_until};

const ROWS: usize = 20_000;
/// Draining the backlog would take longer than any test waits.
const STALLED: &str = "--throttle 20 --memory 4MiB --parallelism 2";
/// The backlog drains soon, and the whole input lasts long enough for a late signal.
const BRISK: &str = "--throttle 2000 --memory 2MiB --cores 2 --parallelism 2";

/// Starts the job, and returns once it has published more.
fn publishing(workspace: &Workspace, flags: &str) -> Running {
    let before = workspace.parts("out").len();
    workspace.start_until(flags, |_| workspace.parts("out").len() > before)
}

#[test]
fn a_signal_stops_a_back_pressured_or_recovering_job_without_draining_it() {
    let workspace = Workspace::with_rows(ROWS);
    workspace.start_until(STALLED, has_data_in_flight).stop(Signal::INT);
    assert!(has_data_in_flight(&workspace.newest_checkpoint()));
    workspace.start_until(STALLED, |newest| newest["during_recovery"] == true).stop(Signal::TERM);
    assert_eq!(workspace.newest_checkpoint()["during_recovery"], true);
    assert_eq!(workspace.files("out", false), workspace.parts("out"), "output is left pending");
    workspace.finish("");
}

#[test]
fn a_stop_checkpoints_and_publishes_even_with_checkpoints_off() {
    let workspace = Workspace::with_rows(ROWS);
    let running = workspace.spawn(&format!("{} {BRISK}", JOB.replace("20ms", "off")));
    wait_until("output is pending", || workspace.pending_part().is_some());
    running.stop(Signal::TERM);
    assert!(workspace.has_published());
    workspace.finish("");
}

#[test]
fn a_second_signal_gives_up_a_stop_that_must_drain() {
    let workspace = Workspace::with_rows(ROWS);
    let flags = format!("{STALLED} --savepoint-on-stop saved");
    let running = workspace.start_until(&flags, has_data_in_flight);
    wait_until("the job quits", || {
        running.signal(Signal::INT);
        workspace.read("log").contains("quit before")
    });
    assert_eq!(running.status(), Some(1));
    workspace.finish("");
}

#[test]
fn a_savepoint_can_be_moved_and_is_unchanged_by_the_job_that_starts_from_it() {
    let workspace = Workspace::with_rows(ROWS);
    publishing(&workspace, &format!("{BRISK} --savepoint-on-stop saved")).stop(Signal::TERM);
    fs::rename(workspace.path("saved"), workspace.path("moved")).unwrap();
    fs::remove_dir_all(workspace.path("out/.state")).unwrap();
    let savepoint = workspace.files("moved", true);

    // The same command after a crash resumes. Going back again would double rows.
    let flags = "--from-savepoint moved --retain 1 --throttle 2000 --parallelism 3";
    drop(publishing(&workspace, flags));
    drop(publishing(&workspace, flags));
    workspace.finish("--from-savepoint moved");
    assert!(workspace.files("moved", true) == savepoint);
}

#[test]
fn a_savepoint_continues_in_another_output_folder() {
    let workspace = Workspace::with_rows(ROWS);
    publishing(&workspace, &format!("{BRISK} --savepoint-on-stop saved")).stop(Signal::INT);
    workspace.succeed(&format!("{} --from-savepoint saved", JOB.replace("out out", "out next")));
    let mut rows = [workspace.published("out"), workspace.published("next")].concat();
    rows.sort();
    assert!(rows == workspace.expected);
}

#[test]
fn a_savepoint_that_cannot_be_written_is_reported_and_the_job_resumes() {
    let workspace = Workspace::with_rows(ROWS);
    let running = publishing(&workspace, &format!("{BRISK} --savepoint-on-stop blocked/saved"));
    workspace.write("blocked", "a file, where a folder is needed");
    running.signal(Signal::TERM);
    assert_eq!(running.status(), Some(1));
    assert!(workspace.read("log").contains("no savepoint was written"));
    workspace.finish("");
}

#[test]
fn going_back_repeats_rows_under_new_names_and_replaces_no_part() {
    let workspace = Workspace::with_rows(ROWS);
    let attempt = |tasks| format!("--retain 100000 --throttle 2000 --parallelism {tasks}");
    publishing(&workspace, &attempt(3)).stop(Signal::TERM);
    let (old, rows_then) =
        (workspace.newest_checkpoint()["id"].clone(), workspace.published("out"));
    publishing(&workspace, &attempt(1)).stop(Signal::TERM);
    let (newest, earlier) = (workspace.newest_checkpoint()["id"].as_u64(), workspace.parts("out"));

    assert_failed(&workspace.run(&format!("{JOB} --from-checkpoint 999999")), 1, &["999999"]);
    drop(publishing(&workspace, &format!("{} --from-checkpoint {old}", attempt(3))));
    assert!(workspace.newest_checkpoint()["id"].as_u64() > newest);
    workspace.succeed(&format!("{JOB} --from-checkpoint {old}"));

    let mut later = workspace.parts("out");
    assert!(earlier.iter().all(|(path, content)| later.remove(path).as_ref() == Some(content)));
    let later = String::from_utf8(later.into_values().flatten().collect()).unwrap();
    let mut rows: Vec<_> = later.lines().map(String::from).chain(rows_then).collect();
    rows.sort();
    assert!(rows == workspace.expected);
}

#[test]
fn rescaling_from_three_to_one_and_back_reuses_no_name() {
    let workspace = Workspace::with_rows(ROWS);
    for tasks in [3, 1, 3] {
        let earlier = workspace.parts("out");
        drop(publishing(&workspace, &format!("--throttle 2000 --parallelism {tasks}")));
        let all = workspace.parts("out");
        assert!(earlier.iter().all(|(path, content)| all.get(path) == Some(content)));
    }
    workspace.finish("");
}

/// Stops a job at its only checkpoint, and returns a part of that and the name it had when pending.
fn stopped_just_after_publishing(workspace: &Workspace) -> (PathBuf, PathBuf) {
    let running = workspace.spawn(&format!("{} {BRISK}", JOB.replace("20ms", "1h")));
    wait_until("output is pending", || workspace.pending_part().is_some());
    let pending = workspace.pending_part().unwrap();
    running.stop(Signal::TERM);
    let published = pending.to_str().unwrap().replace(".pending-0-", "part-") + ".jsonl";
    (published.into(), pending)
}

#[test]
fn a_crash_just_before_or_after_publishing_resumes() {
    let workspace = Workspace::with_rows(ROWS);
    let (published, pending) = stopped_just_after_publishing(&workspace);
    // One task's part is left as if the crash came before its rename, and the other's as if it came
    // after.
    fs::rename(&published, pending).unwrap();
    workspace.finish("");
    assert!(published.exists());
}

#[test]
fn a_deleted_pending_file_fails_with_its_name() {
    let workspace = Workspace::with_rows(ROWS);
    let (published, pending) = stopped_just_after_publishing(&workspace);
    // Without its record, the commit is as if it had never begun.
    fs::remove_file(workspace.path("out/.sink/committed-jsonl")).unwrap();
    fs::rename(&published, workspace.path("elsewhere")).unwrap();
    let name = pending.file_name().unwrap().to_str().unwrap();
    assert_failed(&workspace.run(JOB), 1, &[name, "missing"]);
    fs::rename(workspace.path("elsewhere"), pending).unwrap();
    workspace.finish("");
}

#[test]
fn a_standard_error_that_takes_nothing_leaves_the_jobs_own_status() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.csv"), "key\na\n").unwrap();
    for (key, status) in [("key", 0), ("mistyped", 1)] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_resurge"));
        command.args(["run", "in.csv", "--key", key, "--out", key]).current_dir(folder.path());
        command.stderr(fs::File::create("/dev/full").unwrap());
        assert_eq!(command.status().unwrap().code(), Some(status));
    }
}
