//! How timely's workers are driven.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::host;
use crate::results::Params;
use crate::scenario::{Throughput, params};

const TRIAL: Duration = Duration::from_millis(300);
const TRIAL_RECORDS: u64 = 5_000_000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub pin: bool,
    /// Whether a worker spins while it waits, and does not park.
    pub spin: bool,
    /// What a worker sends between two steps.
    pub round_bytes: u64,
    /// How far a worker may run ahead of the slowest.
    pub rounds_ahead: u64,
}

impl Tuning {
    /// Where the trials start from.
    pub fn usual(point: &Throughput) -> Self {
        // Workers that shared a core would be pinned in each other's way.
        let pin = !point.engine.no_pin && point.engine.tasks() <= host::cores();
        Self { pin, spin: pin, round_bytes: 128 << 10, rounds_ahead: 16 }
    }

    /// What is best depends on the machine. Short rounds stay in cache, and long ones wait less for
    /// the other workers. Across processes timely's network threads need cores too.
    pub fn candidates(point: &Throughput) -> Vec<Self> {
        let usual = Self::usual(point);
        if point.engine.processes == 1 {
            let rounds = [(16, 2), (16, 8), (64, 1), (64, 4), (128, 16), (512, 1), (2048, 1)];
            let tuning = |(kib, rounds_ahead): (u64, _)| Self {
                round_bytes: kib << 10,
                rounds_ahead,
                ..usual
            };
            return rounds.map(tuning).into();
        }
        let mut waits = vec![usual, Self { spin: false, ..usual }];
        waits.push(Self { pin: false, spin: false, ..usual });
        waits.dedup();
        let rounds =
            |it| [it, Self { rounds_ahead: 64, ..it }, Self { round_bytes: 1 << 20, ..it }];
        waits.into_iter().flat_map(rounds).collect()
    }

    pub fn wait(self) -> Option<Duration> {
        self.spin.then_some(Duration::ZERO)
    }

    pub fn params(self) -> Params {
        params(json!(self))
    }
}

/// The same work, but short.
pub fn trial_of(point: &Throughput) -> Throughput {
    let records = point.records.map(|records| records.min(TRIAL_RECORDS));
    Throughput { records, duration: point.duration.min(TRIAL), ..point.clone() }
}
