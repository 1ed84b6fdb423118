//! How a record gets from one fused operator to the next.

use std::cell::Cell;
use std::fmt;

use super::sink::ErasedWriter;
use crate::channel::Exchange;
use crate::error::{Error, Result};
use crate::record::Record;

/// Ends a task's batch after the current record. Errors go here too, so that emitting cannot fail
/// and a user's closure need not pass results along.
#[derive(Default)]
pub(crate) struct BatchInterrupt {
    raised: Cell<bool>,
    error: Cell<Option<Error>>,
}

impl BatchInterrupt {
    #[inline]
    pub(crate) fn raise(&self) {
        self.raised.set(true);
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.raised.get()
    }

    /// Only the first error is kept.
    #[cold]
    pub(crate) fn fail(&self, error: Error) {
        self.error.set(self.error.take().or(Some(error)));
        self.raise();
    }

    pub(crate) fn has_failed(&self) -> bool {
        let error = self.error.take();
        let failed = error.is_some();
        self.error.set(error);
        failed
    }

    /// Clears the interrupt for the next batch, and gives the last batch's error if it had one.
    pub(crate) fn clear(&self) -> Result<()> {
        self.raised.set(false);
        self.error.take().map_or(Ok(()), Err)
    }
}

/// Where records leave a task.
pub(crate) enum Tail<'a> {
    Exchange(&'a mut Exchange),
    Sink(&'a mut dyn ErasedWriter),
}

pub(crate) type Visit<'a> = dyn FnMut(Tail<'_>) -> Result<()> + 'a;

/// An operator with all that is fused behind it.
pub(crate) trait Chain {
    /// Calls `visit` with each exchange and sink writer in which this chain ends.
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()>;
}

/// An operator that takes its records from the one before it, as plain calls.
pub(crate) trait Push<T: Record>: Chain {
    fn push(&mut self, view: T::View<'_>);
}

/// Where a source or an operator emits its records.
pub struct Out<'a, T: Record> {
    next: &'a mut dyn Push<T>,
    interrupt: &'a BatchInterrupt,
    /// What is left of the batch. It goes below zero if more is emitted.
    pub(super) room: isize,
}

impl<T: Record> fmt::Debug for Out<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Out").field("has_room", &self.has_room()).finish_non_exhaustive()
    }
}

impl<'a, T: Record> Out<'a, T> {
    #[inline]
    pub(super) fn new(next: &'a mut dyn Push<T>, interrupt: &'a BatchInterrupt) -> Self {
        Self { next, interrupt, room: isize::MAX }
    }

    /// Passes a record on. It never blocks: what outruns the memory spills to disk.
    #[inline(always)]
    pub fn emit(&mut self, view: T::View<'_>) {
        self.room -= 1;
        self.next.push(view);
    }

    /// Whether a source should go on. Once this is false, it should return from its poll.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.room > 0 && !self.interrupt.is_raised()
    }

    /// Fails the job once the current call returns. No checkpoint will cover this record.
    pub fn fail(&mut self, error: Error) {
        self.interrupt.fail(error);
    }
}
