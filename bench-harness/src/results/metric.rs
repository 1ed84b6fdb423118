//! What a metric's name says about it: its unit, and which way is better.

use bytesize::ByteSize;

/// The order in which metrics are listed. Any other metric follows, by name.
const READING_ORDER: &[&str] = &[
    "in_flight_bytes",
    "recovery_bytes_per_s",
    "ready_s",
    "state_restored_s",
    "first_record_s",
    "first_checkpoint_s",
    "first_checkpoint_written_bytes",
    "first_progress_checkpoint_s",
    "progress_checkpoint_faults",
    "drained_s",
    "drained_after_ready_s",
    "bare_replay_s",
    "bare_read_s",
    "detected_s",
    "downtime_s",
    "downtime_after_detection_s",
    "caught_up_s",
    "caught_up_after_detection_s",
    "output_gap_s",
    "latency_max_s",
    "p99_before_s",
    "records_per_s",
    "records_per_cpu_s",
    "events_per_s",
    "p50_s",
    "p99_s",
    "p999_s",
    "max_s",
    "heap_bytes_per_split",
    "rss_bytes_per_split",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Better {
    Higher,
    Lower,
    /// The metric describes the work, not how well it went.
    Neither,
}

pub(crate) fn better(metric: &str) -> Better {
    match metric {
        "in_flight_bytes" | "state_bytes" | "checkpoints" => Better::Neither,
        // This follows from where a fault falls between two checkpoints.
        "replayed_records" => Better::Neither,
        // This says whether the warm-up was long enough.
        "jit_cpu_s" => Better::Neither,
        // These describe the machine.
        "bare_read_s" | "bare_replay_s" => Better::Neither,
        // These grow with the records that a faster run gets through.
        "state_misses" | "disk_read_bytes" | "full_load_records" => Better::Neither,
        "records_per_cpu_s" => Better::Higher,
        _ if metric.ends_with("_per_s") => Better::Higher,
        _ => Better::Lower,
    }
}

/// Whether engines do different work within this metric. Flink has loaded its state before it is
/// ready and Resurge has not, while a restored RocksDB has read none of it into memory.
pub(crate) fn differs_between_engines(metric: &str) -> bool {
    matches!(metric, "ready_s" | "state_restored_s")
}

/// A key that sorts metrics for reading.
pub(crate) fn rank(metric: &str) -> (usize, &str) {
    (READING_ORDER.iter().position(|&known| known == metric).unwrap_or(usize::MAX), metric)
}

/// The metric's name as an axis has it. The labels there carry the unit.
pub(crate) fn words(metric: &str) -> String {
    let rate = metric.strip_suffix("_per_s").map(|what| format!("{what} per second"));
    let rate = rate.or(metric.strip_suffix("_per_cpu_s").map(|it| format!("{it} per CPU second")));
    rate.as_deref().unwrap_or(metric.trim_end_matches("_s")).replace('_', " ")
}

/// A value with its unit, such as `12.3 ms` or `1.2 GiB/s`.
pub(crate) fn format(metric: &str, value: f64) -> String {
    let bytes = || ByteSize(value as u64).display().iec();
    match metric {
        _ if metric.ends_with("_bytes_per_s") => format!("{}/s", bytes()),
        _ if metric.ends_with("_bytes") && value < 0.0 => format!("-{}", format(metric, -value)),
        _ if metric.ends_with("_bytes") => bytes().to_string(),
        _ if metric.ends_with("_per_s") || metric.ends_with("_per_cpu_s") => {
            format!("{}/s", scaled(value, &[(1e9, " G"), (1e6, " M"), (1e3, " k"), (1.0, "")]))
        }
        _ if metric.ends_with("_s") => scaled(value, &[(1.0, " s"), (1e-3, " ms"), (1e-6, " µs")]),
        _ => three_digits(value),
    }
}

fn scaled(value: f64, units: &[(f64, &str)]) -> String {
    let (scale, unit) =
        units.iter().find(|(scale, _)| value >= *scale).unwrap_or(&units[units.len() - 1]);
    format!("{}{unit}", three_digits(value / scale))
}

/// Three significant digits, and never an exponent.
pub(super) fn three_digits(value: f64) -> String {
    let decimals = if value.fract() == 0.0 { 0.0 } else { 2.0 - value.abs().log10().floor() };
    format!("{value:.*}", decimals.clamp(0.0, 12.0) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_gives_the_unit() {
        assert_eq!(format("drained_s", 0.01234), "12.3 ms");
        assert_eq!(format("records_per_s", 54_321_000.0), "54.3 M/s");
        assert_eq!(format("recovery_bytes_per_s", 1_610_612_736.0), "1.5 GiB/s");
        assert_eq!(format("allocations_per_record", 0.000_012_34), "0.0000123");
        assert_eq!(format("records_per_cpu_s", 250_000.0), "250 k/s");
        assert_eq!(format("checkpoints", 5.0), "5");
    }
}
