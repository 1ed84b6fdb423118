//! `--time`, `--window` and `--lateness`.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::File;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;

use crate::workspace::{MetricsServer, Workspace, assert_failed, wait_until};

const LATENESS_S: i64 = 100;
const JOB: &str = "run in --key k --agg count --time t --time-format seconds --window 1m \
                   --lateness 100s --out out --checkpoint-every 20ms";

/// Three files that are out of order in time, with the results and late rows that they must give.
fn disordered() -> (Workspace, Vec<String>, Vec<String>) {
    let (workspace, mut dice) = (Workspace::with_files(&[]), fastrand::Rng::with_seed(3));
    let (mut counts, mut late) = (BTreeMap::new(), Vec::new());
    for (file, first_s) in [("in/a.csv", 5000), ("in/b.csv", -600), ("in/c.csv", 2000)] {
        let (mut text, mut newest) = (String::from("k,t\n"), i64::MIN + LATENESS_S);
        for row in 0..8000 {
            let (key, time) = (format!("{:0>300}", dice.u8(..5)), first_s + row - dice.i64(0..130));
            writeln!(text, "{key},{time}").unwrap();
            if time < newest - LATENESS_S {
                late.push(
                    json!({"file": file, "line": row + 2, "k": key, "t": time.to_string()})
                        .to_string(),
                );
            } else {
                *counts.entry((key, time.div_euclid(60) * 60)).or_insert(0) += 1;
            }
            newest = newest.max(time);
        }
        workspace.write(file, &text);
    }
    let at = |second| Timestamp::from_second(second).unwrap().to_string();
    let results = counts.into_iter().map(|((key, start), count)| {
        json!({"k": key, "window_start": at(start), "window_end": at(start + 60), "count": count}).to_string()
    });
    let mut results: Vec<_> = results.collect();
    results.sort();
    late.sort();
    assert!(late.len() > 100);
    (workspace, results, late)
}

#[test]
fn results_and_late_rows_are_the_same_at_any_parallelism() {
    let (workspace, results, late) = disordered();
    for tasks in [1, 2, 5] {
        let job = JOB.replace("out out", &format!("out {tasks}"));
        workspace.succeed(&format!("{job} --parallelism {tasks}"));
        assert!(workspace.published(&tasks.to_string()) == results);
        assert!(workspace.published(&format!("{tasks}/late")) == late);
    }
}

#[test]
fn results_and_late_rows_are_the_same_through_crashes_stops_and_rescales() {
    let (workspace, results, late) = disordered();
    for (attempt, tasks) in [3, 1, 5, 2, 3].into_iter().enumerate() {
        let before = workspace.published("out/late").len();
        let line = format!("{JOB} --parallelism {tasks} --throttle 1500 --memory 4MiB");
        let running =
            workspace.spawn_until(&line, |_| workspace.published("out/late").len() > before + 100);
        if attempt % 2 == 1 {
            running.stop(Signal::TERM);
        }
    }
    assert_eq!(workspace.newest_checkpoint()["finished"], false);
    workspace.succeed(JOB);
    assert!(workspace.published("out") == results);
    assert!(workspace.published("out/late") == late);
}

#[test]
fn a_followed_window_is_published_once_and_a_later_row_for_it_is_late() {
    let workspace = Workspace::with_files(&[
        ("in/1.csv", "k,t\na,70\na,300\n"),
        ("in/2.csv", "k,t\na,10\na,65\n"),
    ]);
    let follow =
        |tasks| workspace.spawn(&format!("{JOB} --follow --settle 0 --parallelism {tasks}"));
    let counts = || -> Vec<String> {
        let row = |line: &String| serde_json::from_str::<serde_json::Value>(line).unwrap();
        let rows: Vec<_> = workspace.published("out").iter().map(row).collect();
        rows.iter()
            .map(|it| format!("{} {}", &it["window_start"].as_str().unwrap()[14..16], it["count"]))
            .collect()
    };
    let running = follow(2);
    wait_until("two windows close", || counts().len() == 2);
    running.stop(Signal::TERM);
    assert_eq!(counts(), ["00 1", "01 2"], "a stop must leave the last window open");

    // Only another key's rows move the time on.
    workspace.write("in/3.csv", "k,t\na,20\na,310\nb,500\n");
    let running = follow(3);
    wait_until("the third window closes", || counts().len() >= 3);
    running.stop(Signal::TERM);
    assert_eq!(counts(), ["00 1", "01 2", "05 2"]);
    assert_eq!(
        workspace.published("out/late"),
        [r#"{"file":"in/3.csv","line":2,"k":"a","t":"20"}"#]
    );
}

#[test]
fn late_rows_of_both_kinds_are_counted_in_the_metrics() {
    let workspace = Workspace::with_files(&[("in/1.csv", "k,t\na,10\na,300\na,20\na,30\n")]);
    let server = MetricsServer::on_free_port();
    let _running = workspace.spawn(&format!("{JOB} --follow --settle 0 {}", server.flag()));
    wait_until("a window closes", || workspace.published("out").len() == 1);
    assert_eq!(server.total("late_records_total"), 2.0);
    workspace.write("in/2.csv", "k,t\na,40\na,310\n");
    wait_until("the row is set aside", || workspace.published("out/late").len() == 3);
    assert_eq!(server.total("late_records_total"), 3.0);
}

#[test]
fn a_file_that_is_settling_holds_time_back_but_a_busy_one_does_not_stop_it() {
    let workspace = Workspace::with_files(&[("in/busy.csv", "k,t\n")]);
    let _running = workspace.spawn_until(&format!("{JOB} --follow --settle 2s"), |_| true);
    workspace.write("in/older.csv", "k,t\na,20\n");
    workspace.write("in/newer.csv", "k,t\na,10\na,300\n");
    let mut touched = Some("in/older.csv");
    // The touch makes the older file settle well after the newer one is read.
    wait_until("a window closes", || {
        workspace.write("in/busy.csv", "k,t\n");
        std::thread::sleep(Duration::from_millis(600));
        if let Some(name) = touched.take() {
            File::open(workspace.path(name)).unwrap().set_modified(SystemTime::now()).unwrap();
        }
        !workspace.published("out").is_empty()
    });
    assert!(workspace.published("out")[0].ends_with(r#""count":2}"#));
}

#[test]
fn without_lateness_no_row_is_late_and_updates_run_within_each_window() {
    let input = "k,t\na,2024-03-05 01:00+02:00\na,2024-03-05T00:00:00Z\na,1709510400000\n";
    let workspace = Workspace::with_files(&[("in.csv", input)]);
    assert_eq!(
        workspace.succeed("run in.csv --key k --time t --window 1d --emit updates"),
        "k  window_start          window_end            count\n\
         a  2024-03-04T00:00:00Z  2024-03-05T00:00:00Z      1\n\
         a  2024-03-04T00:00:00Z  2024-03-05T00:00:00Z      2\n\
         a  2024-03-05T00:00:00Z  2024-03-06T00:00:00Z      1\n"
    );
}

#[test]
fn an_ambiguous_date_stops_the_job_until_a_flag_settles_it() {
    let workspace = Workspace::with_files(&[("in.csv", "k,t\na,03/04/2024\n")]);
    let job = "run in.csv --key k --time t --window 1d --out out";
    assert_failed(&workspace.run(job), 1, &["line 2", "03/04/2024", "--time-format day-first"]);
    workspace.succeed(&format!("{job} --time-format day-first"));
    assert!(workspace.published("out")[0].contains(r#""window_start":"2024-04-03T00:00:00Z""#));
}

#[test]
fn a_window_that_cannot_be_written_is_a_bad_row() {
    let workspace = Workspace::with_files(&[("in.csv", "k,t\na,9999-12-30T12:00:00Z\n")]);
    assert_failed(
        &workspace.run("run in.csv --key k --time t --window 7d"),
        1,
        &["line 2", "9999"],
    );
}

#[test]
fn a_local_day_is_one_window_with_the_zone_that_a_note_names() {
    let input = "t\n2025-03-10\n2025-03-10 12:00:00\n2025-03-10 23:30:00\n";
    let workspace = Workspace::with_files(&[("in.csv", input)]);
    let job = "run in.csv --time t --window 1d --time-zone Europe/Berlin";
    let said = String::from_utf8(workspace.run(job).stderr).unwrap();
    assert!(said.contains("--window-zone Europe/Berlin"), "{said}");
    workspace.succeed(&format!("{job} --window-zone Europe/Berlin --out out"));
    let ends =
        r#""window_start":"2025-03-10T00:00:00+01:00","window_end":"2025-03-11T00:00:00+01:00""#;
    assert_eq!(workspace.published("out"), [format!(r#"{{{ends},"count":3}}"#)]);
    workspace.refuse(&format!("{job} --out out"), &["--window-zone"]);
}

#[test]
fn a_running_job_shows_its_late_and_rejected_rows() {
    let workspace =
        Workspace::with_files(&[("in/1.csv", "k,t\na,300\na,20\na,30\na,4000000000\n")]);
    let flags = "--follow --settle 0 --max-jump 1d --on-bad-row set-aside";
    let _running = workspace.spawn(&format!("{JOB} {flags}"));
    wait_until("the counts are shown", || workspace.read("log").contains(", 2 late, 1 rejected"));
}
