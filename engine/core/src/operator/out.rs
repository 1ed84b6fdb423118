//! How a record gets from one fused operator to the next.

use std::cell::Cell;
use std::fmt;

use super::batch::{Batch, RECORDS_MAX};
use super::combiner::Release;
use super::sink::ErasedWriter;
use crate::channel::Exchange;
use crate::error::{Error, Result};
use crate::record::Record;

/// Ends a task's batch after the current record. Errors go here too, so that emitting cannot fail
/// and a user's closure need not pass results along.
#[derive(Default)]
pub(crate) struct BatchInterrupt {
    raised: Cell<u32>,
    error: Cell<Option<Error>>,
}

impl BatchInterrupt {
    #[inline]
    pub(crate) fn raise(&self) {
        self.raised.set(self.raised.get().saturating_add(1));
    }

    #[inline]
    pub(crate) fn is_raised(&self) -> bool {
        self.raised.get() > 0
    }

    /// How often it has been raised in this batch.
    pub(super) fn count(&self) -> u32 {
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
        self.raised.set(0);
        self.error.take().map_or(Ok(()), Err)
    }
}

/// Where records leave a task, or wait to.
pub(crate) enum Tail<'a> {
    /// It comes before its exchange.
    Combiner(&'a mut dyn Release),
    Exchange(&'a mut Exchange),
    Sink(&'a mut dyn ErasedWriter),
}

pub(crate) type Visit<'a> = dyn FnMut(Tail<'_>) -> Result<()> + 'a;

/// An operator with all that is fused behind it.
pub(crate) trait Chain {
    /// Calls `visit` with each exchange and sink writer in which this chain ends. Each has then had
    /// all the records that were emitted so far.
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()>;
}

/// An operator that takes its records from the one before it, as plain calls.
pub(crate) trait Push<T: Record>: Chain {
    fn push(&mut self, view: T::View<'_>);

    /// Empties the slots. This is compiled once for each operator, so the calls in it are direct.
    fn push_all(&mut self, slots: &mut [Option<T::View<'_>>]) {
        if Batch::<T>::IS_SMALL {
            for slot in slots {
                if let Some(view) = slot.take() {
                    self.push(view);
                }
            }
        }
    }
}

/// Where a source or an operator emits its records.
pub struct Out<'a, T: Record> {
    next: &'a mut dyn Push<T>,
    batch: &'a mut Batch<T>,
    interrupt: &'a BatchInterrupt,
    /// What is left of the batch. It goes below zero if more is emitted.
    pub(super) room: isize,
    is_of_source: bool,
}

impl<T: Record> fmt::Debug for Out<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Out").field("has_room", &self.has_room()).finish_non_exhaustive()
    }
}

impl<'a, T: Record> Out<'a, T> {
    #[inline]
    pub(super) fn new(
        next: &'a mut dyn Push<T>,
        batch: &'a mut Batch<T>,
        interrupt: &'a BatchInterrupt,
    ) -> Self {
        Self { next, batch, interrupt, room: isize::MAX, is_of_source: false }
    }

    /// Makes this a source's, with room for so many records.
    #[inline]
    pub(super) fn limit(&mut self, records: usize) {
        (self.room, self.is_of_source) = (records as isize, true);
    }

    /// After a panic: whether it came from a later operator, and so perhaps from an earlier record.
    pub(super) fn has_panicked(&self) -> bool {
        self.batch.is_passing_on()
    }

    /// Passes a record on. It never blocks: what outruns the memory spills to disk.
    #[inline(always)]
    pub fn emit(&mut self, view: T::View<'_>) {
        self.room -= 1;
        if !Batch::<T>::IS_USED {
            self.next.push(view);
        } else if self.batch.add(T::view_into_owned(view)) {
            self.batch.pass_on(self.next, self.interrupt);
        }
    }

    /// Emits from `views`, and says how many it took. In an operator that is all of them, and in a
    /// source as many as there [is room](Self::has_room) for. Records that borrow move on in batches
    /// this way, and one by one through [`emit`](Self::emit).
    #[inline]
    pub fn emit_from<'v>(&mut self, views: impl IntoIterator<Item = T::View<'v>>) -> usize {
        let (mut views, room_before) = (views.into_iter(), self.room);
        let takes_more = |out: &Self| out.has_room() || !out.is_of_source;
        if T::VIEW_IS_OWNED || !Batch::<T>::IS_SMALL {
            while takes_more(self)
                && let Some(view) = views.next()
            {
                self.emit(view);
            }
            return room_before.abs_diff(self.room);
        }
        let (mut slots, mut is_full) = ([const { None }; RECORDS_MAX], true);
        while is_full && takes_more(self) {
            let (limit, mut length) = (self.batch.limit().min(self.room as usize), 0);
            for (slot, view) in slots[..limit].iter_mut().zip(&mut views) {
                (*slot, length) = (Some(view), length + 1);
            }
            (self.room, is_full) = (self.room - length as isize, length == limit);
            let raised_before = self.interrupt.count();
            self.next.push_all(&mut slots[..length]);
            self.batch.adapt(self.interrupt.count() > raised_before, is_full);
        }
        room_before.abs_diff(self.room)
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
