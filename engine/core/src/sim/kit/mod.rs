//! The simulator for users' own jobs. `resurge::testing` exports it.

mod crashes;
mod job;
mod sink;
mod source;

use std::sync::Arc;

pub use self::crashes::{Simulated, simulate};
pub use self::job::TestJob;
pub use self::sink::TestSink;
pub use self::source::TestSource;
use super::disk::SimDisk;
use super::plan::AttemptPlan;
use super::scheduler::{Launch, Scheduler};
use super::world::World;
use crate::graph::Graph;
use crate::store::Folder;
use crate::{Error, ErrorKind, Result};

/// A job that takes this many turns without coming to rest is taken never to do so.
const TURNS_MAX: u64 = 20_000_000;

/// Starts an attempt on `disk`. `None` if the job had already finished.
fn launch(
    (world, disk): (&World, &SimDisk),
    plan: &AttemptPlan,
    segment_bytes: usize,
    graph: &dyn Fn() -> Result<Arc<Graph>>,
) -> Result<Option<Scheduler>> {
    let (disk, dir) = (Arc::new(disk.mounted()), std::path::Path::new("/state"));
    let folder = Folder::new(disk.clone(), dir, segment_bytes);
    let launch =
        Launch { graph, config: plan.config.clone().state_dir(dir), disk, folder, segment_bytes };
    Scheduler::start(world, plan, launch, &mut Vec::new())
}

/// Takes turns until the job has ended or `is_done`.
fn run_until(
    scheduler: &mut Scheduler,
    mut is_done: impl FnMut(&mut Scheduler) -> bool,
) -> Result<()> {
    for _ in 0..TURNS_MAX {
        if scheduler.controller.has_ended() || is_done(scheduler) {
            return Ok(());
        }
        if !scheduler.turn() {
            break;
        }
    }
    Err(endless())
}

fn endless() -> Error {
    Error::new(ErrorKind::Other, "the job does not come to an end")
        .with_hint("end each `TestSource`, and use no source or call that waits for another thread")
}

/// Gives the outcome of a job that has ended.
fn close(scheduler: Scheduler) -> Result<()> {
    drop(scheduler.cores);
    scheduler.controller.close().0
}
