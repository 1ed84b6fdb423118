//! `kill -9` at chosen and at random moments, with another parallelism for each life.

use std::thread::sleep;
use std::time::Duration;

use crate::workspace::{Workspace, has_data_in_flight};

/// Returns whether a killed job left a checkpoint with rows in flight, and one taken in recovery.
fn crash_and_finish(flags: &str, throttle: u64, parallelisms: &[usize]) -> (bool, bool) {
    let workspace = Workspace::with_rows(60_000);
    let mut dice = fastrand::Rng::with_seed(7);
    let (mut in_flight, mut in_recovery) = (false, false);
    for tasks in parallelisms {
        let life = format!("{flags} --throttle {throttle} --parallelism {tasks}");
        // Under back-pressure only an aligned checkpoint is empty, and none in recovery is aligned.
        let is_aligned = flags.contains("aligned");
        let running = workspace.start_until(&life, |it| !is_aligned || !has_data_in_flight(it));
        sleep(Duration::from_millis(dice.u64(..100)));
        drop(running);
        let newest = workspace.newest_checkpoint();
        assert_eq!(newest["parallelism"], *tasks);
        assert_eq!(newest["finished"], false);
        in_flight |= has_data_in_flight(&newest);
        in_recovery |= newest["during_recovery"] == true;

        // This life ends while it is starting, restoring or publishing.
        let running = workspace.start(&life);
        sleep(Duration::from_micros(dice.u64(..30_000)));
        drop(running);
    }
    workspace.finish(flags);
    (in_flight, in_recovery)
}

fn survives_crashes_in_recovery(flags: &str) {
    let reached = crash_and_finish(&format!("{flags} --memory 12MiB"), 3000, &[2, 3, 1, 5, 2]);
    assert_eq!(reached, (true, true));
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
        let flags = format!("{io} --recovery-checkpoints wait --memory 2MiB --cores 2");
        assert_eq!(crash_and_finish(&flags, 10_000, &[2, 1, 2]), (true, false));
    }
}

#[test]
fn output_is_exact_with_aligned_checkpoints() {
    for io in BACK_ENDS {
        let flags = format!("{io} --checkpoint-mode aligned --memory 2MiB --cores 2");
        crash_and_finish(&flags, 10_000, &[2, 1, 2]);
    }
}
