//! The logic of a keyed operator with timers.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::head::Progress;
use super::keyed::{Current, Keys, Logic};
use super::out::Out;
use super::state::State;
use super::timers::{Clocks, Timers};
use crate::error::{Error, Result};
use crate::ids::{GroupRange, TimeDomain};
use crate::metrics::Rare;
use crate::record::{Key, Record, key_text};
use crate::state::{NextTimer, StateValue, TimerIndexes, Times, WriteTime};

pub(crate) struct Timed<S, F, G> {
    clocks: Clocks,
    on_record: F,
    on_timer: G,
    state: PhantomData<S>,
}

impl<S, F, G> Timed<S, F, G> {
    pub(crate) fn new((on_record, on_timer): (F, G), clocks: Clocks) -> Self {
        Self { clocks, on_record, on_timer, state: PhantomData }
    }
}

impl<T: Record, K: Key + ?Sized, U: Record, S: StateValue, F, G> Logic<T, K, U> for Timed<S, F, G>
where
    F: FnMut(&mut State<'_, S>, &mut Timers<'_>, T::View<'_>, &mut Out<'_, U>),
    G: FnMut(&K, &mut State<'_, S>, &mut Timers<'_>, i64, &mut Out<'_, U>),
{
    type State = S;
    type Timers = Times;

    #[inline(always)]
    fn on_record<W: WriteTime>(
        &mut self,
        view: T::View<'_>,
        Current { hash, value, changed, timers, moment }: Current<'_, S, Times, W>,
        out: &mut Out<'_, U>,
    ) {
        let access = value.begin_access(moment, changed);
        let timers = &mut Timers::new(hash, &mut value.timers, changed, timers, &self.clocks);
        (self.on_record)(&mut State::new(&mut value.state, access.written()), timers, view, out);
        value.end_access(access);
    }

    fn set_time(&mut self, domain: TimeDomain, time: i64) {
        match domain {
            TimeDomain::Event => self.clocks.advance(time),
            TimeDomain::Wall => self.clocks.wall = time,
        }
    }

    fn fire<W: WriteTime>(
        &mut self,
        (store, table): Keys<'_, K, S, Times, W>,
        domain: TimeDomain,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<Progress> {
        for done in 0..limit {
            if !out.has_room() {
                break;
            }
            let (time, hash) =
                match store.next_timer(table, domain, self.clocks.due_until(domain))? {
                    NextTimer::Due(time, hash) => (time, hash),
                    NextTimer::NoneDue => return Ok(Progress::Done),
                    NextTimer::Reading => continue,
                    NextTimer::Waiting => return Ok(Progress::waiting_after(done)),
                };
            if let Some(soon) = store.timers[domain].soon() {
                table.guess(soon);
            }
            // The bucket is resident, so a hint that finds no such timer is out of date.
            let Some(place) = table.find_by_hash(hash, |value| value.timers.contains(domain, time))
            else {
                continue;
            };
            match domain {
                // The end of input is never saved, but how far it has moved time must be.
                TimeDomain::Event => self.clocks.advance(time),
                TimeDomain::Wall => Rare::WallTimerFired.reached(),
            }
            let moment = store.expiry.at_timer(domain, time, self.clocks.wall);
            self.clocks.firing = Some(domain);
            table.update(hash, place, |key, value, changed| {
                value.timers.remove(domain, time);
                changed.set(true);
                let (access, index) = (value.begin_access(moment, changed), &mut store.timers);
                let timers =
                    &mut Timers::new(hash, &mut value.timers, changed, index, &self.clocks);
                let state = &mut State::new(&mut value.state, access.written());
                let fire = || (self.on_timer)(key, state, timers, time, out);
                if let Err(panic) = catch_unwind(AssertUnwindSafe(fire)) {
                    if out.has_panicked() {
                        resume_unwind(panic);
                    }
                    let more = format!(", at the timer {time} of the key {}", key_text(key));
                    Error::resume_panic(&*panic, &more, "mend the operator, and start it again");
                }
                value.end_access(access);
            })?;
            self.clocks.firing = None;
        }
        Ok(Progress::More)
    }

    fn watermarks(&self, timers: &TimerIndexes) -> Vec<(GroupRange, i64)> {
        let due = self.clocks.due_until(TimeDomain::Event);
        let is_overdue = timers[TimeDomain::Event].earliest().is_some_and(|time| time <= due);
        Rare::CheckpointAmongTimers.reached_if(is_overdue);
        self.clocks.watermarks()
    }

    /// A wall-clock timer may set one of event time, but from now on not the other way round.
    fn finish<W: WriteTime>(
        &mut self,
        (store, table): Keys<'_, K, S, Times, W>,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<Progress> {
        self.clocks.end();
        for domain in [TimeDomain::Event, TimeDomain::Wall, TimeDomain::Event] {
            let fired = Logic::<T, K, U>::fire(self, (store, table), domain, limit, out)?;
            if fired != Progress::Done {
                return Ok(fired);
            }
        }
        Ok(Progress::Done)
    }
}
