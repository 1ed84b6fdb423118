//! The synchronous wait: after the snapshot for a stop, a task's operators stand still.
//!
//! The checkpoint's completion does not end the wait, since a record processed after it would be in
//! no checkpoint. The task is cancelled instead.

use crate::ids::{Barrier, CheckpointId};

/// Holds the synchronous checkpoint whose outcome the operators are waiting for.
#[derive(Default)]
pub struct Halt(Option<CheckpointId>);

impl Halt {
    /// A newer barrier ends the wait, since it proves that the awaited checkpoint was aborted.
    pub fn snapshot(&mut self, barrier: Barrier) {
        self.0 = barrier.synchronous.then_some(barrier.id);
    }

    /// A late notice about an earlier checkpoint changes nothing.
    pub fn abort(&mut self, id: CheckpointId) {
        self.0.take_if(|awaited| *awaited <= id);
    }

    pub fn is_waiting(&self) -> bool {
        self.0.is_some()
    }
}
