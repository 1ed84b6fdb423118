//! What one run gave: its metrics, its audit and its latencies.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::cli::Failure;
use crate::host::{Moment, Usage, peak_rss_bytes};
use crate::results::{Audit, Growth, Params};

/// The runner fails the run if the audit is not clean.
#[derive(Default, Serialize, Deserialize)]
pub struct Measurement {
    pub metrics: BTreeMap<String, f64>,
    pub audit: Audit,
    /// Settings that are known only once the engine runs.
    pub params: Params,
    /// In nanoseconds. The percentile metrics and the `.hlog` file are derived from it.
    #[serde(with = "recorded_values")]
    pub latencies: Option<Histogram<u64>>,
    /// When the clocks ran, for a profile to leave out the rest. Without it, the whole run.
    pub phase: Option<(Moment, Moment)>,
    pub growth: Option<Growth>,
    /// Fails the run but keeps its figures, which are the evidence.
    pub objection: Option<Failure>,
}

impl Measurement {
    pub fn set(&mut self, metric: &str, value: f64) {
        self.metrics.insert(metric.to_owned(), value);
    }

    /// Sets the metrics that have a value.
    pub fn set_known<const N: usize>(&mut self, metrics: [(&str, Option<f64>); N]) {
        let known = metrics.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        self.metrics.extend(known);
    }
}

impl Usage {
    /// Sets the metrics for having processed the audited records between `self` and `end`.
    pub fn charge(self, end: Self, measurement: &mut Measurement) {
        let (records, allocations) =
            (measurement.audit.records, end.allocations - self.allocations);
        measurement.set("allocations_per_record", allocations as f64 / records as f64);
        self.charge_for(("records_per_s", records), end, measurement);
    }

    /// Sets the metric `rate` for `count` things done between `self` and `end`, and what they took.
    pub fn charge_for(self, (rate, count): (&str, u64), end: Self, measurement: &mut Measurement) {
        measurement.phase = Some((self.at, end.at));
        measurement.set(rate, count as f64 / end.at.since(self.at).as_secs_f64());
        measurement.set("cpu_s", (end.cpu - self.cpu).as_secs_f64());
        if let Some(bytes) = peak_rss_bytes() {
            measurement.set("peak_rss_bytes", bytes as f64);
        }
    }
}

/// An empty histogram of nanoseconds, to three digits. It covers days, so it never has to grow.
pub fn latency_histogram() -> Histogram<u64> {
    Histogram::new_with_max(1 << 50, 3).expect("the bounds are valid")
}

/// A histogram as pairs of a value and its count, for the way from a child to the harness.
mod recorded_values {
    use serde::{Deserializer, Serializer};

    use super::*;

    type Latencies = Option<Histogram<u64>>;

    pub fn serialize<S: Serializer>(latencies: &Latencies, to: S) -> Result<S::Ok, S::Error> {
        let pairs = |histogram: &Histogram<u64>| -> Vec<_> {
            histogram
                .iter_recorded()
                .map(|it| (it.value_iterated_to(), it.count_at_value()))
                .collect()
        };
        latencies.as_ref().map(pairs).serialize(to)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Latencies, D::Error> {
        Ok(Option::<Vec<(u64, u64)>>::deserialize(from)?.map(|pairs| {
            let mut histogram = latency_histogram();
            pairs
                .into_iter()
                .for_each(|(value, count)| histogram.saturating_record_n(value, count));
            histogram
        }))
    }
}
