//! What stands between the runner and an engine: one measured run at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::cli::{Failure, Result};
use crate::host::Moment;
use crate::results::{Audit, Growth, Params};

/// One point of a scenario's sweep: its flags, each with a single value.
pub trait Scenario: clap::Args + Sized {
    const NAME: &str;
    /// The engines that run this scenario with `--processes`.
    const ACROSS_PROCESSES: &[Engine] = &[];

    /// The settings that define the work, whichever engine does it.
    fn params(&self) -> Params;

    /// Refuses, before anything runs, what no engine could measure.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Adds the metrics that follow from the others, and fails a run that missed its purpose.
    fn conclude(&self, _measurement: &mut Measurement) -> Result<()> {
        Ok(())
    }

    /// Where the runs' latency histograms go.
    fn hlog(&self) -> Option<&Path> {
        None
    }
}

/// The ways in which one engine runs a scenario, each a result of its own.
pub type Peers<S> = Vec<Box<dyn Peer<S>>>;

/// One engine in one mode. It lives for the whole sweep, so it can keep a warm process between
/// runs; dropping it must end that process.
pub trait Peer<S> {
    fn version(&self) -> String;

    /// False leaves this peer out at this point. An error refuses the sweep before it starts.
    fn takes(&self, _point: &S) -> Result<bool> {
        Ok(true)
    }

    /// The engine's own settings at this point. Points that differ neither in these nor in the
    /// scenario's are measured once.
    fn params(&self, point: &S) -> Params;

    /// Runs once. An error marks this run as failed, and the sweep goes on.
    fn measure(&mut self, point: &S, run: &Run<'_>) -> Result<Measurement>;
}

/// What the runner provides for one run.
pub struct Run<'a> {
    /// An empty folder on the disk under test, by its absolute path. It is removed after the run.
    pub scratch: &'a Path,
    pub deadline: Instant,
}

/// What one run gave. The runner fails it if the audit is not clean.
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

/// The members of a `json!({..})` object, without those that are null.
pub fn params(object: serde_json::Value) -> Params {
    let serde_json::Value::Object(mut members) = object else {
        panic!("settings are written as an object");
    };
    members.retain(|_, value| !value.is_null());
    members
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
