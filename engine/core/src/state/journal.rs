//! Which buckets have changed since they were last stored.
//!
//! Time is cut into epochs, and each bucket is stamped with the epoch of its latest change. So a
//! change costs one comparison unless it is the bucket's first in this epoch. An epoch that has ended
//! is *frozen* until a flush has made it durable. A bucket that is about to change before its frozen
//! epoch is written is first *captured*: encoded as it stands.

use std::collections::VecDeque;
use std::ops::{Range, RangeInclusive};

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{GroupRange, KeyHash};
use crate::metrics::Rare;

const CREATED: u32 = 1;
const USED: u32 = 2;
const EPOCH_SHIFT: u32 = 2;

/// A bucket's epoch, which is 0 if it has not changed since it was loaded, and two flags.
#[derive(Clone, Copy, Default)]
pub struct Stamp(u32);

impl Stamp {
    #[inline]
    fn epoch(self) -> u32 {
        self.0 >> EPOCH_SHIFT
    }

    /// Gives the bucket a second chance when the eviction clock next passes it.
    #[inline]
    pub fn used(self) -> Self {
        Self(self.0 | USED)
    }

    /// Takes that chance away, and says whether it had one.
    pub fn take_used(&mut self) -> bool {
        let was_used = self.0 & USED != 0;
        self.0 &= !USED;
        was_used
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushKind {
    /// The buckets that changed.
    Changes,
    /// The same after a flush has failed. The patches in that one are lost, so this has none.
    Retry,
    /// Every bucket, in place of all layers. The table must hold them all until it ends.
    Everything,
}

pub struct Journal {
    groups: GroupRange,
    epoch: u32,
    /// Changes up to this epoch are in layers.
    durable: u32,
    changes: Vec<Changes>,
    changed: usize,
    /// How many of the changed buckets were made and have gone again.
    vanished: usize,
    /// Oldest first. Only the first is being written.
    frozen: VecDeque<Frozen>,
    /// Whether the next flush must look at every bucket, since some changes are in no list.
    needs_retry: bool,
    captured_bytes: usize,
}

/// One group's changes in one epoch.
#[derive(Default)]
struct Changes {
    /// Where to look for them, unless there are so `many` that a scan is cheaper.
    hashes: Vec<KeyHash>,
    many: bool,
    captured: Encoded,
}

struct Frozen {
    kind: FlushKind,
    epochs: RangeInclusive<u32>,
    /// For the groups that are not yet written, which are the last ones.
    changes: VecDeque<Changes>,
}

/// Bodies of records in no order. Those of one hash are to be joined.
#[derive(Default)]
pub struct Encoded {
    pub bytes: Vec<u8>,
    pub index: Vec<(KeyHash, Range<usize>)>,
}

impl Encoded {
    #[inline]
    pub fn add(
        &mut self,
        hash: KeyHash,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let start = self.bytes.len();
        encode(&mut self.bytes)?;
        self.index.push((hash, start..self.bytes.len()));
        Ok(())
    }
}

/// What the first frozen epoch needs of one group, besides what was captured.
pub struct Due {
    pub kind: FlushKind,
    /// With `None`, any bucket may be due.
    pub hashes: Option<Vec<KeyHash>>,
    epochs: RangeInclusive<u32>,
}

impl Due {
    #[inline]
    pub fn includes(&self, stamp: Stamp) -> bool {
        self.epochs.contains(&stamp.epoch())
    }
}

impl Journal {
    pub fn new(groups: GroupRange) -> Self {
        Self {
            groups,
            epoch: 1,
            durable: 0,
            changes: no_changes(groups),
            changed: 0,
            vanished: 0,
            frozen: VecDeque::new(),
            needs_retry: false,
            captured_bytes: 0,
        }
    }

    #[inline]
    pub fn is_current(&self, stamp: Stamp) -> bool {
        stamp.epoch() == self.epoch
    }

    /// Whether the layers hold the bucket as it is.
    #[inline]
    pub fn is_clean(&self, stamp: Stamp) -> bool {
        stamp.epoch() <= self.durable
    }

    /// Whether no layer and no flush has seen the bucket, so that it can go without a trace.
    #[inline]
    pub fn is_unsaved(&self, stamp: Stamp) -> bool {
        stamp.0 | USED == self.epoch << EPOCH_SHIFT | CREATED | USED
    }

    /// Notes a bucket's first change in this epoch, in a table of `entries`. Gives its new stamp.
    #[inline]
    pub fn note_change(&mut self, hash: KeyHash, created: bool, entries: usize) -> Stamp {
        let changes = &mut self.changes[hash.group() - self.groups.start];
        self.changed += 1;
        changes.many |= changes.hashes.len() * self.groups.count() > entries / 4;
        if !changes.many {
            changes.hashes.push(hash);
        }
        Stamp(self.epoch << EPOCH_SHIFT | USED | if created { CREATED } else { 0 })
    }

    /// Whether a flush has yet to write the bucket as it is now.
    #[inline]
    pub fn must_capture(&self, hash: KeyHash, stamp: Stamp) -> bool {
        !self.frozen.is_empty() && self.awaiting(hash, stamp).is_some()
    }

    /// Has `encode` add a bucket that [must be captured](Self::must_capture).
    pub fn capture(
        &mut self,
        hash: KeyHash,
        stamp: Stamp,
        encode: impl FnOnce(FlushKind, &mut Encoded) -> Result<()>,
    ) -> Result<()> {
        let (frozen, group) = self.awaiting(hash, stamp).expect("a flush awaits the bucket");
        Rare::ValuePreserved.reached();
        let Frozen { kind, changes, .. } = &mut self.frozen[frozen];
        let captured = &mut changes[group].captured;
        let before = captured.bytes.len();
        encode(*kind, captured)?;
        self.captured_bytes += captured.bytes.len() - before;
        Ok(())
    }

    fn awaiting(&self, hash: KeyHash, stamp: Stamp) -> Option<(usize, usize)> {
        let index = self.frozen.iter().position(|frozen| frozen.epochs.contains(&stamp.epoch()))?;
        let unwritten = self.frozen[index].changes.len();
        Some((index, (hash.group() + unwritten).checked_sub(self.groups.end)?))
    }

    /// Notes that an [unsaved](Self::is_unsaved) bucket has gone.
    pub fn note_vanished(&mut self) {
        self.vanished += 1;
    }

    /// How many buckets a flush of this epoch would write.
    pub fn changed(&self) -> usize {
        self.changed.saturating_sub(self.vanished)
    }

    pub fn has_unfrozen_changes(&self) -> bool {
        self.changed > 0 || self.needs_retry
    }

    pub fn captured_bytes(&self) -> usize {
        self.captured_bytes
    }

    /// The latest epoch that has ended.
    pub fn ended(&self) -> u32 {
        self.epoch - 1
    }

    pub fn durable(&self) -> u32 {
        self.durable
    }

    /// The kind of the flush that is due or under way.
    pub fn flushing(&self) -> Option<FlushKind> {
        self.frozen.front().map(|frozen| frozen.kind)
    }

    /// Ends the epoch. With `everything`, its flush writes every bucket.
    pub fn freeze(&mut self, everything: bool) -> Result<()> {
        debug_assert!(!everything || self.frozen.is_empty(), "a bucket would be in two flushes");
        if self.epoch == u32::MAX >> EPOCH_SHIFT {
            let message =
                "the state has been saved a billion times since the start, which is the limit";
            return Err(Error::new(ErrorKind::Other, message).with_hint("start the job again"));
        }
        Rare::FlushQueued.reached_if(!self.frozen.is_empty());
        let (kind, first) = match std::mem::take(&mut self.needs_retry) {
            _ if everything => (FlushKind::Everything, 0),
            true => (FlushKind::Retry, self.durable + 1),
            false => (FlushKind::Changes, self.epoch),
        };
        let changes = std::mem::replace(&mut self.changes, no_changes(self.groups)).into();
        self.frozen.push_back(Frozen { kind, epochs: first..=self.epoch, changes });
        (self.epoch, self.changed, self.vanished) = (self.epoch + 1, 0, 0);
        Ok(())
    }

    /// Takes the next group of the flush, with what was captured of it. From then on the group's
    /// buckets may change freely.
    pub fn take_due(&mut self) -> Option<(usize, Due, Encoded)> {
        let Frozen { kind, epochs, changes } = self.frozen.front_mut()?;
        let group = self.groups.end - changes.len();
        let Changes { mut hashes, many, captured } = changes.pop_front()?;
        self.captured_bytes -= captured.bytes.len();
        let is_listed = *kind == FlushKind::Changes && !many;
        if is_listed {
            hashes.sort_unstable();
            hashes.dedup();
        }
        let hashes = is_listed.then_some(hashes);
        Some((group, Due { kind: *kind, hashes, epochs: epochs.clone() }, captured))
    }

    /// The flush is durable.
    pub fn flushed(&mut self) {
        let frozen = self.frozen.pop_front().expect("a flush was under way");
        debug_assert!(frozen.changes.is_empty(), "a flush ended before its last group");
        self.durable = *frozen.epochs.end();
    }

    /// The flush has failed. No bucket of a frozen epoch was evicted, so the table still has the
    /// latest value of each, and the next flush writes that.
    pub fn flush_failed(&mut self) {
        self.frozen.clear();
        (self.needs_retry, self.captured_bytes) = (true, 0);
    }
}

fn no_changes(groups: GroupRange) -> Vec<Changes> {
    (0..groups.count()).map(|_| Changes::default()).collect()
}
