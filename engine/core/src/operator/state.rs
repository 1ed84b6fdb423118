//! The handle through which an operator's function sees one key's state.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;

/// The state of the current record's key: a value of type `S`, or nothing.
///
/// A checkpoint saves the keys that were changed. Reading costs it nothing, so prefer
/// [`get`](Self::get) where that will do. A `Vec` makes list state, and a `BTreeMap` map state. Those are
/// saved whole, and a [`List`](crate::List) or a [`Map`](crate::Map) by element.
///
/// A value may be saved and read back between any two records, so it must survive that: a field that
/// serde skips is lost, and so is a change made through a `Cell` after `get`.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow};
/// let flow = Dataflow::new("first visits");
/// flow.source("visits", Generator::new(100, |n| n % 7))
///     .key_by(|user| user)
///     .process::<(), u64>("seen", |seen, user, out| {
///         if seen.get().is_none() {
///             seen.set(());
///             out.emit(user);
///         }
///     })
///     .sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
pub struct State<'a, S> {
    value: &'a mut Option<S>,
    changed: &'a Cell<bool>,
}

impl<'a, S> State<'a, S> {
    #[inline]
    pub(super) fn new(value: &'a mut Option<S>, changed: &'a Cell<bool>) -> Self {
        Self { value, changed }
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
        self.changed.set(true);
        self.value
    }
}

impl<S: fmt::Debug> fmt::Debug for State<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("State").field(&self.get()).finish()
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
