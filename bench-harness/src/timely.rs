//! Timely dataflow as a peer: the same records, keys and audit, with no checkpoints.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Barrier;
use std::time::Duration;

use hashbrown::HashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use smallvec::SmallVec;
use timely::ExchangeData;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::worker::Worker;

use crate::child;
use crate::cli::{Failure, Result};
use crate::host::{self, Moment, Usage};
use crate::results::Params;
use crate::scenario::{Measurement, Peer, Run, Throughput, params};
use crate::workload::{Cursor, Draft, KeyAudit, Position, Tally, Workload, key_of};

/// As in the manifest: timely does not tell its version.
const VERSION: &str = "0.32";
/// What a worker sends between two steps: little enough to be consumed while still in cache.
const ROUND_BYTES: u64 = 128 << 10;
/// How far a worker may run ahead of the slowest.
const ROUNDS_AHEAD: u64 = 16;

pub struct Timely;

impl Peer<Throughput> for Timely {
    fn version(&self) -> String {
        VERSION.into()
    }

    fn params(&self, point: &Throughput) -> Params {
        params(
            json!({"pin": pins(point), "round_bytes": ROUND_BYTES, "rounds_ahead": ROUNDS_AHEAD}),
        )
    }

    fn measure(&mut self, point: &Throughput, run: &Run<'_>) -> Result<Measurement> {
        let workload = Workload::prepare(&point.workload, point.engine.tasks(), run.scratch)?;
        let assignment = Box::new(Assignment { point: point.clone(), workload });
        child::Assignment::TimelyThroughput(assignment).run_in_child("timely", run.deadline)
    }
}

/// Workers that shared a core would be pinned in each other's way.
fn pins(point: &Throughput) -> bool {
    !point.engine.no_pin && point.engine.tasks() <= host::cores()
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
}

/// What one worker did.
struct Share {
    began: Usage,
    ended: Usage,
    emitted: u64,
    tally: Tally,
}

impl Assignment {
    pub fn carry_out(self) -> Result<Measurement> {
        let failed = |cause| Failure::new(format!("timely failed: {cause}"));
        let workers = self.point.engine.tasks();
        let cores = core_affinity::get_core_ids().filter(|_| pins(&self.point)).unwrap_or_default();
        let ready = Barrier::new(workers);
        let guards = timely::execute(timely::Config::process(workers), move |worker| {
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
        let audit = tally.against(shares.iter().map(|share| share.emitted).sum());
        let mut measurement = Measurement { audit, ..Measurement::default() };
        // Every worker's probe ends only once all records are processed, so one clock will do.
        shares[0].began.charge(shares[0].ended, &mut measurement);
        Ok(measurement)
    }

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
            let round_records = (ROUND_BYTES as f64 / self.workload.mean_size()).ceil() as u64;
            while emitted < quota && stop_at.is_none_or(|stop_at| Moment::now() < stop_at) {
                for _ in 0..round_records.min(quota - emitted) {
                    input.send(R::of(cursor.next()?));
                }
                emitted = cursor.position().emitted;
                let round = input.time() + 1;
                input.advance_to(round);
                worker.step();
                // Timely has no back-pressure of its own.
                worker.step_or_park_while(wait(&self.point), || {
                    probe.less_than(&round.saturating_sub(ROUNDS_AHEAD))
                });
            }
        }
        input.close();
        worker.step_or_park_while(wait(&self.point), || !probe.done());
        let (ended, mut tally) = (Usage::now(), Tally::default());
        keys.borrow().values().for_each(|key| tally.add(key));
        Ok(Share { began, ended, emitted, tally })
    }
}

/// A worker with a core to itself spins while it waits; others park.
fn wait(point: &Throughput) -> Option<Duration> {
    pins(point).then_some(Duration::ZERO)
}

/// Timely routes by the low bits. The key itself would keep each split's records on their worker.
#[inline(always)]
fn scatter(key: u32) -> u64 {
    let product = u64::from(key).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (product ^ product >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32
}
