//! `failover`, the peer protocol, and what `report` makes of the results.

use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::Value;

use crate::command::{command, folder, measure, metric, scratch_left, stderr};

const SHORT: &str = "failover --rate 2k --duration 1s --checkpoint-every 100ms --keys 1k";
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/peer/peer.py");

/// Runs `script` as the only peer, by `check-peer`.
fn check(script: &str, timeout: &str) -> Output {
    let folder = folder();
    fs::write(folder.path().join("peer.py"), script).unwrap();
    let mut check = command(folder.path(), &format!("check-peer --timeout {timeout}"));
    let output = check.arg("python3 peer.py").output().unwrap();
    assert!(!scratch_left(folder.path()));
    output
}

#[track_caller]
fn assert_refused(script: &str, timeout: &str, words: &str) {
    let output = check(script, timeout);
    assert!(
        output.status.code() == Some(1) && stderr(&output).contains(words),
        "{}",
        stderr(&output)
    );
}

fn example_with(old: &str, new: &str) -> String {
    let example = fs::read_to_string(EXAMPLE).unwrap();
    assert_eq!(example.matches(old).count(), 1);
    example.replace(old, new)
}

#[test]
fn resurge_commits_each_line_once_through_every_kind_of_fault_and_a_rescale() {
    let line = format!(
        "{SHORT} --fault kill,kill-worker,pause --to 3 --state-size 1MiB --key-distribution zipf"
    );
    for result in measure(&line) {
        let times = ["detected_s", "downtime_s", "caught_up_s"].map(|name| metric(&result, name));
        assert!(times[0] > 0.0 && times.is_sorted(), "{times:?}");
        assert_eq!(result["fault_times_s"][0].as_array().unwrap().len(), 1);
        assert_eq!(result["timeline"][0][4]["t_s"], 0.5);
    }
}

#[test]
fn the_queries_rows_are_audited_through_two_faults() {
    let line =
        "failover --rate 100k --duration 1s --checkpoint-every 100ms --workload q5,q8 --faults 2";
    assert!(measure(line).iter().all(|it| it["fault_times_s"][0].as_array().unwrap().len() == 2));
}

#[test]
fn the_example_peer_conforms_and_is_short() {
    let example = fs::read_to_string(EXAMPLE).unwrap();
    let output = check(&example, "5m");
    assert!(output.status.success() && example.lines().count() < 150, "{}", stderr(&output));
}

#[test]
fn a_planted_duplicate_and_a_planted_gap_fail_the_audit() {
    let planted = |copies| {
        example_with(r#"{counts[key]}\n")"#, &format!(r#"{{counts[key]}}\n" * ({copies}))"#))
    };
    assert_refused(&planted("1 + (record == 77)"), "5m", "0 lost, 1 duplicated");
    assert_refused(&planted("record != 77"), "5m", "1 lost, 0 duplicated");
}

#[test]
fn a_peer_that_hangs_dies_or_prints_nonsense_fails_with_the_cause() {
    assert_refused("import time; time.sleep(99)", "1s", "did not say hello in time");
    assert_refused("exit(3)", "5m", "ended early");
    assert_refused(
        "print('Starting \\x1b'); input()",
        "5m",
        r#"not in protocol 1: "Starting \u{1b}""#,
    );
    assert_refused(&example_with("protocol=1", "protocol=2"), "5m", "does not speak protocol 1");
    let launcher_as_worker = example_with(r#""pid": os.getpid()"#, r#""pid": os.getppid()"#);
    assert_refused(&launcher_as_worker, "5m", "not one of the peer's workers");
}

#[test]
fn a_line_that_comes_after_the_peers_end_may_give_the_cause_but_does_not_hide_the_end() {
    // Outside the peer's group, a child can hold the line back until the harness has reaped it.
    let late = |line: &str| {
        let script = r#"while [ -e /proc/$0 ]; do sleep 0.01; done; echo "$1""#;
        let child = format!("['sh', '-c', '{script}', str(os.getpid()), '{line}']");
        format!("import os, subprocess; subprocess.Popen({child}, start_new_session=True)")
    };
    assert_refused(&late(r#"{"type": "error", "message": "no licence"}"#), "5m", "no licence");
    let hello = r#"{"type": "hello", "protocol": 2, "version": "1", "settings": {}}"#;
    assert_refused(&late(hello), "5m", "ended early");
}

#[test]
fn an_unplanned_restart_gets_a_warning_and_a_fault_waits_for_the_new_worker() {
    // A restart is reported before each fault. Before the second, the worker has really ended.
    let restart = r#"
        if asked:
            victim = worker
            os.kill(victim, signal.SIGKILL)
            while Path(f"/proc/{victim}").exists():
                time.sleep(0.01)
        asked = True
        say("restarting", time_us=0)
        say("prepared")"#;
    let script = example_with(r#"say("prepared")"#, restart)
        .replace("while os.read(", "asked = False\n    while os.read(")
        .replace("worker = os.fork()", "global worker; worker = os.fork()");
    let folder = folder();
    fs::write(folder.path().join("peer.py"), script).unwrap();
    let line = format!("{SHORT} --faults 2 --runs 1 --no-pin --peer");
    let mut run = command(folder.path(), &line);
    let output = run.arg("toy=python3 peer.py --restart-delay 1").output().unwrap();
    let is_warned = stderr(&output).contains("restarted before its first fault");
    assert!(output.status.success() && is_warned, "{}", stderr(&output));
}

#[test]
fn a_run_on_topics_says_how_to_install_kafka() {
    let folder = folder();
    let mut run = command(folder.path(), "failover --engine kafka-streams");
    let output = run.env("XDG_CACHE_HOME", folder.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("`resurge install-kafka`"), "{}", stderr(&output));
}

fn json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

#[test]
fn a_peers_result_has_its_name_and_becomes_a_page_a_table_and_pictures() {
    let folder = folder();
    let mut run = command(folder.path(), &format!("{SHORT} --runs 1 --no-pin --json --peer"));
    let output = run.arg(format!("toy=python3 '{EXAMPLE}' --restart-delay 0.5")).output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    fs::write(folder.path().join("one.json"), &output.stdout).unwrap();
    let mut document = json(&folder.path().join("one.json"));
    let toy = &document["results"][1];
    assert!(toy["engine"] == "toy" && metric(toy, "downtime_after_detection_s") >= 0.5);
    assert!(document["complete"] == true && document["provenance"]["kernel"].is_string());

    document["results"][1]["version"] = "=1+1".into();
    fs::write(folder.path().join("two.json"), document.to_string()).unwrap();
    let line = "report one.json one.json two.json --html r.html --csv r.csv --svg pictures";
    assert!(command(folder.path(), line).output().unwrap().status.success());
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    let csv = read("r.csv");
    let downtimes = Vec::from_iter(csv.lines().filter(|row| row.contains(",downtime_s,")));
    assert!(downtimes.len() == 4 && downtimes[3].starts_with("failover,toy,'=1+1,"), "{csv}");
    let picture = read("pictures/lag-through-the-fault.svg");
    assert!(["xmlns", "seconds since the fault", ">toy<"].iter().all(|it| picture.contains(it)));
    assert!(read("r.html").contains("Lag through the fault"));
}

#[test]
fn a_killed_harness_leaves_its_finished_runs_and_the_next_names_them() {
    let (folder, line) = (folder(), "nexmark --query q0 --events 1k --no-pin --runs");
    let mut harness =
        command(folder.path(), &format!("{line} 100k")).stderr(Stdio::null()).spawn().unwrap();
    let kept = || {
        folder
            .path()
            .read_dir()
            .unwrap()
            .map(|it| it.unwrap().path().join("results.json"))
            .find(|it| it.exists())
    };
    while kept().is_none() {
        assert!(harness.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    harness.kill().and_then(|()| harness.wait()).unwrap();
    let document = json(&kept().unwrap());
    assert!(document["complete"] == false && metric(&document["results"][0], "events_per_s") > 0.0);
    let next = command(folder.path(), &format!("{line} 1")).output().unwrap();
    assert!(
        stderr(&next).contains(kept().unwrap().strip_prefix(&folder).unwrap().to_str().unwrap()),
        "{}",
        stderr(&next)
    );
}
