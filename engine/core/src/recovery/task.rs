//! One task's way from its start to live input.

use std::sync::Arc;

use super::fetcher::Fetcher;
use crate::channel::Gate;
use crate::checkpoint::Milestone;
use crate::error::Result;
use crate::ids::TaskId;
use crate::metrics::TaskCounters;
use crate::operator::GateOperator;
use crate::state::StateCheckpointer;
use crate::store::Extent;

pub(crate) struct TaskRecovery {
    task: TaskId,
    reached: Milestone,
    /// Present from the start, if there is anything to restore, until recovery ends.
    fetcher: Option<Fetcher>,
    counters: Arc<TaskCounters>,
}

impl TaskRecovery {
    pub(crate) fn new(task: TaskId, fetcher: Option<Fetcher>, counters: Arc<TaskCounters>) -> Self {
        let recovery = Self { task, reached: Milestone::Running, fetcher, counters };
        let bytes = recovery.unread().iter().flatten().map(Extent::live_bytes).sum();
        recovery.counters.backlog_bytes.set(bytes);
        tracing::debug!(?task, backlog_bytes = bytes, "recovery begins");
        recovery
    }

    pub(crate) fn reached(&self) -> Milestone {
        self.reached
    }

    /// The restored records that are still in their files, or `None` once recovery is over.
    pub(crate) fn unread(&self) -> Option<Vec<Extent>> {
        self.fetcher.as_ref().map(Fetcher::unread)
    }

    pub(crate) fn count_processed(&self, bytes: usize) {
        if self.reached < Milestone::Recovered {
            let backlog = &self.counters.backlog_bytes;
            backlog.set(backlog.get().saturating_sub(bytes as u64));
        }
    }

    /// Loads state and fetches restored records, whether or not the task can process any. Says
    /// whether anything moved.
    pub(crate) fn poll(
        &mut self,
        gate: &mut Gate,
        operator: &mut dyn GateOperator,
        mut checkpointer: Option<&mut StateCheckpointer>,
    ) -> Result<bool> {
        let mut moved = false;
        if let (Some(fetcher), Some(queue)) = (&mut self.fetcher, gate.recovery_queue()) {
            moved |= fetcher.poll(queue)?;
        }
        if self.reached == Milestone::Running {
            if let (Some(checkpointer), Some(table)) = (&mut checkpointer, operator.table()) {
                moved |= checkpointer.load(table)?;
            }
            if checkpointer.is_none_or(|checkpointer| checkpointer.is_loaded()) {
                operator.restored();
                tracing::debug!(task = ?self.task, "keyed state is restored");
                (self.reached, moved) = (Milestone::StateRestored, true);
            }
        }
        if self.reached == Milestone::StateRestored && gate.consume_sentinel()? {
            debug_assert!(
                self.unread().is_none_or(|unread| unread.is_empty()),
                "the gate went live before its backlog was read (I10)"
            );
            self.counters.backlog_bytes.set(0);
            tracing::debug!(task = ?self.task, "the backlog is processed, and the gate is live");
            (self.reached, self.fetcher, moved) = (Milestone::Recovered, None, true);
        }
        Ok(moved)
    }
}
