//! One result while its runs come in.

use std::time::SystemTime;

use hdrhistogram::Histogram;

use super::{Measurement, Scenario};
use crate::cli::{Failure, Result};
use crate::results::hlog::Interval;
use crate::results::{EngineResult, Percentile, Spread};

/// Points on the latency curve each time that the distance to 100% halves.
const CURVE_TICKS: u32 = 3;

/// One peer at one point of the sweep.
pub struct Entry<'a, S> {
    pub point: &'a S,
    pub peer: usize,
    /// The entry that this one's ratios refer to.
    pub baseline: Option<usize>,
    pub result: EngineResult,
    pub intervals: Vec<Interval>,
}

impl<S: Scenario> Entry<'_, S> {
    /// A first run that fails is mostly a wrong setting, and would only fail again.
    pub fn is_hopeless(&self) -> bool {
        self.result.metrics.is_empty() && !self.result.failed.is_empty()
    }

    /// Takes a run's audit in any case, and its figures only if the run counts.
    pub fn add(&mut self, mut run: Measurement, began: SystemTime) -> Result<()> {
        self.result.audit += run.audit;
        self.result.params.append(&mut run.params);
        if !run.audit.is_clean() {
            return Err(Failure::new(format!("the audit failed: {}", run.audit)));
        }
        self.point.conclude(&mut run)?;
        for (name, value) in run.metrics.into_iter().filter(|(_, value)| value.is_finite()) {
            let mut runs = self.result.metrics.remove(&name).map_or(Vec::new(), |it| it.runs);
            runs.push(value);
            self.result.metrics.extend(Spread::of(runs).map(|spread| (name, spread)));
        }
        if let Some(latencies) = run.latencies {
            let length = began.elapsed().unwrap_or_default();
            self.intervals.push(Interval { began, length, latencies });
            self.result.percentiles = curve(&self.intervals);
        }
        // The curves of a run that failed are the ones to look at.
        if self.result.growth.is_none() || run.objection.is_some() {
            self.result.growth = run.growth;
        }
        run.objection.map_or(Ok(()), Err)
    }
}

/// Histograms can be merged; percentiles cannot.
fn curve(intervals: &[Interval]) -> Vec<Percentile> {
    let mut merged = Histogram::<u64>::new_from(&intervals[0].latencies);
    merged.auto(true);
    intervals.iter().for_each(|interval| merged += &interval.latencies);
    let steps = merged.iter_quantiles(CURVE_TICKS).map(|step| Percentile {
        quantile: step.quantile_iterated_to(),
        latency_s: step.value_iterated_to() as f64 / 1e9,
    });
    steps.collect()
}
