//! Merges some layers of a range of key groups into one, in steps.

use std::rc::Rc;
use std::task::Poll;

use super::item::{needs_older, survey};
use super::layer::{self, LayerFile, LayerFiles, LayerWriter, Layers, LiveLayer, Merge};
use super::policy::{Limits, Plan};
use super::table::ErasedTable;
use crate::error::Result;
use crate::ids::{CheckpointId, GroupRange};
use crate::metrics::Rare;

pub(super) struct Compaction {
    groups: GroupRange,
    /// The inputs' indices. Until it ends, layers are only added after them.
    inputs: std::ops::Range<usize>,
    /// `None` once every record has been read.
    merge: Option<Merge>,
    writer: LayerWriter,
    /// Whether an older layer is left that a deletion must go on hiding.
    keeps_deletions: bool,
    /// The version of the state's type, if some input has values of an older one.
    upgrade_to: Option<u32>,
    expired_until: Option<i64>,
}

impl Compaction {
    pub(super) fn new(
        plan: Plan,
        layers: &Layers,
        files: &Rc<LayerFiles>,
        next: CheckpointId,
        limits: &Limits,
    ) -> Self {
        let (Plan { groups, first }, &Limits { version, expired_until, .. }) = (plan, limits);
        let is_outdated = |layer: &LiveLayer| layer.file.layout.is_older_than(version);
        Self {
            groups,
            expired_until,
            upgrade_to: layers[first..].iter().any(is_outdated).then_some(version),
            inputs: first..layers.len(),
            // From the layers and never from the table, which may lack keys (I16).
            merge: Some(Merge::new(layer::within(&layers[first..], groups))),
            writer: LayerWriter::new(files, next, groups),
            keeps_deletions: layers[..first]
                .iter()
                .any(|older| older.live.overlap(groups).is_some()),
        }
    }

    /// Does about `budget` bytes of work. Gives the new layer once it is durable, unless nothing was
    /// left. Sets `moved` if it got anywhere.
    pub(super) fn poll(
        &mut self,
        table: &dyn ErasedTable,
        budget: usize,
        moved: &mut bool,
    ) -> Result<Poll<Option<Rc<LayerFile>>>> {
        if let Some(merge) = &mut self.merge {
            let (end, mut rewritten) = (merge.work() + budget, Vec::new());
            loop {
                if merge.work() >= end || !self.writer.has_room()? {
                    return Ok(Poll::Pending);
                }
                let Poll::Ready(next) = merge.poll_next()? else { return Ok(Poll::Pending) };
                *moved = true;
                let Some((hash, mut body)) = next else { break };
                if let Some(until) = self.expired_until
                    && survey(body, |_, _| {})?.last_written.is_some_and(|last| last <= until)
                {
                    Rare::ExpiredInLayer.reached();
                    body = &[];
                }
                if let Some(version) = self.upgrade_to
                    && !needs_older(body)
                    && survey(body, |_, _| {})?
                        .oldest_version
                        .is_some_and(|oldest| oldest < version)
                {
                    Rare::OldStateRewritten.reached();
                    rewritten.clear();
                    table.rewrite(hash, body, &mut rewritten)?;
                    body = &rewritten;
                }
                if self.keeps_deletions || !body.is_empty() {
                    self.writer.add(hash, body)?;
                }
            }
            self.merge = None;
        }
        self.writer.poll_finish(moved)
    }

    pub(super) fn inputs(&self, layers: &Layers) -> Vec<LiveLayer> {
        layer::within(&layers[self.inputs.clone()], self.groups)
    }

    /// `layers` with the output in place of the inputs.
    pub(super) fn replace(&self, layers: &Layers, output: Option<Rc<LayerFile>>) -> Layers {
        let mut replaced = layers[..self.inputs.start].to_vec();
        for input in &layers[self.inputs.clone()] {
            let rest = input.live.without(self.groups);
            replaced.extend(rest.map(|live| LiveLayer { live, file: input.file.clone() }));
        }
        replaced.extend(output.map(|file| LiveLayer { file, live: self.groups }));
        replaced.extend_from_slice(&layers[self.inputs.end..]);
        replaced.into()
    }
}
