//! Markers: the buckets that are known to be empty.
//!
//! A marker that has changed is a deletion that no layer has yet. A clean one only saves a lookup.

use hashbrown::HashTable;

use super::journal::Stamp;
use super::shards::spread;
use crate::ids::{GroupRange, KeyHash};

type Marker = (KeyHash, Stamp);

/// What one takes in a table that is half full.
pub(super) const MARKER_BYTES: usize = 2 * (size_of::<Marker>() + 1);

pub(super) struct Markers {
    by_group: Vec<HashTable<Marker>>,
    first_group: usize,
    count: usize,
}

impl Markers {
    pub(super) fn new(groups: GroupRange) -> Self {
        Self {
            by_group: vec![HashTable::new(); groups.count()],
            first_group: groups.start,
            count: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.count
    }

    /// Whether the task's `index`th group has no room for markers.
    #[inline]
    pub(super) fn is_unallocated(&self, index: usize) -> bool {
        self.by_group.get(index).is_none_or(|table| table.allocation_size() == 0)
    }

    #[inline]
    pub(super) fn get(&self, hash: KeyHash) -> Option<Stamp> {
        let table = &self.by_group[hash.group() - self.first_group];
        table.find(spread(hash), |marker| marker.0 == hash).map(|marker| marker.1)
    }

    /// The bucket must have no marker yet.
    pub(super) fn insert(&mut self, hash: KeyHash, stamp: Stamp) {
        debug_assert!(self.get(hash).is_none(), "a bucket has two markers");
        let table = &mut self.by_group[hash.group() - self.first_group];
        table.insert_unique(spread(hash), (hash, stamp), |marker| spread(marker.0));
        self.count += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: KeyHash) -> Option<Stamp> {
        if self.count == 0 {
            return None;
        }
        let table = &mut self.by_group[hash.group() - self.first_group];
        let ((_, stamp), _) =
            table.find_entry(spread(hash), |marker| marker.0 == hash).ok()?.remove();
        self.count -= 1;
        Some(stamp)
    }

    pub(super) fn of_group(&self, group: usize) -> impl Iterator<Item = Marker> {
        self.by_group[group - self.first_group].iter().copied()
    }

    /// Keeps some of the markers of the task's `index`th group, and gives the number that it had.
    pub(super) fn retain(
        &mut self,
        index: usize,
        mut keep: impl FnMut(KeyHash, &mut Stamp) -> bool,
    ) -> usize {
        let Some(table) = self.by_group.get_mut(index) else { return 0 };
        let before = table.len();
        table.retain(|(hash, stamp)| keep(*hash, stamp));
        table.shrink_to_fit(|marker| spread(marker.0));
        self.count -= before - table.len();
        before
    }
}
