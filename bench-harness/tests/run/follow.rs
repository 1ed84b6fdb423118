//! `--follow`: files that come, grow and go while the job runs.

use std::fs::{self, File};
use std::io::Write;

use rustix::process::Signal;

use crate::workspace::{Running, Workspace, wait_until};

const JOB: &str = "run in --key k --agg sum:v --emit updates --out out --checkpoint-every 20ms";

fn follow(workspace: &Workspace, flags: &str) -> Running {
    fs::create_dir_all(workspace.path("in")).unwrap();
    workspace.spawn_until(&format!("{JOB} --follow {flags}"), |_| true)
}

#[track_caller]
fn await_sums(workspace: &Workspace, sums: &[(&str, u32)]) {
    wait_until("the rows are published", || workspace.published("out").len() >= sums.len());
    let rows = sums.iter().map(|(key, sum)| format!(r#"{{"k":"{key}","sum_v":{sum}}}"#));
    assert_eq!(workspace.published("out"), rows.collect::<Vec<_>>());
}

fn append(workspace: &Workspace, name: &str, text: &str) {
    let mut file = File::options().append(true).open(workspace.path(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn await_log(workspace: &Workspace, words: &str) {
    wait_until(words, || workspace.read("log").contains(words));
}

#[test]
fn new_and_grown_files_count_once_through_a_crash_a_rescale_and_a_stop() {
    let workspace = Workspace::with_files(&[("in/1.csv", "k,v\na,1\n")]);
    let running = follow(&workspace, "--settle 20ms --parallelism 2");
    workspace.write("in/deep/2.jsonl", "{\"k\":\"b\",\"v\":1}\n");
    await_sums(&workspace, &[("a", 1), ("b", 1)]);
    drop(running);

    append(&workspace, "in/1.csv", "a,2\n");
    fs::remove_file(workspace.path("in/deep/2.jsonl")).unwrap();
    let running = follow(&workspace, "--settle 20ms --parallelism 3");
    await_sums(&workspace, &[("a", 1), ("a", 3), ("b", 1)]);
    append(&workspace, "in/1.csv", "a,4\n");
    await_sums(&workspace, &[("a", 1), ("a", 3), ("a", 7), ("b", 1)]);
    running.stop(Signal::INT);

    // Without the flag, the job takes what has come since and ends.
    workspace.write("in/3.csv", "v,k\n1,b");
    workspace.succeed(JOB);
    await_sums(&workspace, &[("a", 1), ("a", 3), ("a", 7), ("b", 1), ("b", 2)]);
}

#[test]
fn a_file_that_is_open_for_writing_is_not_counted_until_it_is_closed() {
    let workspace = Workspace::with_files(&[]);
    let _running = follow(&workspace, "--settle 20ms");
    let mut file = File::create(workspace.path("in/1.csv")).unwrap();
    file.write_all(b"k,v\na,1\n").unwrap();
    await_log(&workspace, "open for writing");
    workspace.write("in/2.csv", "k,v\nb,1\n");
    await_sums(&workspace, &[("b", 1)]);
    file.write_all(b"a,2\n").unwrap();
    drop(file);
    await_sums(&workspace, &[("a", 1), ("a", 3), ("b", 1)]);
}

#[test]
fn a_file_that_ends_in_the_middle_of_a_line_waits_for_the_rest() {
    let workspace = Workspace::with_files(&[("in/1.csv", "k,v\na,1")]);
    let _running = follow(&workspace, "--settle 1s");
    await_log(&workspace, "middle of a line");
    append(&workspace, "in/1.csv", "2\n");
    await_sums(&workspace, &[("a", 12)]);
}

#[test]
fn a_last_line_without_an_end_counts_in_time_and_must_not_grow_after_that() {
    let workspace = Workspace::with_files(&[("in/1.csv", "k,v\na,1")]);
    let running = follow(&workspace, "--settle 10ms");
    await_sums(&workspace, &[("a", 1)]);
    append(&workspace, "in/1.csv", "2\n");
    assert_eq!(running.status(), Some(1));
    assert!(workspace.read("log").contains("1.csv has grown within line 2"));
}

#[test]
fn a_rewritten_file_stops_the_job() {
    let workspace = Workspace::with_files(&[("in/1.csv", "k,v\na,1\n")]);
    let running = follow(&workspace, "--settle 20ms");
    await_sums(&workspace, &[("a", 1)]);
    workspace.write("in/1.csv", "k,v\na,2\na,3\n");
    assert_eq!(running.status(), Some(1));
    assert!(workspace.read("log").contains("1.csv has changed"));
}

#[test]
fn many_files_under_back_pressure_need_few_descriptors_and_are_forgotten_when_deleted() {
    const FILES: usize = 3000;
    let workspace = Workspace::with_files(&[]);
    let running = follow(&workspace, "--settle 20ms --parallelism 2 --throttle 3000 --retain 1");
    let idle = running.open_descriptors();
    (0..FILES).for_each(|file| workspace.write(&format!("in/{file}.csv"), "k,v\na,1\n"));
    wait_until("every file is counted", || {
        assert!(running.open_descriptors() < idle + 30);
        workspace.published("out").len() == FILES
    });
    assert!(workspace.published("out").contains(&format!(r#"{{"k":"a","sum_v":{FILES}}}"#)));

    let has_large_file = || {
        let entries = fs::read_dir(workspace.path("out/.state")).unwrap();
        entries.flatten().flat_map(|entry| entry.metadata()).any(|it| it.len() > 10 * FILES as u64)
    };
    wait_until("a checkpoint lists the files", has_large_file);
    (0..FILES).for_each(|file| fs::remove_file(workspace.path(format!("in/{file}.csv"))).unwrap());
    wait_until("the checkpoints shrink", || !has_large_file());
    running.stop(Signal::TERM);
    assert!(!has_large_file());
}
