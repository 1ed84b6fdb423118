//! The head of a keyed stage: brings each record and its key's value to the operator's logic.

use std::rc::Rc;

use super::head::GateOperator;
use super::out::{BatchInterrupt, Chain, Out, Push, Visit};
use crate::channel::Consume;
use crate::error::Result;
use crate::ids::{BucketIndex, GroupRange, KeyHash};
use crate::record::{Key, Record};
use crate::state::{BeforeChange, Stored, Table, Value};

/// How a keyed stream finds a record's key. [`key_by`](crate::Stream::key_by) and
/// [`key_by_value`](crate::Stream::key_by_value) make these, and no other crate can.
pub trait KeySelector<T: Record>: Sealed + Clone + Send + 'static {
    /// The type of the key.
    type Key: Key + ?Sized;

    /// Calls `then` with the record's key.
    #[doc(hidden)]
    fn with_key<R>(&self, view: &T::View<'_>, then: impl FnOnce(&Self::Key) -> R) -> R;
}

/// Not exported, so that [`KeySelector`] is free to change.
pub trait Sealed {}

/// What a keyed operator does with records of `T` and keys of `K`, emitting `U`. Where a method has
/// the name of one of [`GateOperator`], it has its meaning too.
pub(crate) trait Logic<T: Record, K: Key + ?Sized, U: Record> {
    type Value: Value;

    fn on_record(
        &mut self,
        hash: KeyHash,
        view: T::View<'_>,
        value: &mut Self::Value,
        before_change: BeforeChange<'_, Self::Value>,
        out: &mut Out<'_, U>,
    );

    fn finish(
        &mut self,
        table: &mut Table<K, Self::Value>,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<bool>;

    fn restored(&mut self, _table: &Table<K, Self::Value>) {}

    fn advance(
        &mut self,
        _table: &mut Table<K, Self::Value>,
        _time: i64,
        _limit: usize,
        _out: &mut Out<'_, U>,
    ) -> Result<bool> {
        Ok(true)
    }

    fn has_timers(&self) -> bool {
        false
    }

    fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        Vec::new()
    }
}

pub(crate) struct Keyed<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> {
    selector: K,
    table: Table<K::Key, L::Value>,
    logic: L,
    next: Box<dyn Push<U>>,
    interrupt: Rc<BatchInterrupt>,
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> Keyed<T, K, U, L> {
    pub(crate) fn new(
        selector: K,
        logic: L,
        groups: GroupRange,
        next: Box<dyn Push<U>>,
        interrupt: Rc<BatchInterrupt>,
    ) -> Self {
        Self { selector, table: Table::new(groups), logic, next, interrupt }
    }

    /// For a key that is new, was not guessed, or has not changed since the last snapshot.
    #[inline(never)]
    fn record_slowly(&mut self, hash: KeyHash, view: T::View<'_>) -> Result<()> {
        let place = self.selector.with_key(&view, |key| self.table.find(hash, key));
        let out = &mut Out::new(&mut *self.next, &self.interrupt);
        self.table.update(hash, place, |_, value, before_change| {
            self.logic.on_record(hash, view, value, before_change, out);
        })
    }
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> Consume
    for Keyed<T, K, U, L>
{
    #[inline(always)]
    fn record(&mut self, hash: KeyHash, guess: BucketIndex, bytes: &[u8]) -> Result<()> {
        let view = T::decode(bytes)?;
        let Some(value) = self.selector.with_key(&view, |key| self.table.changed_at(guess, key))
        else {
            return self.record_slowly(hash, view);
        };
        self.logic.on_record(
            hash,
            view,
            value,
            None,
            &mut Out::new(&mut *self.next, &self.interrupt),
        );
        if value.is_empty() { self.table.delete(guess).map(drop) } else { Ok(()) }
    }

    #[inline]
    fn prefetch(&self, hash: KeyHash) -> BucketIndex {
        self.table.guess(hash)
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.interrupt.is_raised()
    }
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> Chain for Keyed<T, K, U, L> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> GateOperator
    for Keyed<T, K, U, L>
{
    fn table(&mut self) -> Option<&mut dyn Stored> {
        Some(&mut self.table)
    }

    fn restored(&mut self) {
        self.logic.restored(&self.table);
    }

    fn advance(&mut self, time: i64, limit: usize) -> Result<bool> {
        self.logic.advance(
            &mut self.table,
            time,
            limit,
            &mut Out::new(&mut *self.next, &self.interrupt),
        )
    }

    fn has_timers(&self) -> bool {
        self.logic.has_timers()
    }

    fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        self.logic.watermarks()
    }

    fn finish(&mut self, limit: usize) -> Result<bool> {
        self.logic.finish(&mut self.table, limit, &mut Out::new(&mut *self.next, &self.interrupt))
    }
}
