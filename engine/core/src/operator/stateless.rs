//! Operators that keep nothing between records, and so fuse with whatever comes before them.

use super::batch::Next;
use super::out::{Chain, Out, Push, Visit};
use crate::error::Result;
use crate::record::Record;

/// Calls a function that emits any number of records. Map is built on it, and inlining makes that
/// as fast as an operator of its own.
pub(crate) struct FlatMap<U: Record, F> {
    pub function: F,
    pub next: Next<U>,
}

impl<T: Record, U: Record, F: FnMut(T::View<'_>, &mut Out<'_, U>)> Push<T> for FlatMap<U, F> {
    #[inline(always)]
    fn push(&mut self, view: T::View<'_>) {
        (self.function)(view, &mut self.next.out());
    }
}

impl<U: Record, F> Chain for FlatMap<U, F> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

/// Empties the slots of the records that it drops, and passes the same batch on. So nothing is copied,
/// and records that borrow stay together.
pub(crate) struct Filter<T: Record, F> {
    pub keep: F,
    pub next: Next<T>,
}

impl<T: Record, F: FnMut(&T::View<'_>) -> bool> Push<T> for Filter<T, F> {
    #[inline(always)]
    fn push(&mut self, view: T::View<'_>) {
        if (self.keep)(&view) {
            self.next.operator().push(view);
        }
    }

    fn push_all(&mut self, slots: &mut [Option<T::View<'_>>]) {
        slots.iter_mut().for_each(|slot| drop(slot.take_if(|view| !(self.keep)(view))));
        self.next.operator().push_all(slots);
    }
}

impl<T: Record, F> Chain for Filter<T, F> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

/// A flat-map with two outputs.
pub(crate) struct Fork<U: Record, V: Record, F> {
    pub function: F,
    pub first: Next<U>,
    pub second: Next<V>,
}

impl<T: Record, U: Record, V: Record, F> Push<T> for Fork<U, V, F>
where
    F: FnMut(T::View<'_>, &mut Out<'_, U>, &mut Out<'_, V>),
{
    #[inline(always)]
    fn push(&mut self, view: T::View<'_>) {
        (self.function)(view, &mut self.first.out(), &mut self.second.out());
    }
}

impl<U: Record, V: Record, F> Chain for Fork<U, V, F> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.first.tails(visit).and_then(|()| self.second.tails(visit))
    }
}

/// Gives each of several outputs every record.
pub(crate) struct Tee<T: Record>(pub Vec<Next<T>>);

impl<T: Record> Push<T> for Tee<T>
where
    for<'a> T::View<'a>: Clone,
{
    #[inline(always)]
    fn push(&mut self, view: T::View<'_>) {
        if let Some((last, others)) = self.0.split_last_mut() {
            others.iter_mut().for_each(|next| next.out().emit(view.clone()));
            last.out().emit(view);
        }
    }
}

impl<T: Record> Chain for Tee<T> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|next| next.tails(visit))
    }
}
