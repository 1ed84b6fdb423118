//! `run` as several processes, started as a launcher starts them.

use std::net::TcpListener;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;

use crate::workspace::{
    BINARY, JOB, Running, Workspace, assert_failed, has_data_in_flight, wait_until,
};

const SLOW: &str = "--throttle 1000 --no-pin";

fn command(workspace: &Workspace, rank: usize, size: usize) -> Command {
    let mut command = workspace.command(BINARY);
    command.env("RESURGE_RANK", rank.to_string()).env("RESURGE_PROCESSES", size.to_string());
    command
}

fn log(workspace: &Workspace, rank: usize) -> String {
    workspace.read(&format!("log-{rank}"))
}

fn launch(workspace: &Workspace, size: usize, line: &str) -> Vec<Running> {
    let spawn =
        |rank| workspace.spawn_with(command(workspace, rank, size), line, &format!("log-{rank}"));
    (0..size).map(spawn).collect()
}

/// Returns once the job has completed a new checkpoint that passes `test`.
fn launch_until(
    workspace: &Workspace,
    size: usize,
    line: &str,
    test: impl Fn(&Value) -> bool,
) -> Vec<Running> {
    let before = workspace.newest_checkpoint()["id"].as_u64();
    let mut ranks = launch(workspace, size, line);
    wait_until("the checkpoint comes", || {
        for (rank, running) in ranks.iter_mut().enumerate() {
            assert!(!running.has_ended(), "{}", log(workspace, rank));
        }
        let newest = workspace.newest_checkpoint();
        newest["id"].as_u64() > before && test(&newest)
    });
    ranks
}

#[track_caller]
fn assert_all_succeed(workspace: &Workspace, ranks: Vec<Running>) {
    for (rank, running) in ranks.into_iter().enumerate() {
        assert_eq!(running.status(), Some(0), "{}", log(workspace, rank));
    }
}

#[test]
fn output_is_exact_when_each_rank_in_turn_is_killed_and_their_number_changes() {
    let workspace = Workspace::with_rows(40_000);
    for (size, victim) in [(3, 0), (2, 1), (4, 2), (3, 2)] {
        let line = format!("{JOB} {SLOW}");
        let ranks = launch_until(&workspace, size, &line, has_data_in_flight);
        assert_eq!(workspace.newest_checkpoint()["parallelism"], size);
        ranks[victim].signal(Signal::KILL);
        for (rank, running) in ranks.into_iter().enumerate().filter(|(rank, _)| *rank != victim) {
            assert_eq!(running.status(), Some(1));
            let said = log(&workspace, rank);
            assert!(said.contains(&format!("lost rank {victim} at 127.0.0.1")), "{said}");
        }
    }
    for _ in ["to the end", "and again, with nothing left to do"] {
        assert_all_succeed(&workspace, launch(&workspace, 2, &format!("{JOB} --cores 2")));
        assert_eq!(workspace.newest_checkpoint()["parallelism"], 4);
        assert!(workspace.published("out") == workspace.expected, "the published rows are wrong");
        assert!(log(&workspace, 0).contains("the results are in"));
        assert!(log(&workspace, 1).contains("[rank 1] read 0 new rows"));
    }
}

#[test]
fn followed_files_count_once_in_several_processes_and_any_can_stop_the_job() {
    const LINE: &str = "run in --key k --emit updates --out out --checkpoint-every 20ms \
        --follow --settle 20ms --no-pin";
    const FILES: usize = 60;
    let workspace = Workspace::with_files(&[("in/first.csv", "k\n")]);
    let mut expected = Vec::new();
    for (count, size) in [(1, 3), (2, 2)] {
        let ranks = launch_until(&workspace, size, LINE, |_| true);
        for key in 0..FILES {
            workspace.write(&format!("in/{count}-{key}.csv"), &format!("k\n{key}\n"));
            expected.push(format!(r#"{{"k":"{key}","count":{count}}}"#));
        }
        wait_until("every file is counted", || workspace.published("out").len() >= expected.len());
        ranks[1].signal(Signal::TERM);
        assert_all_succeed(&workspace, ranks);
        expected.sort();
        assert_eq!(workspace.published("out"), expected);
        assert!(log(&workspace, 0).contains("[rank 0] stopped by another rank"));
    }
}

#[test]
fn a_savepoint_in_a_new_state_folder_names_every_ranks_parts_above_the_old_ones() {
    let workspace = Workspace::with_rows(40_000);
    let line = format!("{JOB} --throttle 4000 --no-pin --memory 2MiB --savepoint-on-stop saved");
    let has_parts_of_rank_1 = |_: &Value| {
        workspace.parts("out").keys().any(|path| path.to_str().unwrap().contains("-000001-0001-"))
    };
    let ranks = launch_until(&workspace, 2, &line, has_parts_of_rank_1);
    // Signal every process, as a launcher does.
    ranks.iter().for_each(|rank| rank.signal(Signal::TERM));
    assert_all_succeed(&workspace, ranks);
    assert!(workspace.published("out").len() < workspace.expected.len());

    let line = format!("{JOB} --state other --from-savepoint saved");
    assert_all_succeed(&workspace, launch(&workspace, 2, &line));
    assert!(workspace.published("out") == workspace.expected, "the published rows are wrong");
}

#[test]
fn what_several_processes_cannot_do_is_refused_at_once() {
    let workspace = Workspace::with_rows(1);
    for (rank, flags, words) in [
        (1, "", "--out"),
        (0, "--out out --parallelism 2", "--parallelism 3"),
        (3, "--out out", "no rank 3"),
        (0, "--out out --processes 3", "mpirun -n 3"),
    ] {
        let line = format!("run in.csv --key key {flags}");
        let output = command(&workspace, rank, 3).args(line.split_whitespace()).output().unwrap();
        assert_failed(&output, 2, &[words]);
    }
}

#[test]
fn ranks_that_disagree_about_following_or_their_inputs_are_refused() {
    for (difference, named) in [("--follow", "no --follow"), ("other.csv", "other.csv")] {
        let workspace = Workspace::with_rows(10);
        let ranks = [(0, ""), (1, difference)].map(|(rank, words)| {
            let line = format!("{JOB} --no-pin {words}");
            workspace.spawn_with(command(&workspace, rank, 2), &line, &format!("log-{rank}"))
        });
        assert_eq!(ranks.map(Running::status), [Some(1); 2]);
        assert!(log(&workspace, 1).contains(named), "{}", log(&workspace, 1));
    }
}

#[test]
fn a_rank_serves_its_metrics_that_many_ports_higher() {
    let (workspace, taken) = (Workspace::with_rows(1), TcpListener::bind("127.0.0.1:0").unwrap());
    let taken = taken.local_addr().unwrap();
    let line = format!("{JOB} --metrics 127.0.0.1:{}", taken.port() - 2);
    let output = command(&workspace, 2, 3).args(line.split_whitespace()).output().unwrap();
    assert_failed(&output, 1, &[&format!("cannot serve metrics at {taken}")]);
}
