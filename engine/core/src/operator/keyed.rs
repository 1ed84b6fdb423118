//! The head of a keyed stage: brings each record and its key's value to the operator's logic.

use std::any::Any;
use std::borrow::Borrow;
use std::cell::Cell;
use std::time::Duration;

use super::batch::Next;
use super::context::Context;
use super::head::{GateOperator, Progress};
use super::out::{Chain, Out, Visit};
use super::poison::PoisonGuard;
use super::query::StateQuery;
use crate::channel::{Consume, Fetch};
use crate::error::{Error, Result};
use crate::ids::{BucketIndex, GroupRange, KeyHash, TimeDomain};
use crate::io::WallClock;
use crate::metrics::Rare;
use crate::record::{Key, Record, key_text};
use crate::state::{
    ErasedTable, KeyTimers, Moment, NextTimer, StateSpec, StateStore, StateValue, Table,
    TimerIndexes, Value, WriteTime,
};

/// How a keyed stream finds a record's key. [`key_by`](crate::Stream::key_by) and
/// [`key_by_value`](crate::Stream::key_by_value) make these, and no other crate can.
pub trait KeySelector<T: Record>: Sealed + Clone + Send + 'static {
    /// The type of the key.
    type Key: Key + ?Sized;

    /// Calls `then` with the record's key.
    #[doc(hidden)]
    fn with_key<R>(&self, view: &T::View<'_>, then: impl FnOnce(&Self::Key) -> R) -> R;

    /// The record's time, if state expires by event time.
    #[doc(hidden)]
    #[inline]
    fn event_time(&self, _view: &T::View<'_>) -> Option<i64> {
        None
    }
}

/// Not exported, so that [`KeySelector`] is free to change.
pub trait Sealed {
    /// Whether the next operator sets poison records aside. As a constant, it costs the others no
    /// time and no code.
    const SETS_ASIDE: bool = false;
    /// What each key keeps so that its state can expire. That too costs the others nothing.
    type Written: WriteTime;
}

/// One key's value, as a record or a timer finds it.
pub(crate) struct Current<'a, S: StateValue, R, W> {
    pub hash: KeyHash,
    pub value: &'a mut Value<S, R, W>,
    /// Must be set if the value is changed.
    pub changed: &'a Cell<bool>,
    pub timers: &'a mut TimerIndexes,
    pub moment: Moment,
}

/// All of a task's keys.
pub(crate) type Keys<'a, K, S, R, W> = (&'a mut StateStore, &'a mut Table<K, S, R, W>);

/// What a keyed operator does with records of `T` and keys of `K`, emitting `U`. Where a method has
/// the name of one of [`GateOperator`], it has its meaning too.
pub(crate) trait Logic<T: Record, K: Key + ?Sized, U: Record> {
    type State: StateValue;
    type Timers: KeyTimers;

    fn on_record<W: WriteTime>(
        &mut self,
        view: T::View<'_>,
        current: Current<'_, Self::State, Self::Timers, W>,
        out: &mut Out<'_, U>,
    );

    fn finish<W: WriteTime>(
        &mut self,
        keys: Keys<'_, K, Self::State, Self::Timers, W>,
        limit: usize,
        out: &mut Out<'_, U>,
    ) -> Result<Progress>;

    fn set_time(&mut self, _domain: TimeDomain, _time: i64) {}

    /// Fires up to `limit` of one clock's timers that are due.
    fn fire<W: WriteTime>(
        &mut self,
        _keys: Keys<'_, K, Self::State, Self::Timers, W>,
        _domain: TimeDomain,
        _limit: usize,
        _out: &mut Out<'_, U>,
    ) -> Result<Progress> {
        Ok(Progress::Done)
    }

    fn watermarks(&self, _timers: &TimerIndexes) -> Vec<(GroupRange, i64)> {
        Vec::new()
    }
}

pub(crate) struct Keyed<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> {
    selector: K,
    table: Table<K::Key, L::State, L::Timers, K::Written>,
    store: StateStore,
    logic: L,
    next: Next<U>,
    guard: Option<Box<PoisonGuard<U>>>,
    wall_clock: WallClock,
    /// Its latest reading, in milliseconds.
    wall: i64,
    groups: GroupRange,
    is_finishing: bool,
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> Keyed<T, K, U, L> {
    pub(crate) fn new(
        (selector, logic): (K, L),
        state: StateSpec,
        (wall_clock, restored_time): (WallClock, i64),
        next: Next<U>,
        guard: Option<Box<PoisonGuard<U>>>,
    ) -> Self {
        let mut table = Table::with_codec(state.groups, state.codec.clone());
        let (groups, mut store) = (state.groups, StateStore::new(state, &mut table));
        // What had expired stays so, but a timer that was overdue must still find its state.
        let unfired = store.timers[TimeDomain::Event].earliest().unwrap_or(i64::MAX);
        store.expiry.settle(TimeDomain::Event, restored_time.min(unfired.saturating_sub(1)));
        let (wall, is_finishing) = (i64::MIN, false);
        Self { selector, table, store, logic, next, guard, wall_clock, wall, groups, is_finishing }
    }

    #[inline(always)]
    fn moment(&self, view: &T::View<'_>) -> Moment {
        match K::Written::IS_KEPT {
            true => self.store.expiry.at(self.selector.event_time(view).unwrap_or(self.wall)),
            false => Moment::default(),
        }
    }

    fn read_wall_clock(&mut self) {
        let now = (self.wall_clock)().as_millis().try_into().unwrap_or(i64::MAX);
        self.wall = self.wall.max(now);
        self.logic.set_time(TimeDomain::Wall, self.wall);
    }

    /// State expires only as far as the timers have fired, so that each finds what it was set for.
    fn fire(&mut self, domain: TimeDomain, time: i64, limit: usize) -> Result<Progress> {
        let keys = (&mut self.store, &mut self.table);
        let fired = self.logic.fire(keys, domain, limit, &mut self.next.out())?;
        if fired == Progress::Done {
            self.store.expiry.settle(domain, time);
        }
        Ok(fired)
    }

    /// The next time on this clock at which a timer fires, or expired keys are swept.
    fn next_due(&self, domain: TimeDomain) -> Option<i64> {
        let sweep = self.store.expiry.next_sweep(domain).filter(|_| self.table.entries() > 0);
        self.store.timers[domain].earliest().into_iter().chain(sweep).min()
    }

    /// For a key that is new, was not guessed, or has not changed in this epoch.
    #[inline(never)]
    fn record_slowly(&mut self, hash: KeyHash, view: T::View<'_>) -> Result<()> {
        let place = self.selector.with_key(&view, |key| self.table.find(hash, key));
        let (moment, timers, out) =
            (self.moment(&view), &mut self.store.timers, &mut self.next.out());
        self.table.update(hash, place, |_, value, changed| {
            self.logic.on_record(view, Current { hash, value, changed, timers, moment }, out);
        })
    }

    fn record_or_set_aside(&mut self, hash: KeyHash, bytes: &[u8]) -> Result<()> {
        let found = Error::catch("its decoding or its key", || {
            let view = T::decode(bytes)?;
            let place = self.selector.with_key(&view, |key| self.table.find(hash, key));
            Ok((place, self.moment(&view), view))
        });
        let Self { table, store, logic, next, guard, .. } = self;
        let guard = guard.as_mut().expect("the selector asked for it");
        let Ok((place, moment, view)) = found.map_err(|cause| guard.set_aside(None, bytes, &cause))
        else {
            return Ok(());
        };
        let mut outcome = Ok(None);
        table.update(hash, place, |key, value, changed| {
            let current = Current { hash, value, changed, timers: &mut store.timers, moment };
            let panic =
                guard.run(current, &next.interrupt, |it, out| logic.on_record(view, it, out));
            outcome = panic.map(|panic| panic.map(|panic| (key_text(key), panic)));
        })?;
        if let Some((key, panic)) = outcome? {
            guard.set_aside(Some(key), bytes, &panic);
        }
        guard.release(&mut next.out())
    }
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> Consume
    for Keyed<T, K, U, L>
{
    #[inline(always)]
    fn record(&mut self, hash: KeyHash, guess: BucketIndex, bytes: &[u8]) -> Result<()> {
        if K::SETS_ASIDE {
            return self.record_or_set_aside(hash, bytes);
        }
        let view = T::decode(bytes)?;
        let moment = self.moment(&view);
        let Some(value) = self.selector.with_key(&view, |key| self.table.changed_at(guess, key))
        else {
            return self.record_slowly(hash, view);
        };
        let (changed, timers) = (&Cell::new(true), &mut self.store.timers);
        let out = &mut self.next.out();
        self.logic.on_record(view, Current { hash, value, changed, timers, moment }, out);
        if value.is_empty() {
            self.table.delete(guess);
        }
        Ok(())
    }

    #[inline]
    fn prefetch(&self, hash: KeyHash) -> BucketIndex {
        self.table.guess(hash)
    }

    fn key_of(&self, bytes: &[u8]) -> Option<String> {
        let view = T::decode(bytes).ok().filter(|_| !self.next.has_panicked())?;
        Some(self.selector.with_key(&view, key_text))
    }

    fn may_miss(&self) -> bool {
        !self.table.is_complete()
    }

    fn fetch(&mut self, hash: KeyHash, is_next: bool) -> Result<Fetch> {
        self.store.fetch(&mut self.table, hash, is_next)
    }

    #[inline]
    fn is_interrupted(&self) -> bool {
        self.next.interrupt.is_raised()
    }
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> Chain for Keyed<T, K, U, L> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)?;
        self.guard.as_mut().map_or(Ok(()), |guard| guard.tails(visit))
    }
}

impl<T: Record, K: KeySelector<T>, U: Record, L: Logic<T, K::Key, U>> GateOperator
    for Keyed<T, K, U, L>
{
    fn state(&mut self) -> Option<(&mut StateStore, &mut dyn ErasedTable)> {
        Some((&mut self.store, &mut self.table))
    }

    fn advance(&mut self, time: i64, limit: usize) -> Result<Progress> {
        self.logic.set_time(TimeDomain::Event, time);
        self.fire(TimeDomain::Event, time, limit)
    }

    fn tick(&mut self, is_live: bool, limit: usize, cx: &mut Context<'_>) -> Result<Progress> {
        if !(L::Timers::CAN_BE_SET || K::Written::IS_KEPT) {
            return Ok(Progress::Done);
        }
        self.read_wall_clock();
        let earliest = self.store.timers[TimeDomain::Wall].earliest();
        let is_due = earliest.is_some_and(|time| time <= self.wall);
        if is_due && !is_live {
            // A restored record is older than the timer's firing, and may cancel it.
            Rare::WallTimerAwaitedBacklog.reached();
            return Ok(Progress::Done);
        }
        match self.fire(TimeDomain::Wall, self.wall, limit)? {
            Progress::Done if is_due => return Ok(Progress::More),
            Progress::Done => {}
            other => return Ok(other),
        }
        if let Some(due) = self.next_due(TimeDomain::Wall) {
            let wait = Duration::from_millis(due.saturating_sub(self.wall).try_into().unwrap_or(0));
            cx.wake_at(cx.now().saturating_add(wait));
        }
        Ok(Progress::Done)
    }

    fn answer(&mut self, query: StateQuery) -> Result<Option<StateQuery>> {
        if let Err(mismatch) = query.check_types::<<K::Key as ToOwned>::Owned, L::State>() {
            query.answer(Err(mismatch));
            return Ok(None);
        }
        if !self.store.is_ready() || self.fetch(query.hash, false)? != Fetch::Ready {
            return Ok(Some(query));
        }
        self.read_wall_clock();
        let key: &<K::Key as ToOwned>::Owned = query.key.downcast_ref().expect("it was checked");
        let expired_until = self.store.expiry.present(self.wall).expired_until;
        let value =
            self.table.get(query.hash, key.borrow()).filter(|it| !it.has_expired(expired_until));
        query.answer(Ok(value.and_then(|value| Some(value.state.as_ref()? as &dyn Any))));
        Ok(None)
    }

    fn awaited_time(&self) -> Option<i64> {
        self.next_due(TimeDomain::Event)
    }

    fn has_timers(&self) -> bool {
        self.store.timers[TimeDomain::Event].earliest().is_some()
    }

    fn check_timers(&mut self, limit: usize) -> Result<bool> {
        for done in 0..limit {
            let next = self.store.drop_stale_hint(&mut self.table)?;
            if matches!(next, NextTimer::NoneDue | NextTimer::Waiting) {
                return Ok(done > 0);
            }
        }
        Ok(true)
    }

    fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        match self.store.expiry.event_time() {
            Some(time) if !L::Timers::CAN_BE_SET => vec![(self.groups, time)],
            _ => self.logic.watermarks(&self.store.timers),
        }
    }

    fn finish(&mut self, limit: usize) -> Result<Progress> {
        // The wall clock stops here, so nothing expires while the last keys are emitted.
        if !std::mem::replace(&mut self.is_finishing, true) {
            self.read_wall_clock();
            if !L::Timers::CAN_BE_SET {
                self.store.expiry.settle(TimeDomain::Wall, self.wall);
            }
        }
        // So a state that fits is always reported as restored before the job ends.
        if self.store.is_warming() {
            return Ok(Progress::Waiting);
        }
        let out = &mut self.next.out();
        self.logic.finish((&mut self.store, &mut self.table), limit, out)
    }
}
