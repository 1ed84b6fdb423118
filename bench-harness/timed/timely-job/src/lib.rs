//! The `throughput` job on timely dataflow: the same records, keys and audit as on Resurge, with
//! no checkpoints.

#![warn(unreachable_pub)]

mod network;
mod record;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Barrier;
use std::time::Duration;

use hashbrown::HashMap;
use resurge_cli::{Failure, Result};
use resurge_workload::{AuditTotals, Cursor, KeyAudit, Moment, Position, Usage, Workload, key_of};
use serde::{Deserialize, Serialize};
use timely::WorkerConfig;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::worker::Worker;

use record::{Carrier, Exact, Flexible};

pub use network::Network;

pub struct Job {
    pub workload: Workload,
    /// The records that all sources emit together. Without it, they run for `duration`.
    pub records: Option<u64>,
    pub duration: Duration,
    pub tuning: Tuning,
}

/// How the workers are driven.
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
    fn park_timeout(self) -> Option<Duration> {
        self.spin.then_some(Duration::ZERO)
    }
}

/// What one worker did, or all the workers of a process.
pub struct Outcome {
    pub began: Usage,
    pub ended: Usage,
    pub emitted: u64,
    pub totals: AuditTotals,
}

impl Job {
    /// Runs this process's workers to their end.
    pub fn run(self, Network { builders, threads }: Network) -> Result<Outcome> {
        let cores = core_affinity::get_core_ids().filter(|_| self.tuning.pin).unwrap_or_default();
        let (ready, config) = (Barrier::new(builders.len()), WorkerConfig::default());
        let guards = timely::execute::execute_from(builders, threads, config, move |worker| {
            if let Some(&core) = cores.get(worker.index()) {
                core_affinity::set_for_current(core);
            }
            match self.workload.fixed_size() {
                Some(16) => self.work::<Exact<16>>(worker, &ready),
                Some(100) => self.work::<Exact<100>>(worker, &ready),
                _ => self.work::<Flexible>(worker, &ready),
            }
        });
        let workers = guards.map_err(failed)?.join().into_iter().map(|it| it.map_err(failed)?);
        let workers: Vec<Outcome> = workers.collect::<Result<_>>()?;
        // A worker ends only once every worker's records are processed, so any one's clock will do.
        Ok(Outcome {
            emitted: workers.iter().map(|worker| worker.emitted).sum(),
            totals: workers.iter().map(|worker| worker.totals).sum(),
            ..workers[0]
        })
    }

    fn work<R: Carrier>(&self, worker: &mut Worker, ready: &Barrier) -> Result<Outcome> {
        let keys = Rc::new(RefCell::new(HashMap::<u32, KeyAudit>::new()));
        let mut input = InputHandle::<u64, CapacityContainerBuilder<Vec<R>>>::new();
        let (seed, state) = (self.workload.seed, Rc::clone(&keys));
        let probe = worker.dataflow(|scope| {
            let by_key = Exchange::new(|record: &R| scatter(key_of(record.as_ref())));
            let audited = input
                .to_stream(scope)
                .unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(by_key, "audit", |_, _| {
                    move |input, _| {
                        let mut keys = state.borrow_mut();
                        input.for_each(|_, records| {
                            for record in records.iter().map(R::as_ref) {
                                keys.entry(key_of(record)).or_default().observe(record, seed);
                            }
                        });
                    }
                });
            audited.probe().0
        });
        ready.wait();
        let began = Usage::now();
        let split = worker.index();
        let mut emitted = 0;
        if split < self.workload.splits {
            let mut cursor = Cursor::open(&self.workload, Position::start(split))?;
            let quota = self.records.map_or(u64::MAX, |all| self.workload.share(split, all));
            let stop_at = self.records.is_none().then_some(began.at + self.duration);
            let Tuning { round_bytes, rounds_ahead, .. } = self.tuning;
            let round_records = (round_bytes as f64 / self.workload.mean_size()).ceil() as u64;
            while emitted < quota && stop_at.is_none_or(|stop_at| Moment::now() < stop_at) {
                for _ in 0..round_records.min(quota - emitted) {
                    input.send(R::of(cursor.next()?));
                }
                emitted = cursor.position().emitted;
                let round = input.time() + 1;
                input.advance_to(round);
                worker.step();
                // Timely has no back-pressure of its own.
                worker.step_or_park_while(self.tuning.park_timeout(), || {
                    probe.less_than(&round.saturating_sub(rounds_ahead))
                });
            }
        }
        input.close();
        worker.step_or_park_while(self.tuning.park_timeout(), || !probe.done());
        let (ended, mut totals) = (Usage::now(), AuditTotals::default());
        keys.borrow().values().for_each(|key| totals.add(key));
        Ok(Outcome { began, ended, emitted, totals })
    }
}

/// Hashes a key for the exchange. Timely routes by the low bits, so the key itself would keep each
/// split's records on their own worker.
#[inline(always)]
fn scatter(key: u32) -> u64 {
    let product = u64::from(key).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ product >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
}

fn failed(cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("timely failed: {cause}"))
}
