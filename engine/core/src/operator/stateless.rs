//! Operators that keep nothing between records, and so fuse with whatever comes before them.

use std::rc::Rc;

use super::out::{BatchInterrupt, Chain, Out, Push, Tail, Visit};
use crate::channel::Exchange;
use crate::error::Result;
use crate::ids::KeyHash;
use crate::record::{Record, check_round_trip};

/// Calls a function that emits any number of records. Map and filter are built on it, and inlining
/// makes them as fast as operators of their own.
pub(crate) struct FlatMap<U, F> {
    pub function: F,
    pub next: Box<dyn Push<U>>,
    pub interrupt: Rc<BatchInterrupt>,
}

impl<T: Record, U: Record, F: FnMut(T::View<'_>, &mut Out<'_, U>)> Push<T> for FlatMap<U, F> {
    fn push(&mut self, view: T::View<'_>) {
        (self.function)(view, &mut Out::new(&mut *self.next, &self.interrupt));
    }
}

impl<U: Record, F> Chain for FlatMap<U, F> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

/// A flat-map with two outputs.
pub(crate) struct Fork<U, V, F> {
    pub function: F,
    pub first: Box<dyn Push<U>>,
    pub second: Box<dyn Push<V>>,
    pub interrupt: Rc<BatchInterrupt>,
}

impl<T: Record, U: Record, V: Record, F> Push<T> for Fork<U, V, F>
where
    F: FnMut(T::View<'_>, &mut Out<'_, U>, &mut Out<'_, V>),
{
    fn push(&mut self, view: T::View<'_>) {
        let mut first = Out::new(&mut *self.first, &self.interrupt);
        (self.function)(view, &mut first, &mut Out::new(&mut *self.second, &self.interrupt));
    }
}

impl<U: Record, V: Record, F> Chain for Fork<U, V, F> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.first.tails(visit).and_then(|()| self.second.tails(visit))
    }
}

/// Ends a chain by encoding each record into the channel that its hash picks.
pub(crate) struct Route<H> {
    hash: H,
    exchange: Exchange,
    checked: bool,
    interrupt: Rc<BatchInterrupt>,
}

impl<H> Route<H> {
    pub(crate) fn new(hash: H, exchange: Exchange, interrupt: Rc<BatchInterrupt>) -> Self {
        Self { hash, exchange, checked: false, interrupt }
    }

    /// Writes a task's first record, whose codec is checked, or one that does not fit the open
    /// segment. It ends the batch, so that the task sees whether its outputs still have room.
    #[inline(never)]
    fn write_slowly<T: Record>(&mut self, hash: KeyHash, view: &T::View<'_>) -> Result<()> {
        self.interrupt.raise();
        if self.interrupt.has_failed() {
            // The task has failed, perhaps in this very channel, so drop its further output.
            return Ok(());
        }
        if !std::mem::replace(&mut self.checked, true) {
            check_round_trip::<T>(view)?;
        }
        let output = self.exchange.route(hash);
        if output.try_write::<T>(hash, view)? {
            Ok(())
        } else {
            output.write_beyond::<T>(hash, view)
        }
    }
}

impl<T: Record, H: FnMut(&T::View<'_>) -> Result<KeyHash>> Push<T> for Route<H> {
    fn push(&mut self, view: T::View<'_>) {
        let written = (self.hash)(&view).and_then(|hash| {
            let written = self.checked && self.exchange.route(hash).try_write::<T>(hash, &view)?;
            if written { Ok(()) } else { self.write_slowly::<T>(hash, &view) }
        });
        if let Err(error) = written {
            self.interrupt.fail(error);
        }
    }
}

impl<H> Chain for Route<H> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        visit(Tail::Exchange(&mut self.exchange))
    }
}
