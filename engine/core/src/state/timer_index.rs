//! Orders a task's timers of one clock by time, wherever their keys are.
//!
//! A key's own entry says which of its timers are set. This holds only *hints*: a time and a hash.
//! Every timer that is set has a hint, in memory or in the unread part of a layer's list of timers.
//! A hint too many costs a lookup, and does no other harm.

use std::collections::btree_map::{BTreeMap, Entry};
use std::rc::Rc;
use std::task::Poll;

use super::layer::{LayerFile, LiveLayer, PageScan, Seek};
use crate::error::Result;
use crate::ids::{ByDomain, KeyHash, TimeDomain};
use crate::metrics::Rare;
use crate::record;
use crate::store::page::PageKind;

/// How many of the latest hints of one time are searched for one that is cancelled.
const SEARCHED_MAX: usize = 64;
/// The memory of one time in the tree with its smallest list, and of one more hint.
const TIME_BYTES: usize = 96;
const HINT_BYTES: usize = 6;

pub(crate) type TimerIndexes = ByDomain<TimerIndex>;

pub(crate) struct TimerIndex {
    domain: TimeDomain,
    recent: Hints,
    /// Hints that can go once this epoch is durable, since the layers will then list them all.
    shed: Option<(u32, Hints)>,
    /// Hints that have gone, and are being freed a few at a time.
    garbage: Hints,
    cursors: Vec<Cursor>,
    /// How many timers have been set since hints were last shed.
    added: usize,
    /// The time of the latest hint that was given out to fire.
    pub(super) latest: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum NextTimer {
    Due(i64, KeyHash),
    NoneDue,
    /// Some of a layer's list has been read. Ask again.
    Reading,
    /// A layer's list or the timer's key is being read, and the core will be woken.
    Waiting,
}

#[derive(Default)]
struct Hints {
    by_time: BTreeMap<i64, Vec<KeyHash>>,
    count: usize,
}

/// The unread part of one layer's list: the timers at `from` and later.
struct Cursor {
    file: Rc<LayerFile>,
    from: i64,
    seek: Option<Seek>,
    scan: Option<PageScan>,
}

impl Hints {
    fn add(&mut self, time: i64, hash: KeyHash) {
        self.by_time.entry(time).or_default().push(hash);
        self.count += 1;
    }

    fn first_time(&self) -> Option<i64> {
        self.by_time.first_key_value().map(|(time, _)| *time)
    }

    fn pop_until(&mut self, until: i64) -> Option<(i64, KeyHash)> {
        let mut first = self.by_time.first_entry().filter(|first| *first.key() <= until)?;
        let popped = (*first.key(), first.get_mut().pop()?);
        if first.get().is_empty() {
            first.remove();
        }
        self.count -= 1;
        Some(popped)
    }

    fn bytes(&self) -> usize {
        self.by_time.len() * TIME_BYTES + self.count * HINT_BYTES
    }
}

impl TimerIndex {
    pub(crate) fn new(domain: TimeDomain) -> Self {
        let (recent, shed, garbage, cursors, added, latest) = Default::default();
        Self { domain, recent, shed, garbage, cursors, added, latest }
    }

    pub(crate) fn add(&mut self, time: i64, hash: KeyHash) {
        self.recent.add(time, hash);
        self.added += 1;
    }

    /// Undoes [`Self::next`].
    pub(super) fn put_back(&mut self, time: i64, hash: KeyHash) {
        self.recent.add(time, hash);
    }

    /// Drops a cancelled timer's hint now. A job that moves its timeout with every record would
    /// otherwise keep one hint per record.
    pub(crate) fn withdraw(&mut self, time: i64, hash: KeyHash) {
        let Entry::Occupied(mut hashes) = self.recent.by_time.entry(time) else { return };
        let mut latest = hashes.get().iter().enumerate().rev().take(SEARCHED_MAX);
        if let Some((place, _)) = latest.find(|(_, other)| **other == hash) {
            hashes.get_mut().swap_remove(place);
            self.recent.count -= 1;
        }
        if hashes.get().is_empty() {
            hashes.remove();
        }
    }

    /// No timer that is set is earlier than this.
    pub(crate) fn earliest(&self) -> Option<i64> {
        let stored = self.cursors.iter().map(|cursor| cursor.from);
        stored.chain(self.in_memory().filter_map(Hints::first_time)).min()
    }

    /// The keys of the timers in memory that are due by `until`, about in their order.
    pub(crate) fn upcoming(&self, until: i64) -> impl Iterator<Item = KeyHash> {
        let lists = self.in_memory().flat_map(move |hints| hints.by_time.range(..=until));
        lists.flat_map(|(_, hashes)| hashes.iter().rev().copied())
    }

    /// The key of a timer that fires a few places from now.
    #[inline]
    pub(crate) fn soon(&self) -> Option<KeyHash> {
        self.recent.by_time.values().next()?.iter().nth_back(4).copied()
    }

    /// Takes the earliest hint, if it is no later than `until`.
    #[inline]
    pub(super) fn next(&mut self, until: i64, layers: &[LiveLayer]) -> Result<NextTimer> {
        let mut hints = &mut self.recent;
        if let Some((_, shed)) = &mut self.shed
            && shed
                .first_time()
                .is_some_and(|time| hints.first_time().is_none_or(|other| time < other))
        {
            hints = shed;
        }
        let cursors = self.cursors.iter().enumerate().filter(|(_, cursor)| cursor.from <= until);
        if let Some((index, cursor)) = cursors.min_by_key(|(_, cursor)| cursor.from)
            && hints.first_time().is_none_or(|time| cursor.from < time)
        {
            return self.read_page(index, layers);
        }
        let Some((time, hash)) = hints.pop_until(until) else { return Ok(NextTimer::NoneDue) };
        self.latest = Some(time);
        Ok(NextTimer::Due(time, hash))
    }

    /// Moves one page of a layer's hints into memory.
    fn read_page(&mut self, index: usize, layers: &[LiveLayer]) -> Result<NextTimer> {
        let Cursor { file, from, seek, scan } = &mut self.cursors[index];
        let list = file.layout.timers[self.domain];
        let Poll::Ready(start) =
            seek.get_or_insert_with(|| Seek::timers(file, self.domain, *from)).poll(file)?
        else {
            return Ok(NextTimer::Waiting);
        };
        Rare::FiredTimersSkipped.reached_if(start > list.start);
        let range = start..list.end;
        let scan = scan.get_or_insert_with(|| PageScan::new(file.clone(), range, false));
        match scan.poll_next()? {
            Poll::Pending => return Ok(NextTimer::Waiting),
            Poll::Ready(Some(PageKind::Timers)) => {
                Rare::TimersRead.reached();
                let parts = layers.iter().filter(|layer| Rc::ptr_eq(&layer.file, file));
                let live: Vec<_> = parts.map(|layer| layer.live).collect();
                let (mut timers, mut time) = (scan.contents(), 0_i64);
                while !timers.is_empty() {
                    let (step, hash): (i64, [u8; 4]) = record::take(&mut timers)?;
                    let hash = KeyHash(u32::from_le_bytes(hash));
                    time = time.wrapping_add(step);
                    if time >= *from && live.iter().any(|live| live.contains(hash.group())) {
                        self.recent.add(time, hash);
                    }
                }
                *from = time.max(*from);
            }
            Poll::Ready(_) => drop(self.cursors.swap_remove(index)),
        }
        Ok(NextTimer::Reading)
    }

    /// From now on the layer's list gives its timers from `time` on, perhaps again.
    pub(super) fn read_from(&mut self, file: &Rc<LayerFile>, time: i64) {
        let Some(from) = file.layout.timers[self.domain].first_from(time) else { return };
        match self.cursors.iter_mut().find(|cursor| Rc::ptr_eq(&cursor.file, file)) {
            Some(cursor) if cursor.from < from => {}
            Some(cursor) => (cursor.from, cursor.seek, cursor.scan) = (from, None, None),
            None => self.cursors.push(Cursor { file: file.clone(), from, seek: None, scan: None }),
        }
    }

    /// `output` takes over the unread timers of `inputs`. `layers` is the list afterwards.
    pub(super) fn compacted(
        &mut self,
        inputs: &[LiveLayer],
        output: Option<&Rc<LayerFile>>,
        layers: &[LiveLayer],
    ) {
        let is_among = |layers: &[LiveLayer], cursor: &Cursor| {
            layers.iter().any(|layer| Rc::ptr_eq(&layer.file, &cursor.file))
        };
        let unread = self.cursors.iter().filter(|cursor| is_among(inputs, cursor));
        if let (Some(from), Some(output)) = (unread.map(|cursor| cursor.from).min(), output) {
            self.read_from(output, from);
        }
        self.cursors.retain(|cursor| is_among(layers, cursor));
    }

    /// Every timer has a hint in memory, so no list need be read.
    pub(super) fn close_lists(&mut self) {
        self.cursors.clear();
    }

    pub(super) fn is_shedding(&self) -> bool {
        self.shed.is_some()
    }

    /// Sets the hints in memory aside, to be dropped once `epoch` is durable. Those of the time that
    /// is firing stay, since the layers would give the ones that have fired again with them.
    pub(super) fn shed(&mut self, epoch: u32) {
        debug_assert!(self.shed.is_none(), "hints would be lost");
        let mut shed = std::mem::take(&mut self.recent);
        if let Some(time) = self.latest {
            let later = time.checked_add(1).map(|later| shed.by_time.split_off(&later));
            self.recent.by_time = std::mem::replace(&mut shed.by_time, later.unwrap_or_default());
            self.recent.count = self.recent.by_time.values().map(Vec::len).sum();
            shed.count -= self.recent.count;
        }
        (self.shed, self.added) = (Some((epoch, shed)), 0);
    }

    /// Frees some of the hints that were shed, if `layers` have them. Says whether it did.
    pub(super) fn free(&mut self, durable: u32, layers: &[LiveLayer]) -> bool {
        if let Some((_, shed)) = self.shed.take_if(|(epoch, _)| *epoch <= durable) {
            if let Some(time) = shed.first_time() {
                Rare::TimersShed.reached();
                layers.iter().for_each(|layer| self.read_from(&layer.file, time));
            }
            self.garbage = shed;
        }
        std::iter::from_fn(|| self.garbage.by_time.pop_first()).take(1024).count() > 0
    }

    /// About what shedding would free. Hints that were read from a list do not count, or they could
    /// be shed and read again for ever.
    pub(super) fn sheddable_bytes(&self) -> usize {
        self.recent.bytes().min(self.added.saturating_mul(TIME_BYTES))
    }

    /// The hints in memory.
    pub(super) fn count(&self) -> usize {
        self.in_memory().map(|hints| hints.count).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.in_memory().map(Hints::bytes).sum()
    }

    fn in_memory(&self) -> impl Iterator<Item = &Hints> {
        self.shed.iter().map(|(_, hints)| hints).chain([&self.recent])
    }
}
