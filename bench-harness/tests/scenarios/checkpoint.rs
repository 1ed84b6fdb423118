use crate::command::{measure, metric};

#[test]
fn every_change_up_to_the_last_checkpoint_is_restored() {
    let result = &measure("checkpoint --keys 20k --changed 10 --checkpoints 6")[0];
    assert!(result["audit"]["records"].as_u64().unwrap() > 20_000 + 5 * 2_000);
    assert!(metric(result, "state_bytes") > 20_000.0);
    assert!(metric(result, "store_bytes") >= metric(result, "state_bytes"));
    for name in ["duration_s", "pause_max_s", "written_bytes", "ack_bytes", "restore_s"] {
        assert!(metric(result, name) > 0.0, "{name}");
    }
}

#[test]
fn a_throttle_puts_queued_records_into_the_checkpoints() {
    let line = "checkpoint --keys 1k --checkpoints 3 --memory 2MiB --parallelism 2 --throttle 100k";
    let result = &measure(line)[0];
    assert!(metric(result, "written_bytes") > 2.0 * metric(result, "state_bytes"));
}
