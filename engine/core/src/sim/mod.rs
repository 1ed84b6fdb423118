//! A deterministic simulator. One seed chooses a job, its schedule and its faults, and the shipped
//! engine runs on a simulated disk, network and clock.
//!
//! A simulation is a series of attempts on one state folder. Each ends in a crash, a failure or a
//! stop. The last has no faults, and must finish with every record published exactly once.

mod attempt;
mod audit;
mod disk;
mod evolving;
mod job;
#[cfg(feature = "testing")]
pub(crate) mod kit;
mod network;
mod objects;
mod plan;
mod process;
#[cfg(test)]
mod scenarios;
mod scheduler;
mod script;
mod services;
mod sink;
mod world;

use std::path::PathBuf;
use std::sync::Arc;

use self::disk::SimDisk;
use self::plan::AttemptPlan;
use self::script::Script;
use self::sink::PublishedLog;
use self::world::World;
use crate::error::Error;
use crate::store::object::is_url;
use crate::store::object::memory::Store;

/// The error describes an invariant that did not hold.
type Checked<T = ()> = Result<T, String>;

/// What a simulation did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// A hash of every random choice and disk operation, in order.
    pub trace: u64,
    pub attempts: u64,
    pub checkpoints: u64,
    pub records: u64,
}

/// Runs the simulation of this seed. The error says which invariant failed.
pub fn simulate(seed: u64) -> Checked<Summary> {
    let run = || {
        let mut simulation = Simulation::new(seed);
        if seed % 4 == 3 {
            simulation = simulation.on_object_store();
        }
        for _ in 0..simulation.world.pick(1..8) {
            // The simulated disk has no locks, as a network file system may have none after a partition.
            let odds = if is_url(&simulation.state_dir) { 4 } else { 12 };
            let is_paused = simulation.world.one_in(odds);
            let plan = if is_paused { AttemptPlan::superseded } else { AttemptPlan::random };
            simulation.run_attempt(&plan(&simulation.world))?;
        }
        simulation.finish()
    };
    Error::catch("the engine", || Ok(run())).map_err(|panic| panic.to_string())?
}

struct Simulation {
    world: World,
    script: Arc<Script>,
    disk: SimDisk,
    objects: Option<Store>,
    published_log: PublishedLog,
    state_dir: PathBuf,
    /// The savepoint that every start is told to begin from, with the hash of its files.
    savepoint: Option<(PathBuf, u64)>,
    summary: Summary,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let world = World::new(seed);
        Self::with_script(Script::random(&world), world)
    }

    fn with_script(script: Script, world: World) -> Self {
        Self {
            script: Arc::new(script),
            disk: SimDisk::new(world.clone()),
            objects: None,
            published_log: PublishedLog::new(world.clone()),
            world,
            state_dir: "/state".into(),
            savepoint: None,
            summary: Summary::default(),
        }
    }

    /// Turns the faults off, and demands that the job finish with the right output.
    fn finish(mut self) -> Checked<Summary> {
        if let Some(store) = &self.objects {
            store.land_delayed();
        }
        let last = AttemptPlan::healthy(&self.world);
        self.run_attempt(&last)?;
        self.summary.records = audit::output(&self.script, &self.published_log)?;
        Ok(Summary { trace: self.world.trace(), ..self.summary })
    }
}
