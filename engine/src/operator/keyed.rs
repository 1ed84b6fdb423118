//! The keyed operator, and the handle through which its function sees one key's state.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::rc::Rc;

use super::head::Process;
use super::out::{Brake, Chain, Out, Push, Visit};
use crate::channel::Consume;
use crate::error::Result;
use crate::ids::{GroupRange, KeyHash};
use crate::record::{Key, Record};
use crate::state::{BeforeChange, Stored, Table, Value};

/// How a keyed stream finds a record's key. [`key_by`](crate::Stream::key_by) and
/// [`key_by_value`](crate::Stream::key_by_value) make these.
pub trait KeySelector<T: Record>: Clone + Send + 'static {
    /// The type of the key.
    type Key: Key + ?Sized;

    /// Calls `then` with the record's key.
    fn with_key<R>(&self, view: &T::View<'_>, then: impl FnOnce(&Self::Key) -> R) -> R;
}

/// The state of the current record's key: a value of type `S`, or nothing.
///
/// A checkpoint saves the keys that were changed. Reading costs it nothing, so prefer
/// [`get`](Self::get) where that will do. A `Vec` makes list state, and a `BTreeMap` map state.
pub struct State<'a, S> {
    value: &'a mut Option<S>,
    before_change: BeforeChange<'a, Option<S>>,
}

impl<'a, S> State<'a, S> {
    #[inline]
    pub(super) fn new<'b: 'a>(
        value: &'a mut Option<S>,
        before: BeforeChange<'b, Option<S>>,
    ) -> Self {
        Self { value, before_change: before.map(|before| before as _) }
    }

    /// The value, if there is one.
    #[inline]
    pub fn get(&self) -> Option<&S> {
        self.value.as_ref()
    }

    /// The value to change, if there is one.
    #[inline]
    pub fn get_mut(&mut self) -> Option<&mut S> {
        self.changing().as_mut()
    }

    /// The value to change, made by `make` if there is none.
    #[inline]
    pub fn or_insert_with(&mut self, make: impl FnOnce() -> S) -> &mut S {
        self.changing().get_or_insert_with(make)
    }

    /// The value to change, the default if there is none.
    #[inline]
    pub fn or_default(&mut self) -> &mut S
    where
        S: Default,
    {
        self.or_insert_with(S::default)
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&mut self, value: S) {
        *self.changing() = Some(value);
    }

    /// Removes the value. The key then takes no memory.
    #[inline]
    pub fn take(&mut self) -> Option<S> {
        self.changing().take()
    }

    #[inline]
    fn changing(&mut self) -> &mut Option<S> {
        if let Some(before_change) = self.before_change.take() {
            before_change(self.value);
        }
        self.value
    }
}

/// List state.
impl<E> State<'_, Vec<E>> {
    /// Appends an element.
    pub fn push(&mut self, element: E) {
        self.or_default().push(element);
    }

    /// The elements, oldest first.
    pub fn elements(&self) -> &[E] {
        self.get().map_or(&[], Vec::as_slice)
    }
}

/// Map state.
impl<M: Ord, V> State<'_, BTreeMap<M, V>> {
    /// The value under `name`.
    pub fn lookup(&self, name: &M) -> Option<&V> {
        self.get()?.get(name)
    }

    /// Puts a value under `name`, and gives the one that was there.
    pub fn insert(&mut self, name: M, value: V) -> Option<V> {
        self.or_default().insert(name, value)
    }

    /// Removes the value under `name`. With the last one the key's state goes too.
    pub fn remove(&mut self, name: &M) -> Option<V> {
        self.lookup(name)?;
        let removed = self.get_mut()?.remove(name);
        self.value.take_if(|map| map.is_empty());
        removed
    }
}

pub struct Keyed<T: Record, K: KeySelector<T>, S, U, F, E> {
    selector: K,
    table: Table<K::Key, Option<S>>,
    on_record: F,
    on_end: Option<E>,
    /// How far the emission at the end of input has come.
    cursor: (usize, usize),
    next: Box<dyn Push<U>>,
    brake: Rc<Brake>,
    input: PhantomData<T>,
}

impl<T: Record, K: KeySelector<T>, S, U, F, E> Keyed<T, K, S, U, F, E>
where
    Option<S>: Value,
{
    pub fn new(
        (selector, on_record, on_end): (K, F, Option<E>),
        groups: GroupRange,
        next: Box<dyn Push<U>>,
        brake: Rc<Brake>,
    ) -> Self {
        let table = Table::new(groups);
        Self { selector, table, on_record, on_end, cursor: (0, 0), next, brake, input: PhantomData }
    }
}

impl<T: Record, K: KeySelector<T>, S, U: Record, F, E> Consume for Keyed<T, K, S, U, F, E>
where
    Option<S>: Value,
    F: FnMut(&mut State<'_, S>, T::View<'_>, &mut Out<'_, U>),
{
    #[inline(always)]
    fn record(&mut self, hash: KeyHash, bytes: &[u8]) -> Result<()> {
        let view = T::decode(bytes)?;
        let place = self.selector.with_key(&view, |key| self.table.find(hash, key));
        let mut out = Out::new(&mut *self.next, &self.brake);
        self.table.update(hash, place, |_, value, before_change| {
            (self.on_record)(&mut State::new(value, before_change), view, &mut out);
        })
    }

    #[inline]
    fn foresee(&self, hash: KeyHash) {
        self.table.prefetch(hash);
    }

    #[inline]
    fn is_braked(&self) -> bool {
        self.brake.is_pulled()
    }
}

impl<T: Record, K: KeySelector<T>, S, U: Record, F, E> Chain for Keyed<T, K, S, U, F, E> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

impl<T: Record, K: KeySelector<T>, S, U: Record, F, E> Process for Keyed<T, K, S, U, F, E>
where
    Option<S>: Value,
    F: FnMut(&mut State<'_, S>, T::View<'_>, &mut Out<'_, U>),
    E: FnMut(<K::Key as ToOwned>::Owned, S, &mut Out<'_, U>),
{
    fn table(&mut self) -> Option<&mut dyn Stored> {
        Some(&mut self.table)
    }

    /// Each emission clears its key, so a checkpoint in the middle needs nothing more.
    fn finish(&mut self, limit: usize) -> Result<bool> {
        let Some(on_end) = &mut self.on_end else { return Ok(true) };
        let mut out = Out::new(&mut *self.next, &self.brake);
        for _ in (0..limit).take_while(|_| !self.brake.is_pulled()) {
            let Some((key, Some(state))) = self.table.pop(&mut self.cursor)? else {
                return Ok(true);
            };
            on_end(key, state, &mut out);
        }
        Ok(false)
    }
}
