//! `--follow`: files that come, grow and go while the job runs.

use std::fs::{self, File};
use std::io::Write;

use rustix::process::Signal;

use crate::workspace::{MetricsServer, Running, Workspace, wait_until};

pub const JOB: &str = "run in --key k --agg sum:v --emit updates --out out --checkpoint-every 20ms";

pub fn follow(workspace: &Workspace, flags: &str) -> Running {
    fs::create_dir_all(workspace.path("in")).unwrap();
    workspace.spawn_until(&format!("{JOB} --follow {flags}"), |_| true)
}

#[track_caller]
fn await_sums(workspace: &Workspace, sums: &[(&str, u32)]) {
    wait_until("the rows are published", || workspace.published("out").len() >= sums.len());
    let rows = sums.iter().map(|(key, sum)| format!(r#"{{"k":"{key}","sum_v":{sum}}}"#));
    assert_eq!(workspace.published("out"), rows.collect::<Vec<_>>());
}

pub fn append(workspace: &Workspace, name: &str, text: &str) {
    let mut file = File::options().append(true).open(workspace.path(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

pub fn await_log(workspace: &Workspace, words: &str) {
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
fn a_rewritten_file_stops_the_job_until_it_may_be_read_again() {
    let workspace = Workspace::with_files(&[("in/1.csv", "k,v\na,1\n")]);
    let running = follow(&workspace, "--settle 20ms");
    await_sums(&workspace, &[("a", 1)]);
    workspace.write("in/1.csv", "k,v\na,2\na,3\n");
    assert_eq!(running.status(), Some(1));
    assert!(workspace.read("log").contains("1.csv has changed"));
    assert!(workspace.read("log").contains("--reread-changed"));
    let _running = follow(&workspace, "--settle 20ms --reread-changed");
    await_sums(&workspace, &[("a", 1), ("a", 3), ("a", 6)]);
}

#[test]
fn a_followed_job_can_be_ended_after_its_files_are_deleted_or_its_folder_is_moved() {
    let workspace = Workspace::with_files(&[("in/1.csv", "k,v\na,1\n")]);
    let running = follow(&workspace, "--settle 20ms");
    await_sums(&workspace, &[("a", 1)]);
    running.stop(Signal::TERM);

    fs::rename(workspace.path("in"), workspace.path("moved")).unwrap();
    std::os::unix::fs::symlink("moved", workspace.path("in")).unwrap();
    workspace.write("in/2.csv", "k,v\nb,1\n");
    let running = follow(&workspace, "--settle 20ms");
    await_sums(&workspace, &[("a", 1), ("b", 1)]);
    running.stop(Signal::TERM);

    ["in/1.csv", "in/2.csv"].iter().for_each(|name| fs::remove_file(workspace.path(name)).unwrap());
    for _ in 0..2 {
        workspace.succeed(JOB);
        assert_eq!(workspace.newest_checkpoint()["finished"], true);
        await_sums(&workspace, &[("a", 1), ("b", 1)]);
    }
}

#[test]
fn many_files_under_back_pressure_need_few_descriptors_and_series_and_small_checkpoints() {
    const FILES: usize = 3000;
    let (workspace, server) = (Workspace::with_files(&[]), MetricsServer::on_free_port());
    let job = JOB.replace("20ms", "200ms");
    let flags = "--follow --settle 20ms --parallelism 2 --memory 2MiB --retain 1";
    let line = format!("{job} {flags} {}", server.flag());
    fs::create_dir(workspace.path("in")).unwrap();
    let running = workspace.spawn_until(&format!("{line} --throttle 1"), |_| true);
    let (descriptors, series) = (running.open_descriptors(), server.values("").len());

    // Wide keys fill the memory.
    let row = format!("k,v\n{},1\n", "a".repeat(4000));
    (0..FILES).for_each(|file| workspace.write(&format!("many/{file}.csv"), &row));
    fs::rename(workspace.path("many"), workspace.path("in/many")).unwrap();
    let shows_a_file_within_bounds = |running: &Running| {
        assert!(running.open_descriptors() < descriptors + 30);
        let now = server.values("").len();
        assert!(now <= series + 4, "each of two tasks has two series for its open file");
        now > series
    };
    wait_until("an open file is held up", || {
        shows_a_file_within_bounds(&running) && server.total("back_pressured_seconds_total") > 0.0
    });
    running.stop(Signal::TERM);
    let running = workspace.spawn_until(&line, |_| true);
    wait_until("every row is published", || {
        !shows_a_file_within_bounds(&running) && workspace.published("out").len() == FILES
    });
    assert!(workspace.published("out").iter().any(|row| row.ends_with(&format!(":{FILES}}}"))));
    assert_eq!(server.values("").len(), series);

    let sizes = |start: &str| -> Vec<u64> {
        let entries = fs::read_dir(workspace.path("out/.state")).unwrap().flatten();
        let files = entries.filter(|it| it.file_name().to_string_lossy().starts_with(start));
        files.flat_map(|it| it.metadata()).map(|it| it.len()).collect()
    };
    let listed: u64 = sizes("followed-").iter().sum();
    assert!(listed > 64 << 10, "the list is too long to repeat");
    assert!(sizes("checkpoint-").iter().all(|&size| size < 32 << 10));
    fs::rename(workspace.path("in/many"), workspace.path("many")).unwrap();
    wait_until("most files are forgotten", || sizes("followed-").iter().sum::<u64>() < listed / 2);
    running.stop(Signal::TERM);
}
