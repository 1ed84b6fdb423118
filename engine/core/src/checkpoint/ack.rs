//! What each task contributes to a checkpoint, and how the parts make a manifest.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::channel::BacklogPosition;
use crate::ids::{CheckpointId, GroupRange, TaskId};
use crate::store::{Extent, FileId, Layer, Manifest};

/// A task's acknowledgement of a checkpoint. All that it refers to is durable, apart from `inline`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ack {
    pub id: CheckpointId,
    pub task: TaskId,
    pub splits: Vec<Vec<u8>>,
    /// These name files by key. The registry knows where each key's bytes are.
    pub layers: Vec<Layer>,
    /// The files of keyed state that the task may still read or is writing (I16).
    pub leased: Vec<FileId>,
    pub in_flight: Vec<(BacklogPosition, Extent)>,
    pub inline: Vec<(FileId, Vec<u8>)>,
    pub watermarks: Vec<(GroupRange, i64)>,
    /// By sink, all prepared output that is not known to be published (I3).
    pub pending: Vec<(usize, Vec<u8>)>,
    pub written_bytes: u64,
    pub during_recovery: bool,
}

/// What the acknowledgements say of files, beyond what goes into the manifest.
#[derive(Default)]
pub(crate) struct TaskFiles {
    pub inline: Vec<(FileId, Vec<u8>)>,
    pub leased: BTreeSet<FileId>,
}

/// Fills a manifest, whose stages and sinks are named but empty, from every task's acknowledgement.
pub(crate) fn assemble(manifest: &mut Manifest, mut acks: Vec<Ack>) -> TaskFiles {
    acks.sort_unstable_by_key(|ack| ack.task);
    let (mut splits, mut in_flight, mut files) = (Vec::new(), Vec::new(), TaskFiles::default());
    for ack in acks {
        let stage = &mut manifest.stages[ack.task.stage];
        stage.layers.extend(ack.layers);
        files.leased.extend(ack.leased);
        stage.watermarks.extend(ack.watermarks);
        splits.extend(
            ack.splits.into_iter().enumerate().map(|(rank, split)| (rank, ack.task, split)),
        );
        in_flight.extend(ack.in_flight);
        files.inline.extend(ack.inline);
        for (sink, pending) in ack.pending {
            manifest.sinks[sink].pending.push(pending);
        }
        manifest.written_bytes += ack.written_bytes;
        manifest.during_recovery |= ack.during_recovery;
    }
    // This undoes the dealing of splits to tasks, so a source gets them back in its own order.
    splits.sort_by_key(|&(rank, task, _)| (rank, task));
    for (_, task, split) in splits {
        manifest.stages[task.stage].splits.push(split);
    }
    in_flight.sort_by_key(|&(position, _)| position);
    for (position, extent) in in_flight {
        manifest.stages[position.receiver.stage].in_flight.push(extent);
    }
    files
}
