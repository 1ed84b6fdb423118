//! Wrong flags, failed runs, Ctrl-C, and `doctor`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::command::{command, folder, scratch_left, stderr, write_rows};

#[test]
fn what_cannot_be_measured_is_refused_with_its_remedy() {
    let folder = folder();
    write_rows(folder.path());
    for (line, status, advice) in [
        ("recovery --parallelism 2", 2, "--from 2 --to 2"),
        ("recovery --in-flight 1MiB --record-size 6MiB", 2, "--in-flight 6291456"),
        ("recovery --engine timely", 2, "timely does not run"),
        ("recovery --in-flight 1MB --memory 1KiB", 1, "too little"),
        ("recovery --in-flight 900TiB", 1, "a smaller --in-flight"),
        ("recovery --in-flight 1MB --state-size 900TiB", 1, "--state-size"),
        ("recovery --state s3://bucket/folder --cold", 2, "a local folder"),
        ("throughput --input rows.csv --key nope", 1, r#"one of ["k", "v"]"#),
        ("throughput --work-dir missing", 1, "--work-dir"),
        ("throughput --timeout 100ms", 1, "a longer --timeout"),
        ("failover --engine kafka-streams --workload q5", 2, "only `count` runs on topics"),
        ("failover --topics --from 4 --to 4 --keys 200", 2, "--keys 512 or more"),
        ("throughput --engine kafka-streams", 2, "kafka-streams does not run"),
        ("topic-throughput --records 1k", 2, "--records 50000 or more"),
        ("topic-throughput --checkpoint-every off", 2, "--checkpoint-every 1ms or more"),
        ("checkpoint --changed 101", 2, "from 0 to 100"),
    ] {
        let output = command(folder.path(), line).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {}", stderr(&output));
        assert!(stderr(&output).contains(advice), "{line}: {}", stderr(&output));
        assert!(!scratch_left(folder.path()), "{line}");
    }
}

#[test]
fn an_interrupt_keeps_the_results_so_far_and_leaves_nothing_behind() {
    let folder = folder();
    let mut harness = command(folder.path(), "throughput --duration 10ms,1h --no-pin --json");
    let mut harness = harness.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut progress = BufReader::new(harness.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(progress.any(|line| line.starts_with("[2/10]")));
    kill_process(Pid::from_child(&harness), Signal::INT).unwrap();
    // A child that lived on would hold this pipe open.
    assert_eq!(progress.last().unwrap(), "error: interrupted");
    let output = harness.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(document["results"][0]["metrics"]["records_per_s"].is_object());
    assert!(!scratch_left(folder.path()));
}

#[test]
fn the_doctor_gives_a_remedy_for_whatever_does_not_work() {
    let output = command(folder().path(), "doctor --work-dir missing --json").output().unwrap();
    assert!(output.status.success(), "{}", stderr(&output));
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = document["checks"].as_array().unwrap();
    let works = |name| checks.iter().find(|check| check["name"] == name).unwrap()["ok"] == true;
    assert!(!works("disk"));
    assert_eq!(works("io_uring"), document["host"]["io"] == "uring");
    assert!(checks.iter().all(|check| check["ok"] == check["remedy"].is_null()));
}
