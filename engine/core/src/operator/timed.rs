//! The logic of a keyed operator with timers.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::keyed::Logic;
use super::out::Out;
use super::state::State;
use super::timers::{TimerQueue, Timers};
use super::times::Times;
use crate::error::Result;
use crate::ids::{GroupRange, KeyHash};
use crate::record::{Key, Record};
use crate::state::{BeforeChange, Table, Value};

#[derive(Serialize, Deserialize)]
pub(crate) struct WithTimers<S> {
    state: Option<S>,
    timers: Times,
}

impl<S> Default for WithTimers<S> {
    fn default() -> Self {
        Self { state: None, timers: Times::default() }
    }
}

impl<S: Serialize + DeserializeOwned + 'static> Value for WithTimers<S> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.state.is_none() && self.timers.is_empty()
    }
}

pub(crate) struct Timed<S, F, G> {
    timer_queue: TimerQueue,
    on_record: F,
    on_timer: G,
    state: PhantomData<S>,
}

impl<S, F, G> Timed<S, F, G> {
    pub(crate) fn new((on_record, on_timer): (F, G), timer_queue: TimerQueue) -> Self {
        Self { timer_queue, on_record, on_timer, state: PhantomData }
    }
}

/// Two handles cannot share the duty to report a change, so any call counts as one.
#[inline]
fn handles<'a, S>(
    value: &'a mut WithTimers<S>,
    before_change: BeforeChange<'_, WithTimers<S>>,
    hash: KeyHash,
    timer_queue: &'a mut TimerQueue,
) -> (State<'a, S>, Timers<'a>) {
    if let Some(before_change) = before_change {
        before_change(value);
    }
    (State::new(&mut value.state, None), timer_queue.timers(hash, &mut value.timers))
}

impl<T: Record, K: Key + ?Sized, U: Record, S, F, G> Logic<T, K, U> for Timed<S, F, G>
where
    S: Serialize + DeserializeOwned + 'static,
    F: FnMut(&mut State<'_, S>, &mut Timers<'_>, T::View<'_>, &mut Out<'_, U>),
    G: FnMut(&K, &mut State<'_, S>, &mut Timers<'_>, i64, &mut Out<'_, U>),
{
    type Value = WithTimers<S>;

    #[inline(always)]
    fn on_record(
        &mut self,
        hash: KeyHash,
        view: T::View<'_>,
        value: &mut WithTimers<S>,
        before_change: BeforeChange<'_, WithTimers<S>>,
        out: &mut Out<'_, U>,
    ) {
        let (mut state, mut timers) = handles(value, before_change, hash, &mut self.timer_queue);
        (self.on_record)(&mut state, &mut timers, view, out);
    }

    fn restored(&mut self, table: &Table<K, WithTimers<S>>) {
        for (hash, value) in table.values() {
            value.timers.iter().for_each(|time| self.timer_queue.add(time, hash));
        }
    }

    fn advance(
        &mut self,
        table: &mut Table<K, WithTimers<S>>,
        time: i64,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<bool> {
        self.timer_queue.advance(time);
        for _ in 0..limit {
            if !out.has_room() {
                break;
            }
            let Some((time, hash)) = self.timer_queue.pop_due() else { return Ok(true) };
            self.timer_queue.upcoming().into_iter().for_each(|hash| _ = table.guess(hash));
            let is_set = |value: &WithTimers<S>| value.timers.contains(time);
            let Some(place) = table.find_by_hash(hash, is_set) else { continue };
            table.update(hash, place, |key, value, before_change| {
                let (mut state, mut timers) =
                    handles(value, before_change, hash, &mut self.timer_queue);
                timers.clear_fired(time);
                (self.on_timer)(key, &mut state, &mut timers, time, out);
            })?;
        }
        Ok(false)
    }

    fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        self.timer_queue.watermarks()
    }

    fn has_timers(&self) -> bool {
        !self.timer_queue.is_empty()
    }

    fn finish(
        &mut self,
        table: &mut Table<K, WithTimers<S>>,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<bool> {
        self.timer_queue.end();
        Logic::<T, K, U>::advance(self, table, i64::MIN, limit, out)
    }
}
