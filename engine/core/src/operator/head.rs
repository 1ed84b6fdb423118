//! The first operator of a stage, as the runtime sees it: without its types.

use super::batch::Next;
use super::context::Context;
use super::out::{Chain, Visit};
use super::query::StateQuery;
use super::source::SourceStatus;
use crate::channel::Consume;
use crate::error::Result;
use crate::ids::{BucketIndex, CheckpointId, GroupRange, KeyHash, Watermark};
use crate::record::Record;
use crate::state::{ErasedTable, StateStore};

/// How far one call got with work that may take several.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Done,
    More,
    /// It did nothing, since state is being read. The core will be woken.
    Waiting,
}

impl Progress {
    /// For a call that must wait after it has `done` so many.
    pub(crate) fn waiting_after(done: usize) -> Self {
        if done == 0 { Self::Waiting } else { Self::More }
    }
}

/// The head of a source stage.
pub(crate) trait SourceOperator: Chain {
    /// Asks for about `limit` records. Gives the number that came.
    fn poll(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<(SourceStatus, usize)>;
    /// Gives the splits for this checkpoint.
    fn snapshot(&mut self, id: CheckpointId) -> Result<Vec<Vec<u8>>>;
    /// Every checkpoint up to this one has been completed or aborted.
    fn end_checkpoint(&mut self, _id: CheckpointId) {}
    fn watermark(&self) -> Watermark;
}

/// The head of a stage that has a gate.
pub(crate) trait GateOperator: Consume + Chain {
    fn state(&mut self) -> Option<(&mut StateStore, &mut dyn ErasedTable)> {
        None
    }

    /// Before each batch until the input ends, does up to `limit` of what the passing of real time has made due, and asks to
    /// be woken for the next. `is_live` says that no restored record is left.
    fn tick(&mut self, _is_live: bool, _limit: usize, _cx: &mut Context<'_>) -> Result<Progress> {
        Ok(Progress::Done)
    }

    /// Gives the query back if its key is being read. The core will then be woken.
    fn answer(&mut self, _query: StateQuery) -> Result<Option<StateQuery>> {
        unreachable!("only keyed operators are asked")
    }

    /// The next event time at which it has something to do.
    fn awaited_time(&self) -> Option<i64> {
        None
    }

    /// Moves event time on to `time`, and fires up to `limit` of the timers that are due.
    fn advance(&mut self, _time: i64, _limit: usize) -> Result<Progress> {
        Ok(Progress::Done)
    }

    /// Whether a timer may yet emit something, so that the output must not be called idle.
    fn has_timers(&self) -> bool {
        false
    }

    /// Checks up to `limit` timers that may have been cancelled, so that [`Self::has_timers`] comes
    /// to be exact. Says whether it got anywhere.
    fn check_timers(&mut self, _limit: usize) -> Result<bool> {
        Ok(false)
    }

    fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        Vec::new()
    }

    /// At the end of input, emits for up to `limit` keys.
    fn finish(&mut self, _limit: usize) -> Result<Progress> {
        Ok(Progress::Done)
    }
}

/// The head behind a rebalance, which only decodes.
pub(crate) struct Unkeyed<T: Record> {
    pub next: Next<T>,
}

impl<T: Record> Consume for Unkeyed<T> {
    #[inline]
    fn record(&mut self, _: KeyHash, _: BucketIndex, bytes: &[u8]) -> Result<()> {
        T::decode(bytes).map(|view| self.next.out().emit(view))
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.next.interrupt.is_raised()
    }
}

impl<T: Record> Chain for Unkeyed<T> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

impl<T: Record> GateOperator for Unkeyed<T> {}
