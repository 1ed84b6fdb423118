//! Simulations whose state is on an object store. There a request can be lost, fail, arrive twice
//! or arrive late, and an attempt can be paused while another takes over.

use std::hash::{Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Simulation;
use super::attempt::AttemptOutcome;
use super::disk::SimDisk;
use super::plan::{AttemptPlan, End};
use super::world::{Trace, World};
use crate::Result;
use crate::io::Disk;
use crate::metrics::Rare;
use crate::store::object::Sizes;
use crate::store::object::memory::{Fate, Store, Verb};

const BUCKET: &str = "s3://bucket/";

impl Simulation {
    pub(super) fn on_object_store(self) -> Self {
        let block_bytes = self.script.segment_bytes;
        let sizes = Sizes {
            first_read_bytes: self.world.choose(&[100, block_bytes, 4 * block_bytes]),
            read_bytes_max: 8 * block_bytes,
            part_bytes: 5 * block_bytes + 1,
            // The simulated back end carries a writer's requests out in any order.
            reorder_bytes: 40 * block_bytes,
            ahead_bytes: self.world.choose(&[0, 10, 200]) * block_bytes,
            chunk_bytes: self.world.choose(&[100, block_bytes, 8 * block_bytes]),
            cache_bytes_max: self.world.choose(&[0, 2, 16, 1000]) * block_bytes as u64,
        };
        let state_dir = Path::new(BUCKET).join("state");
        Self { objects: Some(Store::new(sizes)), state_dir, ..self }
    }

    /// The path of a new folder. If the simulation has an object store, most folders are on it.
    pub(super) fn place(&self, name: &str) -> PathBuf {
        let is_remote = self.objects.is_some() && !self.world.one_in(4);
        Path::new(if is_remote { BUCKET } else { "/" }).join(name)
    }

    /// The disk as one attempt sees it.
    pub(super) fn mount(&self, local: SimDisk) -> Arc<dyn Disk> {
        let Some(store) = &self.objects else { return Arc::new(local) };
        let (world, same) = (self.world.clone(), store.clone());
        Arc::new(store.mount(Arc::new(local), move |verb, key| fate(&world, &same, verb, key)))
    }

    pub(super) fn fingerprint(&self, dir: &Path) -> u64 {
        let (Some(store), Ok(prefix)) = (&self.objects, dir.strip_prefix(BUCKET)) else {
            return self.disk.fingerprint(dir);
        };
        let (contents, mut hash) = (store.contents(), Trace::default());
        let inside = contents.objects.iter().filter(|(key, _)| Path::new(key).starts_with(prefix));
        inside.for_each(|object| object.hash(&mut hash));
        hash.finish()
    }

    /// Runs another attempt on the same folder, while the present one is paused.
    pub(super) fn supersede(&self) -> Result<()> {
        Rare::PausedRunSuperseded.reached();
        let mut plan = AttemptPlan::stalled(&self.world, self.world.pick(0..4));
        plan.rate = self.world.choose(&[Some(0), Some(1_000), None]);
        let disk = self.mount(self.disk.mounted());
        let outcome = self.run(&plan, disk, &mut Vec::new(), &mut AttemptOutcome::default());
        outcome
            .map_err(|error| super::sink::violation(format!("the later attempt failed: {error}")))
    }
}

impl AttemptPlan {
    pub(super) fn superseded(world: &World) -> Self {
        let end = End::Superseded(world.pick(0..world.choose(&[30, 200, 800])));
        let rate = world.choose(&[None, Some(1_000), Some(5_000)]);
        Self { end, rate, ..Self::stalled(world, 0) }
    }
}

fn fate(world: &World, store: &Store, verb: Verb, key: &str) -> Fate {
    Rare::UploadedInParts.reached_if(verb == Verb::Complete);
    let was_dead = world.is_dead();
    match world.operate((verb, key), verb == Verb::Create) {
        Err(_) if was_dead => Fate::Failed,
        Err(_) => world.choose(&[Fate::Failed, Fate::Unanswered, Fate::Delayed, Fate::Conflict]),
        Ok(()) if world.one_in(world.faults().short_io) => Fate::Doubled,
        Ok(()) => {
            if world.one_in(20) {
                store.land_delayed();
            }
            Fate::Done
        }
    }
}
