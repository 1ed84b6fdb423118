use std::net::TcpListener;

use crate::command::{command, folder, measure, measure_in, metric, stderr};

#[test]
fn finished_splits_leave_nothing_behind() {
    let result = &measure("leak --splits 100k")[0];
    assert_eq!(result["audit"]["records"], 400_000);
    assert!(metric(result, "heap_bytes_per_split") < 1.0);
    for name in ["metric_groups_left", "segments_left", "descriptors_left", "threads_left"] {
        assert_eq!(metric(result, name), 0.0, "{name}");
    }
}

#[test]
fn the_planted_leak_is_found_sized_and_drawn() {
    let folder = folder();
    let result = &measure_in(folder.path(), "leak --splits 50k --plant --report leak.html")[0];
    assert!((50.0..1000.0).contains(&metric(result, "heap_bytes_per_split")));
    assert_eq!(metric(result, "metric_groups_left"), 50_000.0);
    let page = std::fs::read_to_string(folder.path().join("leak.html")).unwrap();
    assert!(page.contains("heap_bytes by splits") && page.contains("heap bytes per split"));
}

#[test]
fn checkpoints_and_restarts_leave_nothing_behind() {
    let results = measure("leak --cycle checkpoints,restarts --checkpoints 100 --restarts 40");
    for (result, unit) in results.iter().zip(["checkpoint", "restart"]) {
        assert_eq!(result["growth"]["unit"], unit);
        assert_eq!(metric(result, "descriptors_left") + metric(result, "threads_left"), 0.0);
    }
}

#[test]
fn a_leak_planted_in_each_attempt_is_found_by_the_heap_alone() {
    let result = &measure("leak --cycle restarts --restarts 40 --plant")[0];
    assert_eq!(metric(result, "metric_groups_left"), 0.0);
    assert!(result["growth"]["leaks"][0].as_str().unwrap().ends_with("heap bytes per restart"));
}

#[test]
fn a_metrics_port_that_is_taken_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let line = format!("throughput --runs 1 --metrics {address}");
    let output = command(folder().path(), &line).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains(&format!("cannot serve metrics at {address}")));
}
