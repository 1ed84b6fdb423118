//! What has changed in a table since the last checkpoint known to be complete.
//!
//! Time is cut into epochs at each snapshot, and an entry is stamped with the epoch of its latest
//! change. So a change costs one comparison unless it is the entry's first in this epoch.

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{GroupRange, KeyHash};
use crate::metrics::Rare;

/// An epoch, above a bit that says whether the entry was created in it. Restored entries have 0.
#[derive(Clone, Copy, Default)]
pub struct Stamp(u32);

impl Stamp {
    #[inline]
    fn epoch(self) -> u32 {
        self.0 >> 1
    }
}

pub struct Journal {
    groups: GroupRange,
    epoch: u32,
    /// Changes up to this epoch are in a completed checkpoint.
    confirmed: u32,
    current: Vec<Changes>,
    /// From the epochs between `confirmed` and `epoch`.
    unconfirmed: Vec<Changes>,
    snapshot: Option<Snapshot>,
}

/// One group's changes.
#[derive(Default)]
pub struct Changes {
    /// Where to look for changed entries, unless there are so `many` that a scan is cheaper.
    pub hashes: Vec<KeyHash>,
    pub many: bool,
    count: usize,
    /// Encoded keys, one after another.
    pub deleted: Vec<u8>,
}

/// A snapshot that is being saved, a group at a time.
struct Snapshot {
    /// The groups that are saved whole.
    window: GroupRange,
    next_group: usize,
    /// For each group, encoded entries as they were at the barrier, since changed.
    preserved: Vec<Vec<u8>>,
}

/// What to save of one group: its entries of `epochs`, and those `preserved`.
pub struct Due<'a> {
    /// `None` if the group is saved whole.
    pub changes: Option<&'a mut Changes>,
    pub preserved: Vec<u8>,
    epochs: std::ops::Range<u32>,
}

impl Due<'_> {
    pub fn includes(&self, stamp: Stamp) -> bool {
        self.epochs.contains(&stamp.epoch())
    }
}

impl Journal {
    pub fn new(groups: GroupRange) -> Self {
        let empty = || (0..groups.count()).map(|_| Changes::default()).collect();
        Self {
            groups,
            epoch: 1,
            confirmed: 0,
            current: empty(),
            unconfirmed: empty(),
            snapshot: None,
        }
    }

    #[inline]
    pub fn is_current(&self, stamp: Stamp) -> bool {
        stamp.epoch() == self.epoch
    }

    /// Where an entry's old value must go before it changes, if the snapshot still needs it.
    pub fn preserving(&mut self, group: usize, stamp: Stamp) -> Option<&mut Vec<u8>> {
        let snapshot = self.snapshot.as_mut().filter(|snapshot| group >= snapshot.next_group)?;
        let needed = snapshot.window.contains(group) || stamp.epoch() > self.confirmed;
        Rare::ValuePreserved.reached_if(needed);
        needed.then(|| &mut snapshot.preserved[group - self.groups.start])
    }

    /// Notes an entry's first change in this epoch, in a table of `entries`. Gives its new stamp.
    #[inline]
    pub fn note_change(&mut self, hash: KeyHash, created: bool, entries: usize) -> Stamp {
        let changes = &mut self.current[hash.group() - self.groups.start];
        changes.count += 1;
        changes.many |= changes.hashes.len() * self.groups.count() > entries / 4;
        if !changes.many {
            changes.hashes.push(hash);
        }
        Stamp(self.epoch << 1 | u32::from(created))
    }

    /// Where a deleted entry's key must go, unless no snapshot can have seen the entry.
    pub fn deleting(&mut self, group: usize, stamp: Stamp) -> Option<&mut Vec<u8>> {
        let unseen = stamp.0 == self.epoch << 1 | 1;
        (!unseen).then(|| &mut self.current[group - self.groups.start].deleted)
    }

    /// Ends the epoch, and gives the number of changes that the next snapshot must cover.
    pub fn end_epoch(&mut self) -> Result<usize> {
        if self.epoch == u32::MAX >> 1 {
            let message = "this run has taken two billion checkpoints, which is the limit";
            return Err(Error::new(ErrorKind::Other, message).with_hint("start the job again"));
        }
        self.epoch += 1;
        for (current, unconfirmed) in self.current.iter_mut().zip(&mut self.unconfirmed) {
            if unconfirmed.count == 0 {
                std::mem::swap(current, unconfirmed);
            } else {
                Rare::UnconfirmedSnapshotUndone.reached();
                unconfirmed.absorb(std::mem::take(current));
            }
        }
        Ok(self.unconfirmed.iter().map(|changes| changes.count).sum())
    }

    /// Starts to preserve values for a snapshot of the epochs that have ended.
    pub fn begin_snapshot(&mut self, window: GroupRange) {
        debug_assert!(self.snapshot.is_none(), "one snapshot is saved at a time");
        let preserved = vec![Vec::new(); self.groups.count()];
        self.snapshot = Some(Snapshot { window, next_group: self.groups.start, preserved });
    }

    /// Groups are taken in ascending order. From then on the group's entries may change freely.
    pub fn take_due(&mut self, group: usize) -> Due<'_> {
        let snapshot = self.snapshot.as_mut().expect("a snapshot has begun");
        debug_assert_eq!(group, snapshot.next_group, "groups are saved in order");
        snapshot.next_group = group + 1;
        let (index, whole) = (group - self.groups.start, snapshot.window.contains(group));
        Due {
            changes: (!whole).then(|| &mut self.unconfirmed[index]),
            preserved: std::mem::take(&mut snapshot.preserved[index]),
            epochs: if whole { 0 } else { self.confirmed + 1 }..self.epoch,
        }
    }

    pub fn end_snapshot(&mut self) {
        self.snapshot = None;
    }

    /// The latest snapshot is part of a completed checkpoint.
    pub fn confirm(&mut self) {
        debug_assert!(self.snapshot.is_none(), "a snapshot was confirmed before it was saved");
        self.confirmed = self.epoch - 1;
        for changes in &mut self.unconfirmed {
            // The list's room is bounded by the group's size, and a later epoch will want it again.
            changes.hashes.clear();
            *changes =
                Changes { hashes: std::mem::take(&mut changes.hashes), ..Changes::default() };
        }
    }
}

impl Changes {
    fn absorb(&mut self, later: Self) {
        self.hashes.extend(later.hashes);
        self.many |= later.many;
        self.count += later.count;
        self.deleted.extend(later.deleted);
    }
}
