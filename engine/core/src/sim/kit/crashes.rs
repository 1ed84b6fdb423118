//! Runs a user's job to its end, through crashes and rescales.

use std::sync::Arc;
use std::time::Duration;

use super::source::Pace;
use super::{close, endless, launch, run_until};
use crate::sim::disk::SimDisk;
use crate::sim::plan::AttemptPlan;
use crate::sim::world::World;
use crate::{Dataflow, Result};

/// A job that has not ended after this much simulated time is taken never to.
const PATIENCE: Duration = Duration::from_secs(600);

/// What a [simulation](simulate) went through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Simulated {
    /// How often the job was crashed before its end.
    pub crashes: u64,
    /// How many checkpoints it completed.
    pub checkpoints: u64,
}

/// Runs the job that `describe` gives to its end, through several crashes. After each it starts at
/// another parallelism, in up to three processes and with little memory, and some crashes cut the power.
///
/// The seed makes every choice, so a failure repeats. Each [`TestSource`](super::TestSource) must be
/// filled and ended first. All of this takes about a second of the wall clock, from 0.
///
/// ```
/// use resurge::Dataflow;
/// use resurge::testing::{TestSink, TestSource, simulate};
///
/// for seed in 0..10 {
///     let (numbers, sums) = (TestSource::from_iter(0..100_u64), TestSink::new());
///     simulate(seed, || {
///         let flow = Dataflow::new("sums");
///         flow.source("numbers", numbers.clone())
///             .key_by_value(|number| number % 2)
///             .fold("sum", |sum: &mut u64, number| *sum += number)
///             .sink("sums", sums.clone());
///         flow
///     })?;
///     assert_eq!(sums.take_sorted(), [(0, 2450), (1, 2500)]);
/// }
/// # Ok::<(), resurge::Error>(())
/// ```
pub fn simulate(seed: u64, describe: impl Fn() -> Dataflow) -> Result<Simulated> {
    let (_pace, mut simulated) = (Pace::slow_down(), Simulated::default());
    let graph = || describe().into_graph().map(Arc::new);
    let world = World::new(seed);
    let (disk, segment_bytes) = (SimDisk::new(world.clone()), world.choose(&[256, 1024, 4096]));
    for crashes_left in (0..=world.pick(3..10)).rev() {
        let in_attempt = |error: crate::Error| {
            error.within(format_args!("with seed {seed}, after {} crashes", simulated.crashes))
        };
        let mut plan = AttemptPlan::healthy(&world);
        let every =
            Duration::from_millis(if crashes_left > 0 { world.choose(&[2, 10, 30]) } else { 1000 });
        plan.config = plan.config.checkpoint_every(Some(every));
        world.begin(plan.faults.clone());
        let launched = launch((&world, &disk), &plan, segment_bytes, &graph);
        let Some(mut scheduler) = launched.map_err(in_attempt)? else { break };
        // The crash comes some turns after a checkpoint, so that most attempts save progress.
        let (checkpoints, mut turns) = (world.pick(0..4), world.pick(0..300));
        let counters = scheduler.links.job_counters.clone();
        let crashes = |_: &mut _| {
            turns = turns.saturating_sub((counters.checkpoints.get() >= checkpoints).into());
            (crashes_left > 0 && turns == 0) || world.now() > PATIENCE
        };
        run_until(&mut scheduler, crashes).map_err(in_attempt)?;
        if scheduler.controller.has_ended() {
            close(scheduler).map_err(in_attempt)?;
            simulated.checkpoints += counters.checkpoints.get();
            break;
        }
        if world.now() > PATIENCE {
            return Err(in_attempt(endless()));
        }
        drop(scheduler);
        simulated.checkpoints += counters.checkpoints.get();
        simulated.crashes += 1;
        if plan.power_cut {
            disk.cut_power();
        }
    }
    Ok(simulated)
}
