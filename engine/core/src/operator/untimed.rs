//! The logic of a keyed operator without timers.

use std::marker::PhantomData;

use super::keyed::Logic;
use super::out::Out;
use super::state::State;
use crate::error::Result;
use crate::ids::{BucketIndex, KeyHash};
use crate::record::{Key, Record};
use crate::state::{BeforeChange, Table, Value};

pub(crate) struct Untimed<S, F, E> {
    on_record: F,
    on_end: Option<E>,
    /// How far the emission at the end of input has come.
    cursor: BucketIndex,
    state: PhantomData<S>,
}

impl<S, F, E> Untimed<S, F, E> {
    pub(crate) fn new((on_record, on_end): (F, Option<E>)) -> Self {
        Self { on_record, on_end, cursor: BucketIndex::default(), state: PhantomData }
    }
}

impl<T: Record, K: Key + ?Sized, U: Record, S, F, E> Logic<T, K, U> for Untimed<S, F, E>
where
    Option<S>: Value,
    F: FnMut(&mut State<'_, S>, T::View<'_>, &mut Out<'_, U>),
    E: FnMut(K::Owned, S, &mut Out<'_, U>),
{
    type Value = Option<S>;

    #[inline(always)]
    fn on_record(
        &mut self,
        _: KeyHash,
        view: T::View<'_>,
        value: &mut Option<S>,
        before_change: BeforeChange<'_, Option<S>>,
        out: &mut Out<'_, U>,
    ) {
        (self.on_record)(&mut State::new(value, before_change), view, out);
    }

    /// Each emission clears its key, so a checkpoint in the middle needs nothing more.
    fn finish(
        &mut self,
        table: &mut Table<K, Option<S>>,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<bool> {
        let Some(on_end) = &mut self.on_end else { return Ok(true) };
        for _ in 0..limit {
            if !out.has_room() {
                break;
            }
            let Some((key, Some(state))) = table.pop(&mut self.cursor)? else { return Ok(true) };
            on_end(key, state, out);
        }
        Ok(false)
    }
}
