//! The job that the harness gives a peer, and its records.

use std::path::PathBuf;

use clap::ValueEnum;
use resurge_nexmark::{EventFlags, Subject};
use resurge_workload::KeyDistribution;
use serde::{Deserialize, Serialize};

/// Zipf's law is cut into this many bands of equal weight.
const ZIPF_BANDS: usize = 4096;
const ZIPF_EXPONENT: f64 = 0.99;
/// Each key up to this one is weighed by itself, and later ones in steps of a thousandth.
const ZIPF_EXACT_KEYS: u64 = 1000;

pub(crate) const WINDOW_MS: i64 = 10_000;
pub(crate) const SLIDE_MS: i64 = 2_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub workload: Workload,
    pub fault: Fault,
    pub rate: u64,
    /// This many records are due from the start. With `count`, each has the key of its own number.
    pub preload: u64,
    pub splits: u64,
    pub keys: u64,
    /// Empty if the keys take turns.
    pub key_bounds: Vec<u64>,
    pub padding_bytes: u64,
    pub seed: u64,
    pub from: usize,
    pub to: usize,
    pub checkpoint_every_ms: u64,
    pub state_dir: PathBuf,
    pub out_dir: PathBuf,
    pub clock_file: PathBuf,
    pub progress_port: u16,
    /// With these, the job reads and writes Kafka, and leaves the clock and `out_dir` alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topics: Option<Topics>,
}

/// Each topic has a partition for each split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topics {
    pub bootstrap_servers: String,
    pub input: String,
    pub output: String,
    /// Holds a few seconds of records, on which a peer may warm up a spare.
    pub warm_up_input: String,
    /// Nothing reads this one.
    pub warm_up_output: String,
    /// So many records appear at once when the clock starts. If any do, tasks report no progress.
    pub backlog: u64,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    /// A running count for each key, with a line of output for each record
    Count,
    /// Nexmark's hot items: sliding windows
    Q5,
    /// Nexmark's new sellers: a join in tumbling windows
    Q8,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// SIGKILL for every process that runs tasks
    Kill,
    /// SIGKILL for one of two
    KillWorker,
    /// SIGSTOP for one of two, until the job has gone on without it
    Pause,
}

impl Job {
    /// How many records are due, this long after the clock's start.
    pub fn due_after(&self, micros: u64) -> u64 {
        let paced = (u128::from(micros) * u128::from(self.rate) / 1_000_000) as u64;
        self.preload + self.backlog() + paced
    }

    pub fn backlog(&self) -> u64 {
        self.topics.as_ref().map_or(0, |topics| topics.backlog)
    }

    /// The seconds from the clock's start until this record is due.
    pub fn due_at(&self, number: u64) -> f64 {
        (number + 1).saturating_sub(self.preload) as f64 / self.rate as f64
    }

    /// How many records it takes until all output of the first `records` is final.
    pub fn covering(&self, records: u64) -> u64 {
        let window_records = WINDOW_MS as u64 * self.events().event_rate / 1000;
        records + if self.workload == Workload::Count { 0 } else { window_records }
    }

    /// The key of a record of `count`.
    #[inline]
    pub fn key(&self, number: u64) -> u64 {
        if number < self.preload || self.key_bounds.is_empty() {
            return number % self.keys;
        }
        let bits = mix(self.seed.wrapping_add(number));
        let band = ((bits >> 32) * (self.key_bounds.len() as u64 - 1)) >> 32;
        let (low, high) = (self.key_bounds[band as usize], self.key_bounds[band as usize + 1]);
        low + (((bits & 0xffff_ffff) * (high - low)) >> 32)
    }

    pub(crate) fn events(&self) -> EventFlags {
        EventFlags { events: u64::MAX, event_rate: 10_000, seed: self.seed }
    }

    /// Gives each record's key, if the workload uses that record.
    pub(crate) fn keys(&self) -> impl Fn(u64) -> Option<u64> + use<> {
        let (job, subject) = (self.clone(), self.events().subjects());
        move |number| match job.workload {
            Workload::Count => Some(job.key(number)),
            workload => match (workload, subject(number)) {
                (Workload::Q5, Subject::Bid { auction }) => Some(auction),
                (Workload::Q8, Subject::Person { id } | Subject::Auction { seller: id }) => {
                    Some(id)
                }
                _ => None,
            },
        }
    }
}

/// One step of SplitMix64.
#[inline]
pub(crate) fn mix(number: u64) -> u64 {
    let bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Cuts the keys into bands that are drawn equally often. Peers then need no floating point.
pub fn key_bounds(distribution: KeyDistribution, keys: u64) -> Vec<u64> {
    match distribution {
        KeyDistribution::Turn => Vec::new(),
        KeyDistribution::Uniform => vec![0, keys],
        KeyDistribution::Zipf => {
            let (mut steps, mut key, mut total) = (Vec::new(), 0, 0.0);
            while key < keys {
                let count = (key / ZIPF_EXACT_KEYS).clamp(1, keys - key);
                total +=
                    count as f64 * (key as f64 + (count + 1) as f64 / 2.0).powf(-ZIPF_EXPONENT);
                steps.push((key, total));
                key += count;
            }
            let bound = |band| {
                let weight = total * band as f64 / ZIPF_BANDS as f64;
                steps[steps.partition_point(|(_, so_far)| *so_far <= weight)].0
            };
            (0..ZIPF_BANDS).map(bound).chain([keys]).collect()
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;

    pub(crate) fn job(changes: &Value) -> Job {
        let mut job = json!({"workload": "count", "fault": "kill", "rate": 1000, "preload": 0,
            "splits": 2, "keys": 10, "key_bounds": [], "padding_bytes": 0, "seed": 0, "from": 2,
            "to": 2, "checkpoint_every_ms": 100, "state_dir": "", "out_dir": "", "clock_file": "",
            "progress_port": 0});
        changes.as_object().unwrap().iter().for_each(|(name, value)| job[name] = value.clone());
        serde_json::from_value(job).unwrap()
    }

    #[test]
    fn the_records_are_those_of_the_published_vectors() {
        let vectors: Vec<Value> = serde_json::from_str(include_str!("../vectors.json")).unwrap();
        assert_eq!(vectors.len(), 5);
        for vector in vectors {
            let (job, numbers) = (job(&vector["job"]), vector["numbers"].as_array().unwrap());
            let keys = Vec::from_iter(numbers.iter().map(|it| job.keys()(it.as_u64().unwrap())));
            assert_eq!(json!(keys), vector["keys"], "{}", vector["job"]);
        }
    }

    #[test]
    fn zipf_keys_come_as_often_as_the_law_says() {
        let keys = 1_000_000;
        let job =
            job(&json!({"keys": keys, "key_bounds": key_bounds(KeyDistribution::Zipf, keys)}));
        let weight = |keys: std::ops::Range<u64>| {
            keys.map(|key| (key as f64 + 1.0).powf(-0.99)).sum::<f64>()
        };
        let drawn = Vec::from_iter((0..200_000).map(|number| job.key(number)));
        for some in [0..1, 1..10, 10..1000, 1000..keys] {
            let share = drawn.iter().filter(|key| some.contains(key)).count() as f64 / 200_000.0;
            assert!(
                (share * weight(0..keys) / weight(some.clone()) - 1.0).abs() < 0.03,
                "{some:?}"
            );
        }
    }
}
