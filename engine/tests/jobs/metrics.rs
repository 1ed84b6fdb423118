use crate::support::{RECORDS, Sums, total, until};

#[test]
fn a_stalled_job_shows_where_it_waits_and_what_it_holds() {
    let sums = Sums::new();
    let config = sums.config(2);
    let job = sums.start(config.clone().memory(sums.flow("sum").least_memory(&config)));
    let metrics = job.metrics();
    until(|| total(&metrics, "back_pressured_seconds_total{stage=\"numbers\"") > 0.1);
    assert_eq!(total(&metrics, "back_pressured_seconds_total{stage=\"sum\""), 0.0);
    assert_eq!(total(&metrics, "idle_seconds_total{stage=\"numbers\""), 0.0);
    assert!((1.0..=total(&metrics, "segments{")).contains(&total(&metrics, "segments_in_use")));
}

#[test]
fn a_recovering_job_shows_its_backlog_and_its_checkpoints() {
    let sums = Sums::new();
    sums.crash_busy(2);
    let job = sums.start(sums.config(3));
    let metrics = job.metrics();
    let info = job.checkpoint().unwrap();
    assert!(total(&metrics, "recovery_backlog_bytes") > 1e6);
    assert_eq!(total(&metrics, "checkpoint_in_flight_bytes"), info.in_flight_bytes as f64);
    assert_eq!(total(&metrics, "checkpoint_state_bytes"), info.state_bytes as f64);
    assert_eq!(total(&metrics, "checkpoint_duration_seconds_count"), 1.0);
}

#[test]
fn a_finished_jobs_totals_add_up_and_leave_with_its_handle() {
    let sums = Sums::new();
    sums.lift_throttle();
    let job = sums.start(sums.config(2));
    let metrics = job.metrics();
    until(|| job.wait_timeout(std::time::Duration::ZERO).is_some());
    assert_eq!(total(&metrics, "source_records_total"), RECORDS as f64);
    assert_eq!(total(&metrics, "processed_records_total"), RECORDS as f64);
    assert!(total(&metrics, "sent_bytes_total") > RECORDS as f64);
    assert_eq!(total(&metrics, "sent_bytes_total"), total(&metrics, "processed_bytes_total"));
    assert!(total(&metrics, "idle_seconds_total") > 0.0);
    assert_eq!(total(&metrics, "metric_groups"), (1 + 2 + 2 + 4) as f64);
    drop(job);
    assert_eq!(total(&metrics, ""), 0.0);
}
