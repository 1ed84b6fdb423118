//! `kill -9` at chosen and at random moments, with another parallelism for each attempt.

use std::thread::sleep;
use std::time::Duration;

use crate::workspace::{Workspace, has_data_in_flight};

/// A killed job with a quarter of its memory in flight. On any machine the source outruns this consumer.
fn backlogged(flags: &str, memory_bytes: u64) -> Workspace {
    let workspace = Workspace::with_rows(60_000);
    let attempt = format!("{flags} --memory {memory_bytes} --throttle 20 --parallelism 2");
    drop(
        workspace
            .start_until(&attempt, |it| it["in_flight_bytes"].as_u64() > Some(memory_bytes / 4)),
    );
    workspace
}

/// Returns whether a killed job left a checkpoint that was taken in recovery.
fn crash_and_finish(
    workspace: &Workspace,
    flags: &str,
    throttle: u64,
    parallelisms: &[usize],
) -> bool {
    let mut dice = fastrand::Rng::with_seed(7);
    let mut in_recovery = false;
    for tasks in parallelisms {
        let attempt = format!("{flags} --throttle {throttle} --parallelism {tasks}");
        // Under back-pressure only an aligned checkpoint is empty, and none in recovery is aligned.
        let is_aligned = flags.contains("aligned");
        let running = workspace.start_until(&attempt, |it| !is_aligned || !has_data_in_flight(it));
        sleep(Duration::from_millis(dice.u64(..100)));
        drop(running);
        let newest = workspace.newest_checkpoint();
        assert_eq!(newest["parallelism"], *tasks);
        assert_eq!(newest["finished"], false);
        in_recovery |= newest["during_recovery"] == true;

        // This attempt is killed while it is starting, restoring or publishing.
        let running = workspace.start(&attempt);
        sleep(Duration::from_micros(dice.u64(..30_000)));
        drop(running);
    }
    workspace.finish(flags);
    in_recovery
}

fn survives_crashes_in_recovery(flags: &str) {
    let (workspace, flags) = (backlogged(flags, 12 << 20), format!("{flags} --memory 12MiB"));
    assert!(crash_and_finish(&workspace, &flags, 1000, &[3, 1, 5, 2]));
}

/// Each attempt consumes a small backlog to its end, takes a checkpoint, and is killed.
fn crash_after_recovery(io: &str, mode: &str) -> bool {
    let flags = format!("{io} --cores 2");
    let workspace = backlogged(&flags, 2 << 20);
    crash_and_finish(&workspace, &format!("{flags} {mode} --memory 2MiB"), 4000, &[1, 2])
}

/// `auto` is io_uring wherever the kernel allows it.
const BACK_ENDS: [&str; 2] = ["--io auto", "--io blocking"];

#[test]
fn output_is_exact_through_crashes_and_rescales() {
    BACK_ENDS.into_iter().for_each(survives_crashes_in_recovery);
}

#[test]
fn output_is_exact_when_recovery_spills_and_checkpoints_copy() {
    for io in BACK_ENDS {
        survives_crashes_in_recovery(&format!(
            "{io} --recovery-mode spill --recovery-checkpoints copy"
        ));
    }
}

#[test]
fn output_is_exact_when_checkpoints_wait_for_recovery() {
    for io in BACK_ENDS {
        assert!(!crash_after_recovery(io, "--recovery-checkpoints wait"));
    }
}

#[test]
fn output_is_exact_with_aligned_checkpoints() {
    for io in BACK_ENDS {
        assert!(!crash_after_recovery(io, "--checkpoint-mode aligned"));
    }
}
