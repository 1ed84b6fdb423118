use serde_json::Value;

use crate::command::{measure, metric};

/// A test build on a busy machine cannot keep up with the default heartbeat.
fn checkpoint(flags: &str) -> Value {
    measure(&format!("checkpoint --heartbeat-rate 1k {flags}")).remove(0)
}

#[test]
fn every_change_up_to_the_last_checkpoint_is_restored() {
    let result = &checkpoint("--keys 20k --changed 10 --checkpoints 6");
    assert!(result["audit"]["records"].as_u64().unwrap() > 20_000 + 5 * 2_000);
    assert!(metric(result, "state_bytes") > 20_000.0);
    assert!(metric(result, "store_bytes") >= metric(result, "state_bytes"));
    for name in ["duration_s", "pause_max_s", "written_bytes", "ack_bytes", "restore_s"] {
        assert!(metric(result, name) > 0.0, "{name}");
    }
}

#[test]
fn a_throttle_puts_queued_records_into_the_checkpoints() {
    let result =
        &checkpoint("--keys 1k --checkpoints 5 --memory 2MiB --parallelism 2 --throttle 10k");
    assert!(metric(result, "written_bytes") > 2.0 * metric(result, "state_bytes"));
}

#[test]
fn a_checkpoint_costs_what_changed_and_the_store_stays_bounded() {
    let result = &checkpoint("--keys 300k --changed 1 --checkpoints 80 --parallelism 2");
    let state_bytes = metric(result, "state_bytes");
    // At this size each block's padding counts for much.
    assert!(metric(result, "written_bytes") < state_bytes / 5.0, "{result}");
    assert!(metric(result, "store_bytes") < state_bytes * 6.0, "{result}");
}

#[test]
fn resending_handles_makes_both_kinds_of_message_grow() {
    // With more checkpoints, compaction would merge the small layers at a moment that varies.
    let flags = "--keys 4k --changed 1 --checkpoints 15 --parallelism 2";
    let [by_key, resent] = [flags, &format!("{flags} --send-handles")].map(checkpoint);
    assert!(metric(&by_key, "restore_message_bytes") < 256.0);
    assert!(metric(&resent, "restore_message_bytes") > 4096.0);
    assert!(metric(&resent, "ack_bytes") > 2.0 * metric(&by_key, "ack_bytes"));
}

#[test]
fn a_state_that_does_not_fit_is_audited_and_its_restore_ends() {
    let result =
        checkpoint("--keys 50k --checkpoints 3 --key-distribution zipf --state-memory 256KiB");
    assert!(metric(&result, "restore_s") > 0.0);
}
