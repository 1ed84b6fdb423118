//! A followed file is the same file whatever happens to its name.

use std::fs::{self, File};
use std::io::Write;

use rustix::process::Signal;

use crate::follow::{JOB, append, await_log, follow};
use crate::workspace::{Running, Workspace, wait_until};

const FIVE: &str = "k,v\na,1\na,1\na,1\na,1\na,1\n";
const THREE: &str = "k,v\na,1\na,1\na,1\n";

fn await_rows(workspace: &Workspace, rows: usize) {
    wait_until("the rows are published", || workspace.published("out").len() >= rows);
}

/// Ends the job, so that a row which would count twice has no time left to do so.
#[track_caller]
fn assert_total(workspace: &Workspace, running: Running, rows: usize) {
    await_rows(workspace, rows);
    running.stop(Signal::TERM);
    workspace.succeed(JOB);
    assert_eq!(workspace.published("out").len(), rows);
}

fn shell(workspace: &Workspace, script: &str) {
    assert!(workspace.command("sh").args(["-ec", script]).status().unwrap().success());
}

#[test]
fn each_kind_of_rotation_counts_every_row_once_while_the_job_runs_or_is_down() {
    for rotation in [
        "mv app.log app.log.1",
        "cp app.log app.log.1; : > app.log",
        "mkdir old; mv app.log old/other; gzip old/other",
        "gzip -c app.log > app.log.1.gz; : > app.log",
    ] {
        for (is_down, tail) in [(false, ""), (false, "--tail"), (true, "")] {
            let workspace = Workspace::with_files(&[("in/app.log", FIVE)]);
            let start = || follow(&workspace, &format!("--settle 20ms {tail}"));
            let running = start();
            await_rows(&workspace, 5);
            let running = (!is_down).then_some(running);
            append(&workspace, "in/app.log", "b,1\n");
            shell(&workspace, &format!("cd in; {rotation}"));
            workspace.write("in/app.log", THREE);
            assert_total(&workspace, running.unwrap_or_else(start), 9);
        }
    }
}

#[test]
fn a_copy_beside_its_original_counts_too() {
    let workspace = Workspace::with_files(&[("in/1.csv", FIVE)]);
    let running = follow(&workspace, "--settle 20ms");
    await_rows(&workspace, 5);
    workspace.write("in/2.csv", FIVE);
    await_log(&workspace, "2.csv begins like a file that has been read");
    assert_total(&workspace, running, 10);
}

#[test]
fn a_job_that_starts_between_copy_and_truncation_counts_the_rows_once() {
    let files = [("in/app.log", FIVE), ("in/app.log.1", FIVE), ("in/other.log", "k,v\nb,1\n")];
    let workspace = Workspace::with_files(&files);
    let running = follow(&workspace, "--tail --settle 1h");
    await_rows(&workspace, 1);
    workspace.write("in/app.log", "k,v\nc,1\n");
    assert_total(&workspace, running, 7);
}

#[test]
fn a_copy_that_was_seen_while_it_was_empty_is_still_a_copy() {
    let workspace = Workspace::with_files(&[("in/app.log", FIVE), ("in/app.log.1", "")]);
    let running = follow(&workspace, "--settle 20ms");
    await_rows(&workspace, 5);
    await_log(&workspace, "app.log.1 is empty");
    append(&workspace, "in/app.log.1", FIVE);
    workspace.write("in/app.log", THREE);
    assert_total(&workspace, running, 8);
}

#[test]
fn a_copy_that_lacks_the_last_rows_read_is_still_the_truncated_log() {
    let workspace = Workspace::with_files(&[("in/app.log", FIVE)]);
    let running = follow(&workspace, "--tail");
    await_rows(&workspace, 5);
    append(&workspace, "in/app.log", "b,1\n");
    await_rows(&workspace, 6);
    running.stop(Signal::TERM);
    workspace.write("in/app.log.1", FIVE);
    workspace.write("in/app.log", THREE);
    assert_total(&workspace, follow(&workspace, "--tail"), 9);
}

#[test]
fn a_log_that_is_rotated_out_of_the_inputs_gets_a_warning_and_is_known_when_it_returns() {
    let workspace = Workspace::with_files(&[("in/app.log", FIVE)]);
    let running = follow(&workspace, "--settle 20ms");
    await_rows(&workspace, 5);
    workspace.write("new", THREE);
    shell(&workspace, "ln in/app.log old; mv new in/app.log");
    await_log(&workspace, "warning: in/app.log is a new file");
    await_rows(&workspace, 8);
    shell(&workspace, "echo b,1 >> old; mv old in/back");
    assert_total(&workspace, running, 9);
}

#[test]
fn tail_reads_the_whole_rows_of_an_open_log_through_a_crash() {
    let workspace = Workspace::with_files(&[]);
    fs::create_dir(workspace.path("in")).unwrap();
    let mut log = File::create(workspace.path("in/app.log")).unwrap();
    log.write_all(b"k,v\na,1\na,1").unwrap();
    let running = follow(&workspace, "--settle 0");
    await_log(&workspace, "--tail");
    drop(running);
    let running = follow(&workspace, "--settle 0 --tail");
    await_rows(&workspace, 1);
    log.write_all(b"0\n\"b\n").unwrap();
    await_rows(&workspace, 2);
    drop(running);
    let running = follow(&workspace, "--settle 0 --tail");
    log.write_all(b"c\",5\n").unwrap();
    assert_total(&workspace, running, 3);
    let rows = [r#"{"k":"a","sum_v":11}"#, r#"{"k":"a","sum_v":1}"#, r#"{"k":"b\nc","sum_v":5}"#];
    assert_eq!(workspace.published("out"), rows);
}

#[test]
fn every_file_that_may_be_miscounted_is_named() {
    let names = ["in/1.csv", "in/2.csv", "in/3.csv", "in/4.csv", "in/5.csv"];
    let texts = names.map(|name| format!("k,v\n{name},1\n"));
    let files = Vec::from_iter(names.into_iter().zip(texts.iter().map(String::as_str)));
    let workspace = Workspace::with_files(&files);
    let _running = follow(&workspace, "--settle 20ms");
    await_rows(&workspace, 5);
    // As `sed -i` does, but with its draft where the job cannot read it.
    shell(&workspace, "for file in in/*; do sed s/,1/,2/ $file > draft; mv draft $file; done");
    for name in names {
        await_log(&workspace, &format!("warning: {name} is a new file"));
    }
}

#[test]
fn a_file_that_leaves_with_rows_unread_or_returns_as_a_late_copy_is_named() {
    let workspace = Workspace::with_files(&[("in/app.log", FIVE)]);
    let _running = follow(&workspace, "--settle 0");
    await_rows(&workspace, 5);
    let mut log = File::options().append(true).open(workspace.path("in/app.log")).unwrap();
    log.write_all(b"b,1\n").unwrap();
    await_log(&workspace, "a process has it open");
    shell(&workspace, "mv in/app.log old");
    await_log(&workspace, "warning: in/app.log has left the inputs with rows unread");
    shell(&workspace, "gzip -c old > copy; mv copy in/old.gz");
    await_log(&workspace, "in/old.gz begins like a file that was read and has left");
}

#[test]
fn a_new_file_that_is_taken_for_the_one_it_replaces_is_named() {
    let workspace = Workspace::with_files(&[("in/app.log", THREE), ("new", FIVE)]);
    let running = follow(&workspace, "--settle 20ms");
    await_rows(&workspace, 3);
    shell(&workspace, "mv new in/app.log");
    await_log(&workspace, "in/app.log begins with the 4 lines that were read");
    assert_total(&workspace, running, 5);
}

#[test]
fn tail_tells_of_a_late_decimal_comma_and_of_a_quote_that_holds_rows_back() {
    let workspace = Workspace::with_files(&[("in/app.tsv", "k\tv\na\t1.234\n")]);
    let _running = follow(&workspace, "--tail --settle 1h");
    await_rows(&workspace, 1);
    append(&workspace, "in/app.tsv", "b\t0,5\n");
    await_log(&workspace, "warning: in/app.tsv has decimal commas, but up to line 2");
    append(&workspace, "in/app.tsv", "\"c\t1\nd\t1\ne\t1\n");
    await_log(&workspace, "waiting for in/app.tsv: line 4 opens a quote");
}

#[test]
fn the_writer_of_a_linked_log_is_seen() {
    let workspace = Workspace::with_files(&[("0.log", FIVE)]);
    let _log = File::options().append(true).open(workspace.path("0.log")).unwrap();
    shell(&workspace, "mkdir in; ln -s ../0.log in/pod.log");
    let _running = follow(&workspace, "--settle 0");
    await_log(&workspace, "in/pod.log: a process has it open");
}

#[test]
fn a_file_that_never_settles_gets_a_note() {
    let workspace = Workspace::with_files(&[("in/app.log", FIVE)]);
    let _running = follow(&workspace, "--settle 2s");
    wait_until("the note comes", || {
        append(&workspace, "in/app.log", "a,1\n");
        workspace.read("log").contains("app.log: it keeps changing; --tail")
    });
}

#[test]
fn a_half_read_file_that_is_deleted_stops_the_job_until_it_may_be_skipped() {
    let rows = format!("{},1\n", "a".repeat(4000)).repeat(3000);
    let workspace = Workspace::with_files(&[("in/1.csv", &format!("k,v\n{rows}"))]);
    let running = follow(&workspace, "--settle 0 --throttle 50 --memory 1MiB --parallelism 1");
    await_rows(&workspace, 1);
    running.stop(Signal::TERM);
    fs::remove_file(workspace.path("in/1.csv")).unwrap();
    assert_eq!(workspace.spawn(&format!("{JOB} --follow")).status(), Some(1));
    assert!(workspace.read("log").contains("1.csv is no longer there, and only"));
    assert!(workspace.read("log").contains("--skip-missing"));
    workspace.write("in/2.csv", "k,v\nb,1\n");
    workspace.succeed(&format!("{JOB} --skip-missing"));
    assert_eq!(workspace.published("out").last().unwrap(), r#"{"k":"b","sum_v":1}"#);
}

#[test]
fn a_savepoint_carries_the_list_of_many_files_to_a_new_folder() {
    const FILES: usize = 600;
    let workspace = Workspace::with_files(&[]);
    (0..FILES).for_each(|it| workspace.write(&format!("in/{it}.csv"), &format!("k,v\n{it},1\n")));
    let running = follow(&workspace, "--settle 0 --savepoint-on-stop saved");
    await_rows(&workspace, FILES);
    running.stop(Signal::TERM);
    assert!(
        workspace.files("saved", false).keys().any(|it| it.to_string_lossy().contains("followed-"))
    );
    fs::remove_dir_all(workspace.path("out")).unwrap();
    shell(&workspace, "mv in/0.csv in/renamed.csv; echo 0,1 >> in/renamed.csv");
    workspace.succeed(&format!("{JOB} --from-savepoint saved"));
    assert_eq!(workspace.published("out"), [r#"{"k":"0","sum_v":2}"#]);
}
