//! Keeps a table and its stored chain in step: loads it, and saves what changed.

use std::sync::Arc;
use std::time::Duration;

use super::chain;
use super::loader::Loader;
use super::saver::Saver;
use super::table::Stored;
use crate::error::Result;
use crate::ids::{CheckpointId, GroupRange};
use crate::memory::Account;
use crate::metrics::{Rare, TaskCounters};
use crate::store::{Extent, ExtentWriter, FileId, StoreHandle};

pub(crate) struct StateCheckpointer {
    store: StoreHandle,
    staging: Account,
    groups: GroupRange,
    counters: Arc<TaskCounters>,
    loader: Option<Loader>,
    /// The chain of the latest checkpoint known to be complete. Every delta builds on it.
    base: Vec<Extent>,
    latest: Option<Snapshot>,
}

enum Snapshot {
    Saving(FileId, Box<Saver>),
    /// It becomes the base if that checkpoint completes.
    Saved(CheckpointId, Vec<Extent>),
}

/// A durable snapshot.
#[derive(Default)]
pub(crate) struct Saved {
    pub extents: Vec<Extent>,
    /// A payload too small to be worth a file, with the key by which `extents` refer to it.
    pub inline: Option<(FileId, Vec<u8>)>,
    pub written_bytes: u64,
}

impl StateCheckpointer {
    pub(crate) fn new(
        store: StoreHandle,
        staging: Account,
        groups: GroupRange,
        restored: Vec<Extent>,
        counters: Arc<TaskCounters>,
    ) -> Self {
        let loader = (!restored.is_empty()).then(|| Loader::new(store.clone(), restored.clone()));
        Self { store, staging, groups, counters, loader, base: restored, latest: None }
    }

    pub(crate) fn is_loaded(&self) -> bool {
        self.loader.is_none()
    }

    /// Says whether anything moved.
    pub(crate) fn load(&mut self, table: &mut dyn Stored) -> Result<bool> {
        let Some(loader) = &mut self.loader else { return Ok(false) };
        let moved = loader.poll(table, &self.staging, &self.counters)?;
        self.loader.take_if(|loader| loader.is_done());
        Ok(moved)
    }

    /// Takes a snapshot. If nothing has changed, as while loading, it is ready at once.
    pub(crate) fn snapshot(
        &mut self,
        file: FileId,
        table: &mut dyn Stored,
    ) -> Result<Option<Saved>> {
        Rare::CheckpointWhileLoadingState.reached_if(!self.is_loaded());
        self.latest = None;
        let changed = table.journal().end_epoch()?;
        if changed == 0 {
            return Ok(Some(Saved { extents: self.base.clone(), ..Saved::default() }));
        }
        let window = chain::window(&self.base, self.groups, changed, table.entries());
        table.journal().begin_snapshot(window);
        let writer = ExtentWriter::new(self.store.clone(), file, self.staging.clone());
        let saver = Saver::new(writer, self.groups, window, self.store.io.block_bytes());
        self.latest = Some(Snapshot::Saving(file, Box::new(saver)));
        Ok(None)
    }

    /// Goes on saving, and gives the snapshot once, when it is durable.
    pub(crate) fn save(
        &mut self,
        table: &mut dyn Stored,
        now: Duration,
        moved: &mut bool,
    ) -> Result<Option<Saved>> {
        let Some(Snapshot::Saving(file, saver)) = &mut self.latest else { return Ok(None) };
        let Some(written) = saver.poll(table, now, moved)? else { return Ok(None) };
        let extents = chain::extend(&self.base, saver.window(), written.extents);
        let inline = written.inline.map(|payload| (*file, payload));
        self.latest = Some(Snapshot::Saved(file.checkpoint, extents.clone()));
        Ok(Some(Saved { extents, inline, written_bytes: written.bytes }))
    }

    /// Gives up on a snapshot that is still being saved. Its changes go into the next one.
    pub(crate) fn abandon(&mut self, table: &mut dyn Stored) {
        self.latest.take_if(|latest| matches!(latest, Snapshot::Saving(..)));
        table.journal().end_snapshot();
    }

    pub(crate) fn complete(&mut self, completed: CheckpointId, table: &mut dyn Stored) {
        let is_covered =
            |latest: &mut _| matches!(latest, Snapshot::Saved(id, _) if *id <= completed);
        if let Some(Snapshot::Saved(_, extents)) = self.latest.take_if(is_covered) {
            self.base = extents;
            table.journal().confirm();
        }
    }
}
