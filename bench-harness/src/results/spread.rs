//! One metric over several runs.

use serde::{Deserialize, Serialize};

/// With fewer runs than this, a range says too little about the noise.
pub const RUNS_TO_JUDGE: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order measured.
    pub runs: Vec<f64>,
}

impl Spread {
    /// `None` if there are no runs.
    pub fn of(runs: Vec<f64>) -> Option<Self> {
        let mut sorted = runs.clone();
        sorted.sort_by(f64::total_cmp);
        let (&min, &max) = (sorted.first()?, sorted.last()?);
        let median = f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2]);
        Some(Self { median, min, max, runs })
    }

    /// Whether the ranges meet, in which case a difference between the medians is within noise.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.min <= other.max && other.min <= self.max
    }
}
