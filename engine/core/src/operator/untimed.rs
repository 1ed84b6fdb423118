//! The logic of a keyed operator without timers.

use std::marker::PhantomData;
use std::task::Poll;

use super::head::Progress;
use super::keyed::{Current, Logic};
use super::out::Out;
use super::state::State;
use crate::error::Result;
use crate::record::{Key, Record};
use crate::state::{StateStore, StateValue, Table, Value};

pub(crate) struct Untimed<S, F, E> {
    on_record: F,
    on_end: Option<E>,
    state: PhantomData<S>,
}

impl<S, F, E> Untimed<S, F, E> {
    pub(crate) fn new((on_record, on_end): (F, Option<E>)) -> Self {
        Self { on_record, on_end, state: PhantomData }
    }
}

impl<T: Record, K: Key + ?Sized, U: Record, S: StateValue, F, E> Logic<T, K, U> for Untimed<S, F, E>
where
    F: FnMut(&mut State<'_, S>, T::View<'_>, &mut Out<'_, U>),
    E: FnMut(K::Owned, S, &mut Out<'_, U>),
{
    type State = S;
    type Timers = ();

    #[inline(always)]
    fn on_record(&mut self, view: T::View<'_>, current: Current<'_, S, ()>, out: &mut Out<'_, U>) {
        (self.on_record)(&mut State::new(&mut current.value.state, current.changed), view, out);
    }

    /// A key's state is removed as its result is emitted. So a checkpoint that is taken halfway
    /// holds exactly the keys that are left.
    fn finish(
        &mut self,
        (store, table): (&mut StateStore, &mut Table<K, S, ()>),
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<Progress> {
        let Some(on_end) = &mut self.on_end else { return Ok(Progress::Done) };
        let mut emit = |(key, value): (K::Owned, Value<S, ()>), out: &mut Out<'_, U>| {
            on_end(key, value.state.expect("an empty value is not kept"), out);
        };
        for done in 0..limit {
            if !out.has_room() {
                break;
            }
            if let Some(entry) = table.pop()? {
                emit(entry, out);
                continue;
            }
            match store.poll_drain(table)? {
                Poll::Ready(Some(hash)) => {
                    while let Some(entry) = table.pop_from(hash)? {
                        emit(entry, out);
                    }
                }
                Poll::Ready(None) => return Ok(Progress::Done),
                Poll::Pending => return Ok(Progress::waiting_after(done)),
            }
        }
        Ok(Progress::More)
    }
}
