//! The logic of a keyed operator without timers.

use std::marker::PhantomData;
use std::task::Poll;

use super::head::Progress;
use super::keyed::{Current, Keys, Logic};
use super::out::Out;
use super::state::State;
use crate::error::Result;
use crate::record::{Key, Record};
use crate::state::{StateValue, Value, WriteTime};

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
    fn on_record<W: WriteTime>(
        &mut self,
        view: T::View<'_>,
        Current { value, changed, moment, .. }: Current<'_, S, (), W>,
        out: &mut Out<'_, U>,
    ) {
        let access = value.begin_access(moment, changed);
        (self.on_record)(&mut State::new(&mut value.state, access.written()), view, out);
        value.end_access(access);
    }

    /// A key's state is removed as its result is emitted. So a checkpoint that is taken halfway
    /// holds exactly the keys that are left.
    fn finish<W: WriteTime>(
        &mut self,
        (store, table): Keys<'_, K, S, (), W>,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<Progress> {
        let Some(on_end) = &mut self.on_end else { return Ok(Progress::Done) };
        let expired_until = store.expiry.at(i64::MIN).expired_until;
        let mut emit = |(key, value): (K::Owned, Value<S, (), W>), out: &mut Out<'_, U>| {
            if !value.has_expired(expired_until) {
                on_end(key, value.state.expect("an empty value is not kept"), out);
            }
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
