//! Timely dataflow as a peer: the same records, keys and audit, with no checkpoints.

mod mesh;
mod tuning;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Barrier;

use hashbrown::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::worker::Worker;
use timely::{ExchangeData, WorkerConfig};

use crate::child;
use crate::cli::{Failure, Result};
use crate::crew::Crew;
use crate::host::{Moment, Usage};
use crate::results::Params;
use crate::scenario::{Measurement, Peer, Run, Scenario, Throughput};
use crate::workload::{Cursor, Draft, KeyAudit, Position, Tally, Workload, key_of};
use tuning::{Tuning, trial_of};

/// As in the manifest: timely does not tell its version.
const VERSION: &str = "0.32";

#[derive(Default)]
pub struct Timely {
    /// For each point, what did best in its trials.
    tuned: Vec<(Params, Tuning)>,
}

impl Peer<Throughput> for Timely {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn takes(&self, point: &Throughput) -> Result<bool> {
        let (tasks, processes) = (point.engine.tasks(), point.engine.processes);
        if tasks % processes == 0 {
            return Ok(true);
        }
        let message =
            format!("timely cannot share {tasks} workers evenly among {processes} processes");
        let hint = format!("--parallelism {}", tasks.next_multiple_of(processes));
        Err(Failure::usage(message).with_hint(hint))
    }

    fn params(&self, point: &Throughput) -> Params {
        Tuning::usual(point).params()
    }

    fn measure(&mut self, point: &Throughput, run: &Run<'_>) -> Result<Measurement> {
        let workload = Workload::prepare(&point.workload, point.engine.tasks(), run.scratch)?;
        let measure = |point: Throughput, tuning| {
            let processes = point.engine.processes;
            let assignment = Assignment { point, workload: workload.clone(), tuning };
            child::run(&assignment, processes, "timely", run.deadline)
        };
        let tuning = self.tune(point, |tuning| measure(trial_of(point), tuning))?;
        measure(point.clone(), tuning)
    }
}

impl Timely {
    fn tune(
        &mut self,
        point: &Throughput,
        trial: impl Fn(Tuning) -> Result<Measurement>,
    ) -> Result<Tuning> {
        let work = point.params();
        if let Some((_, tuning)) = self.tuned.iter().find(|(known, _)| *known == work) {
            return Ok(*tuning);
        }
        let mut best = (0.0, Tuning::usual(point));
        for tuning in Tuning::candidates(point) {
            let rate = trial(tuning)?.metrics["records_per_s"];
            if rate > best.0 {
                best = (rate, tuning);
            }
        }
        self.tuned.push((work, best.1));
        Ok(best.1)
    }
}

fn failed(cause: String) -> Failure {
    Failure::new(format!("timely failed: {cause}"))
}

/// A record as a Rust value that timely can move between workers.
trait Carrier: ExchangeData + Clone + AsRef<[u8]> + Serialize + DeserializeOwned {
    fn of(draft: Draft<'_>) -> Self;
}

/// The fastest kind, for the sizes that the published figures use.
#[derive(Clone, Serialize, Deserialize)]
struct Exact<const SIZE: usize>(#[serde(with = "serde_bytes")] [u8; SIZE]);

impl<const SIZE: usize> AsRef<[u8]> for Exact<SIZE> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<const SIZE: usize> Carrier for Exact<SIZE> {
    #[inline(always)]
    fn of(draft: Draft<'_>) -> Self {
        let mut record = [0; SIZE];
        draft.write(&mut record);
        Self(record)
    }
}

/// Any size, and without an allocation up to 128 bytes.
type Flexible = SmallVec<[u8; 128]>;

impl Carrier for Flexible {
    #[inline(always)]
    fn of(draft: Draft<'_>) -> Self {
        let mut record = Self::from_elem(0, draft.size);
        draft.write(&mut record);
        record
    }
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    point: Throughput,
    workload: Workload,
    tuning: Tuning,
}

/// What one worker did.
struct Share {
    began: Usage,
    ended: Usage,
    emitted: u64,
    tally: Tally,
}

impl child::Assignment for Assignment {
    const COMMAND: &str = "timely-child";

    fn carry_out(self, crew: &Crew) -> Result<Measurement> {
        let (workers, params) = (self.point.engine.tasks() / crew.size, self.tuning.params());
        let cores = core_affinity::get_core_ids().filter(|_| self.tuning.pin).unwrap_or_default();
        let ready = Barrier::new(workers);
        let (builders, network) = mesh::join(crew, workers)?;
        crew.meet()?;
        let config = WorkerConfig::default();
        let guards = timely::execute::execute_from(builders, network, config, move |worker| {
            cores.get(worker.index()).copied().map(core_affinity::set_for_current);
            match self.workload.fixed_size() {
                Some(16) => self.work::<Exact<16>>(worker, &ready),
                Some(100) => self.work::<Exact<100>>(worker, &ready),
                _ => self.work::<Flexible>(worker, &ready),
            }
        });
        let shares =
            guards.map_err(failed)?.join().into_iter().map(|share| share.map_err(failed)?);
        let shares: Vec<Share> = shares.collect::<Result<_>>()?;
        let tally: Tally = shares.iter().map(|share| share.tally).sum();
        let tally: Tally = crew.gather(tally)?.into_iter().sum();
        let audit = tally.against(crew.sum(shares.iter().map(|share| share.emitted).sum())?);
        let mut measurement = Measurement { audit, params, ..Measurement::default() };
        // Every worker's probe ends only once all records are processed, so one clock a process will do.
        crew.charge(shares[0].began, shares[0].ended, &mut measurement)?;
        Ok(measurement)
    }
}

impl Assignment {
    fn work<R: Carrier>(&self, worker: &mut Worker, ready: &Barrier) -> Result<Share> {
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
            let quota = self.point.records.map_or(u64::MAX, |all| self.workload.share(split, all));
            let stop_at = self.point.records.is_none().then_some(began.at + self.point.duration);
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
                worker.step_or_park_while(self.tuning.wait(), || {
                    probe.less_than(&round.saturating_sub(rounds_ahead))
                });
            }
        }
        input.close();
        worker.step_or_park_while(self.tuning.wait(), || !probe.done());
        let (ended, mut tally) = (Usage::now(), Tally::default());
        keys.borrow().values().for_each(|key| tally.add(key));
        Ok(Share { began, ended, emitted, tally })
    }
}

/// Timely routes by the low bits. The key itself would keep each split's records on their worker.
#[inline(always)]
fn scatter(key: u32) -> u64 {
    let product = u64::from(key).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ product >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
}
