//! Scenarios in several processes, with `--processes`.

use crate::command::{command, folder, measure, metric, stderr};

#[test]
fn both_engines_process_exactly_the_records_asked_for_across_processes() {
    let results =
        measure("throughput --engine resurge,timely --processes 2 --parallelism 4 --records 20001");
    assert_eq!(results.len(), 2);
    for result in &results {
        assert_eq!(result["params"]["processes"], 2);
        assert_eq!(result["audit"]["records"], 20_001);
    }
}

#[test]
fn a_process_with_neither_a_split_nor_a_key_keeps_in_step() {
    let result = &measure("throughput --processes 3 --keys 1 --duration 100ms")[0];
    assert!(metric(result, "records_per_s") > 0.0);
}

#[test]
fn the_whole_backlog_is_restored_across_processes_through_repeated_crashes() {
    let results = measure("recovery --processes 2 --in-flight 24MB --keys 1k --crashes 1,3");
    assert_eq!(metric(&results[0], "in_flight_bytes"), 24e6);
    assert!(metric(&results[1], "in_flight_bytes") < 24e6);
    assert!(results.iter().all(|result| metric(result, "read_bytes") > 21e6));
}

#[test]
fn what_cannot_run_across_processes_is_refused() {
    for (line, words) in [
        ("latency --processes 1,2", "resurge runs `latency` in one process only"),
        ("throughput --processes 2 --engine flink", "flink runs `throughput` in one process only"),
        ("throughput --processes 2 --parallelism 3 --engine timely", "--parallelism 4"),
        ("throughput --processes 2 --parallelism 1", "--parallelism 2 or more"),
        ("recovery --processes 3", "--from 3 or more"),
    ] {
        let output = command(folder().path(), line).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{line}");
        assert!(stderr(&output).contains(words), "{line}: {}", stderr(&output));
    }
}
