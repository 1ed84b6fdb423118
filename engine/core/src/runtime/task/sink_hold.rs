//! When a task's sinks must take no records: while a commit is overdue, and while a full writer
//! waits for the previous checkpoint to be over.

use crate::ids::CheckpointId;

#[derive(Default)]
pub(super) struct SinkHold {
    /// Sinks take nothing until this checkpoint is over.
    awaited: CheckpointId,
    /// The latest checkpoint that is known to have completed or been aborted.
    over: CheckpointId,
    /// The task's latest snapshot.
    snapshot: CheckpointId,
    has_been_full: bool,
}

impl SinkHold {
    pub(super) fn is_held(&self) -> bool {
        self.awaited > self.over
    }

    pub(super) fn hold_for(&mut self, id: CheckpointId) {
        self.awaited = self.awaited.max(id);
    }

    pub(super) fn end(&mut self, id: CheckpointId) {
        self.over = self.over.max(id);
    }

    /// One checkpoint runs at a time, so a barrier shows that the one before is over.
    pub(super) fn snapshot(&mut self, id: CheckpointId) {
        self.end(self.snapshot);
        (self.snapshot, self.has_been_full) = (id, false);
    }

    /// Notes that a writer is full, and gives the latest snapshot if that is news. The task waits
    /// only for a checkpoint whose barrier has passed it, so no barrier waits for the task.
    pub(super) fn fill(&mut self) -> Option<CheckpointId> {
        self.hold_for(self.snapshot);
        (!std::mem::replace(&mut self.has_been_full, true)).then_some(self.snapshot)
    }
}
