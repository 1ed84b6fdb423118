//! All that a peer sends the harness. Each line is tried as a message, a datagram and as output.
#![no_main]
#![allow(dead_code, reason = "the harness is a binary, so its files are included whole")]

#[path = "../../bench-harness/src/peers/external/history.rs"]
mod history;
#[path = "../../bench-harness/src/peers/external/messages.rs"]
mod messages;

/// The data types that those files import.
mod results {
    pub type Params = serde_json::Map<String, serde_json::Value>;

    pub struct TimelinePoint {
        pub t_s: f64,
        pub records_per_s: f64,
        pub lag_s: f64,
    }
}

use history::History;
use messages::{FromPeer, read_progress};
use resurge_failover::{Job, OutputAudit};

const DUE: u64 = 100;
const JOB: &str = r#"{"workload": "count", "fault": "kill", "rate": 10, "preload": 0, "splits": 2,
    "keys": 10, "key_bounds": [], "padding_bytes": 0, "seed": 0, "from": 2, "to": 2, "state_dir": "",
    "checkpoint_every_ms": 100, "out_dir": "", "clock_file": "", "progress_port": 0}"#;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let job: Job = serde_json::from_str(JOB).unwrap();
    let (mut history, mut audit) = (History::default(), OutputAudit::new(&job));
    for (number, line) in bytes.split_inclusive(|byte| *byte == b'\n').enumerate() {
        let (now, seconds) = (number as f64 / 2.0, |time_us| time_us as f64 / 1e6);
        if let Ok(FromPeer::Restarting { time_us }) = serde_json::from_slice(line) {
            history.restarting(seconds(time_us));
        } else if let Ok(progress) = read_progress(line, DUE, 0) {
            history.report(progress, seconds(progress.time_us));
        } else if line == b"\n" {
            history.fault(now, history.pids().unwrap_or_default());
        } else {
            audit.add(line, DUE);
        }
        history.sample(now, (now - job.due_at(history.next())).max(0.0));
        let _ = history.poll_recovery(history.lag_quantile(0.0, 0.99));
    }
    assert!(history.timeline(0.0).iter().all(|point| point.lag_s >= 0.0));
    let audit = audit.finish(DUE, DUE);
    assert!(audit.records + audit.lost >= DUE, "a record is neither seen nor lost");
});
