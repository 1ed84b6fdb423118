//! `throughput` and `latency`.

use crate::command::{folder, measure, measure_in, metric, write_rows};

#[test]
fn both_engines_process_exactly_the_records_asked_for() {
    let results =
        measure("throughput --engine resurge,timely --records 100001 --record-size 16,100,333");
    assert_eq!(results.len(), 6);
    for result in &results {
        assert_eq!(result["audit"]["records"], 100_001);
        assert!(metric(result, "records_per_s") > 0.0);
    }
}

#[test]
fn both_engines_replay_a_users_rows() {
    let folder = folder();
    write_rows(folder.path());
    let line = "throughput --engine resurge,timely --records 50k --input rows.csv --key k";
    for result in measure_in(folder.path(), line) {
        assert_eq!(result["audit"]["records"], 50_000);
    }
}

#[test]
fn a_padded_state_is_filled_before_the_timed_records_and_may_exceed_its_memory() {
    let line = "throughput --records 10k --keys 8k --state-size 8MiB --key-distribution uniform";
    let results = measure(&format!("{line} --state-memory 1MiB,1GiB"));
    assert!(results.iter().all(|result| result["audit"]["records"] == 18_000));
    assert!(metric(&results[0], "state_misses") > 5e3);
    assert_eq!(metric(&results[1], "state_misses"), 0.0);
}

#[test]
fn a_cold_state_is_read_from_the_disk() {
    let line = "throughput --duration 500ms --keys 8k --state-size 8MiB --state-memory 1MiB --cold";
    assert!(metric(&measure(line)[0], "disk_read_bytes") > 0.0);
}

#[test]
fn records_flow_without_allocations() {
    let result =
        &measure("throughput --records 3M --keys 100 --parallelism 2 --checkpoint-every off")[0];
    assert!(metric(result, "allocations_per_record") < 0.001);
    assert_eq!(metric(result, "checkpoints"), 0.0);
}

/// The sleeping consumer stops the only source too, so a closed loop would have timed a few
/// records as late, and not all that fell due meanwhile.
#[test]
fn a_stalled_consumer_shows_in_the_upper_percentiles() {
    let folder = folder();
    let line = "latency --rate 10k --duration 1s --stall 400ms --parallelism 1 --hlog run.hlog";
    let result = &measure_in(folder.path(), line)[0];
    assert!(metric(result, "max_s") >= 0.4);
    assert!(metric(result, "p99_s") >= 0.385, "the worst 1% fell due in the stall's first 10 ms");
    assert!(metric(result, "p50_s") < metric(result, "p99_s"));
    assert!(metric(result, "mailbox_p99_s") > 0.0);
    let log = std::fs::read_to_string(folder.path().join("run.hlog")).unwrap();
    assert_eq!(log.lines().filter(|line| line.contains(",HIST")).count(), 1);
}
