//! The keyed operator with timers.
//!
//! A key's timers are stored with its state, so they are checkpointed and rescaled with it. The
//! agenda that orders them by time is only an index, and is rebuilt after a restore.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::head::Process;
use super::keyed::{KeySelector, State};
use super::out::{Brake, Chain, Out, Push, Visit};
use crate::channel::Consume;
use crate::error::Result;
use crate::ids::{GroupRange, KeyHash};
use crate::metrics::{Rare, TaskCounters};
use crate::record::Record;
use crate::state::{BeforeChange, Stored, Table, Value};

#[derive(Serialize, Deserialize)]
struct WithTimers<S> {
    state: Option<S>,
    /// In ascending order.
    timers: VecDeque<i64>,
}

impl<S> Default for WithTimers<S> {
    fn default() -> Self {
        Self { state: None, timers: VecDeque::new() }
    }
}

impl<S: Serialize + DeserializeOwned + 'static> Value for WithTimers<S> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.state.is_none() && self.timers.is_empty()
    }
}

/// Event time in one task.
pub struct Agenda {
    /// A cancelled timer stays here until its time, and is then found to be gone.
    due: BTreeMap<i64, Vec<KeyHash>>,
    time: i64,
    first_group: usize,
    /// How far each key group's time had come before the restore.
    floors: Vec<i64>,
    ended: bool,
    counters: Arc<TaskCounters>,
}

impl Agenda {
    pub fn new(
        groups: GroupRange,
        restored: &[(GroupRange, i64)],
        counters: Arc<TaskCounters>,
    ) -> Self {
        let mut floors = vec![i64::MIN; groups.count()];
        for (range, time) in restored {
            floors[range.start - groups.start..range.end - groups.start].fill(*time);
        }
        let time = floors.iter().copied().min().unwrap_or(i64::MIN);
        Self {
            due: BTreeMap::new(),
            time,
            first_group: groups.start,
            floors,
            ended: false,
            counters,
        }
    }

    fn add(&mut self, time: i64, hash: KeyHash) {
        self.due.entry(time).or_default().push(hash);
    }

    fn pop_due(&mut self) -> Option<(i64, KeyHash)> {
        let mut first =
            self.due.first_entry().filter(|first| self.ended || *first.key() <= self.time)?;
        let (time, hash) = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        // The end of input is never saved, but how far it has moved time must be.
        self.time = self.time.max(time);
        Some((time, hash))
    }

    fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        let times: Vec<_> = self.floors.iter().map(|floor| self.time.max(*floor)).collect();
        let mut start = self.first_group;
        let range = |same: &[i64]| {
            start += same.len();
            (GroupRange { start: start - same.len(), end: start }, same[0])
        };
        times.chunk_by(i64::eq).map(range).collect()
    }
}

/// The current key's timers. Times are event time, in milliseconds since the epoch.
pub struct Timers<'a> {
    times: &'a mut VecDeque<i64>,
    hash: KeyHash,
    agenda: &'a mut Agenda,
}

impl Timers<'_> {
    /// Sets a timer, which fires once the watermark reaches `time`. A key has one for each time.
    pub fn set(&mut self, time: i64) {
        if let Err(place) = self.times.binary_search(&time) {
            self.times.insert(place, time);
            self.agenda.add(time, self.hash);
        }
    }

    /// Removes the timer for `time`, if there is one.
    pub fn cancel(&mut self, time: i64) {
        if let Ok(place) = self.times.binary_search(&time) {
            self.times.remove(place);
        }
    }

    /// How far event time has come for this key. A restart never turns it back. After the end of
    /// input it is `i64::MAX` and every timer fires, so a timer that sets another should look here.
    #[inline]
    pub fn watermark(&self) -> i64 {
        let Agenda { time, first_group, floors, ended, .. } = &*self.agenda;
        if *ended { i64::MAX } else { floors[self.hash.group() - first_group].max(*time) }
    }

    pub(crate) fn count_late(&self) {
        self.agenda.counters.late_records.add(1);
    }
}

pub struct Timed<T: Record, K: KeySelector<T>, S, U, F, G> {
    selector: K,
    table: Table<K::Key, WithTimers<S>>,
    agenda: Agenda,
    on_record: F,
    on_timer: G,
    next: Box<dyn Push<U>>,
    brake: Rc<Brake>,
    input: PhantomData<T>,
}

impl<T: Record, K: KeySelector<T>, S: Serialize + DeserializeOwned + 'static, U, F, G>
    Timed<T, K, S, U, F, G>
{
    pub fn new(
        (selector, on_record, on_timer): (K, F, G),
        groups: GroupRange,
        agenda: Agenda,
        next: Box<dyn Push<U>>,
        brake: Rc<Brake>,
    ) -> Self {
        Self {
            selector,
            table: Table::new(groups),
            agenda,
            on_record,
            on_timer,
            next,
            brake,
            input: PhantomData,
        }
    }
}

/// Two handles cannot share the duty to report a change, so any call counts as one.
#[inline]
fn handles<'a, S>(
    value: &'a mut WithTimers<S>,
    before_change: BeforeChange<'_, WithTimers<S>>,
    hash: KeyHash,
    agenda: &'a mut Agenda,
) -> (State<'a, S>, Timers<'a>) {
    if let Some(before_change) = before_change {
        before_change(value);
    }
    (State::new(&mut value.state, None), Timers { times: &mut value.timers, hash, agenda })
}

impl<T: Record, K: KeySelector<T>, S, U: Record, F, G> Consume for Timed<T, K, S, U, F, G>
where
    S: Serialize + DeserializeOwned + 'static,
    F: FnMut(&mut State<'_, S>, &mut Timers<'_>, T::View<'_>, &mut Out<'_, U>),
{
    #[inline(always)]
    fn record(&mut self, hash: KeyHash, bytes: &[u8]) -> Result<()> {
        let view = T::decode(bytes)?;
        let place = self.selector.with_key(&view, |key| self.table.find(hash, key));
        let mut out = Out::new(&mut *self.next, &self.brake);
        self.table.update(hash, place, |_, value, before_change| {
            let (mut state, mut timers) = handles(value, before_change, hash, &mut self.agenda);
            (self.on_record)(&mut state, &mut timers, view, &mut out);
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

impl<T: Record, K: KeySelector<T>, S, U: Record, F, G> Chain for Timed<T, K, S, U, F, G> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

impl<T: Record, K: KeySelector<T>, S, U: Record, F, G> Process for Timed<T, K, S, U, F, G>
where
    S: Serialize + DeserializeOwned + 'static,
    F: FnMut(&mut State<'_, S>, &mut Timers<'_>, T::View<'_>, &mut Out<'_, U>),
    G: FnMut(&K::Key, &mut State<'_, S>, &mut Timers<'_>, i64, &mut Out<'_, U>),
{
    fn table(&mut self) -> Option<&mut dyn Stored> {
        Some(&mut self.table)
    }

    fn restored(&mut self) {
        for (hash, value) in self.table.values() {
            value.timers.iter().for_each(|&time| self.agenda.add(time, hash));
        }
    }

    fn advance(&mut self, time: i64, limit: usize) -> Result<bool> {
        self.agenda.time = self.agenda.time.max(time);
        let mut out = Out::new(&mut *self.next, &self.brake);
        for _ in (0..limit).take_while(|_| !self.brake.is_pulled()) {
            let Some((time, hash)) = self.agenda.pop_due() else { return Ok(true) };
            let is_set = |value: &WithTimers<S>| value.timers.binary_search(&time).is_ok();
            let Some(place) = self.table.find_by_hash(hash, is_set) else { continue };
            self.table.update(hash, place, |key, value, before_change| {
                let (mut state, mut timers) = handles(value, before_change, hash, &mut self.agenda);
                timers.cancel(time);
                (self.on_timer)(key, &mut state, &mut timers, time, &mut out);
            })?;
        }
        Ok(false)
    }

    fn watermarks(&self) -> Vec<(GroupRange, i64)> {
        let overdue = self.agenda.due.keys().next().is_some_and(|&time| time <= self.agenda.time);
        Rare::CheckpointAmongTimers.reached_if(overdue);
        self.agenda.watermarks()
    }

    fn has_timers(&self) -> bool {
        !self.agenda.due.is_empty()
    }

    fn finish(&mut self, limit: usize) -> Result<bool> {
        self.agenda.ended = true;
        self.advance(i64::MIN, limit)
    }
}
