//! Latency histograms as an interval log, which HdrHistogram's own tools read.

use std::path::Path;
use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use resurge_cli::{Failure, Result};

/// The tools show the maximum in milliseconds.
const NANOSECONDS_PER_MILLISECOND: f64 = 1e6;

/// One trial's latencies, in nanoseconds.
pub(crate) struct Interval {
    pub began: SystemTime,
    pub length: Duration,
    pub latencies: Histogram<u64>,
}

/// Each interval comes with its result's label. The tools read untagged intervals unless told
/// otherwise, so labels become tags only where there are several.
pub(crate) fn write(path: &Path, mut intervals: Vec<(String, &Interval)>) -> Result<()> {
    intervals.sort_by_key(|(_, interval)| interval.began);
    let Some((first_label, first)) = intervals.first() else { return Ok(()) };
    let tagged = intervals.iter().any(|(label, _)| label != first_label);
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("One interval per run. Values are in nanoseconds.")
        .with_start_time(first.began)
        .with_base_time(first.began)
        .with_max_value_divisor(NANOSECONDS_PER_MILLISECOND)
        .begin_log_with(&mut log, &mut serializer)
        .map_err(|cause| Failure::io("write", path, cause))?;
    for (label, interval) in &intervals {
        let tag = label.replace([',', ' ', '\r', '\n'], "_");
        let start = interval.began.duration_since(first.began).unwrap_or_default();
        writer
            .write_histogram(
                &interval.latencies,
                start,
                interval.length,
                Tag::new(&tag).filter(|_| tagged),
            )
            .map_err(|cause| Failure::new(format!("cannot encode a histogram: {cause}")))?;
    }
    std::fs::write(path, log).map_err(|cause| Failure::io("write", path, cause))
}
