//! What the unit tests share: small segments, and a core's worth of I/O in a scratch folder.

use std::sync::Arc;

use crate::ids::{Barrier, CheckpointId, GroupRange};
use crate::io::{Backend, Blocking, Disk, Io, LocalDisk, Parker, Spawner, Uring};
use crate::memory::Pool;
use crate::metrics::TaskCounters;
use crate::store::{LayerLayout, StoreHandle};
use crate::sync::Doorbell;
use crate::{Context, Out, Result, Source, SourceReader, SourceStatus, TaskInfo};

pub(crate) const SEGMENT_BYTES: usize = 256;

pub(crate) fn doorbell() -> Arc<Doorbell> {
    Doorbell::new(Arc::new(Parker::new().unwrap()))
}

pub(crate) fn pool(segments: usize) -> Pool {
    Pool::map(segments, SEGMENT_BYTES, doorbell()).unwrap()
}

pub(crate) fn barrier(id: u64) -> Barrier {
    Barrier { id: CheckpointId(id), ..Barrier::default() }
}

/// Of a layer of one record that is never read.
pub(crate) fn layout(groups: GroupRange, bytes: u64) -> LayerLayout {
    LayerLayout { records: 1, bytes, ..LayerLayout::empty(0, groups) }
}

pub(crate) struct Rig {
    pub pool: Pool,
    pub io: Io,
    pub counters: Arc<TaskCounters>,
    pub dir: tempfile::TempDir,
}

impl Rig {
    /// What a core does between steps. It panics where a core would sleep for ever.
    pub(crate) fn wait_unless(&self, moved: bool) {
        self.io.poll();
        if !(self.io.take_progress() || moved) {
            self.io.wait();
        }
    }

    pub(crate) fn store(&self) -> StoreHandle {
        StoreHandle { io: self.io.clone(), dir: self.dir.path().into() }
    }
}

/// Runs `test` with helper threads and, where the kernel allows it, with io_uring. Afterwards
/// every segment must be home.
pub(crate) fn on_both_back_ends(segments: usize, test: impl Fn(&Rig)) {
    let (disk, spawner): (Arc<dyn Disk>, _) = (Arc::new(LocalDisk), Spawner::like_this_thread());
    let helpers = || Blocking::start(2, &disk, &doorbell(), &spawner).unwrap();
    let mut back_ends: Vec<Box<dyn Backend>> = vec![Box::new(helpers())];
    if let Ok(ring) = Uring::ring() {
        back_ends.push(Box::new(Uring::new(ring, helpers(), &spawner)));
    }
    for backend in back_ends {
        let dir = tempfile::tempdir().unwrap();
        let io = Io::new(backend, disk.clone(), dir.path().into(), SEGMENT_BYTES);
        let rig = Rig { pool: pool(segments), io, counters: Arc::default(), dir };
        test(&rig);
        drop(rig.io);
        assert_eq!(rig.pool.outstanding(), 0);
    }
}

/// A source, and its reader, of at most one record. The real connectors depend on this crate.
pub(crate) struct OneNumber(pub Option<u64>);

impl Source for OneNumber {
    type Record = u64;
    type Split = u64;
    type Reader = Self;

    fn splits(&self, restored: Option<Vec<u64>>) -> Result<Vec<u64>> {
        Ok(restored.unwrap_or_else(|| self.positions()))
    }

    fn open(&self, mut splits: Vec<u64>, _: &TaskInfo) -> Result<Self> {
        Ok(Self(splits.pop()))
    }
}

impl SourceReader for OneNumber {
    type Record = u64;
    type Split = u64;

    fn poll(&mut self, out: &mut Out<'_, u64>, _: &mut Context<'_>) -> Result<SourceStatus> {
        if let Some(number) = self.0.take() {
            out.emit(number);
        }
        Ok(SourceStatus::Finished)
    }

    fn positions(&self) -> Vec<u64> {
        Vec::from_iter(self.0)
    }
}
