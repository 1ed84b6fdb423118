//! A hash table made of many small ones, so that no growth is a long pause.
//!
//! Each key group starts with one shard. As they fill, the shards are split in two by the next low
//! bit of the hash, one at a time and in order, which is linear hashing. Shard `i` belongs to the
//! task's group `i` modulo the number of groups.

use hashbrown::HashTable;

use super::journal::Stamp;
use crate::ids::{BucketIndex, GroupRange, KeyHash};
use crate::memory::{Arena, prefetch};

/// Shards are split while those not yet split grow from the one size to the other. Tests have
/// few keys, and must reach it too.
const SPLIT_ENTRIES: std::ops::Range<usize> = if cfg!(test) { 1..2 } else { 1400..1680 };

pub(super) struct Entry<K, V> {
    pub hash: KeyHash,
    pub stamp: Stamp,
    pub key: K,
    pub value: V,
}

type Shard<K, V> = HashTable<Entry<K, V>, Arena>;

pub(super) struct Shards<K, V> {
    shards: Vec<Shard<K, V>>,
    first_group: usize,
    groups: usize,
    /// The bits of a hash that choose among a group's shards once this round of splits is over.
    mask: usize,
    /// How many shards there were when the round began.
    round: usize,
    entries: usize,
}

/// A shard's keys agree in the top and the bottom bits of their hashes, and the table uses both.
#[inline(always)]
pub(super) fn spread(hash: KeyHash) -> u64 {
    u64::from(hash.0).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32)
}

fn rehash<K, V>(entry: &Entry<K, V>) -> u64 {
    spread(entry.hash)
}

impl<K, V> Shards<K, V> {
    pub(super) fn new(groups: GroupRange) -> Self {
        let (arena, first_group, groups) = (Arena::default(), groups.start, groups.count());
        let shards = (0..groups).map(|_| HashTable::new_in(arena.clone())).collect();
        Self { shards, first_group, groups, mask: 1, round: groups, entries: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.entries
    }

    pub(super) fn count(&self) -> usize {
        self.shards.len()
    }

    #[inline]
    pub(super) fn is_unallocated(&self, index: usize) -> bool {
        self.shards[index].allocation_size() == 0
    }

    pub(super) fn allocated_bytes(&self) -> usize {
        self.shards[0].allocator().allocated_bytes()
    }

    /// Starts to load the entry that a key of this hash most likely has, and says where it is.
    #[inline(always)]
    pub(super) fn guess(&self, hash: KeyHash) -> BucketIndex {
        let first = |entry: &Entry<K, V>| {
            prefetch(entry);
            if !(64usize).is_multiple_of(size_of_val(entry)) {
                prefetch(std::ptr::from_ref(entry).wrapping_add(1).cast::<u8>().wrapping_sub(1));
            }
            true
        };
        self.search(hash, first).unwrap_or_default()
    }

    /// The first entry with this hash that is `wanted`.
    #[inline]
    pub(super) fn find(
        &self,
        hash: KeyHash,
        wanted: impl Fn(&Entry<K, V>) -> bool,
    ) -> Option<BucketIndex> {
        self.search(hash, |entry| entry.hash == hash && wanted(entry))
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, at: BucketIndex) -> Option<&mut Entry<K, V>> {
        self.shards.get_mut(at.shard as usize)?.get_bucket_mut(at.bucket as usize)
    }

    /// The first bucket from `from` on that holds an entry. After the last it starts again.
    pub(super) fn next_held(&self, from: BucketIndex) -> Option<BucketIndex> {
        if self.entries == 0 {
            return None;
        }
        let mut first_bucket = from.bucket as usize;
        (from.shard as usize..self.shards.len()).chain(0..self.shards.len()).find_map(|index| {
            let shard = &self.shards[index];
            let end = if shard.is_empty() { 0 } else { shard.num_buckets() };
            let mut buckets = std::mem::take(&mut first_bucket)..end;
            let bucket = buckets.find(|&bucket| shard.get_bucket(bucket).is_some())?;
            Some(BucketIndex { shard: index as u32, bucket: bucket as u32 })
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Entry<K, V>> {
        self.shards.iter().flatten()
    }

    pub(super) fn with_hash(&self, hash: KeyHash) -> impl Iterator<Item = &Entry<K, V>> {
        let shard = &self.shards[self.index(hash)];
        shard.iter_hash(spread(hash)).filter(move |entry| entry.hash == hash)
    }

    #[inline]
    pub(super) fn with_hash_mut(
        &mut self,
        hash: KeyHash,
    ) -> impl Iterator<Item = &mut Entry<K, V>> {
        let index = self.index(hash);
        self.shards[index].iter_hash_mut(spread(hash)).filter(move |entry| entry.hash == hash)
    }

    /// The indices of a group's shards.
    pub(super) fn of_group(&self, group: usize) -> impl Iterator<Item = usize> + use<K, V> {
        (group - self.first_group..self.shards.len()).step_by(self.groups)
    }

    pub(super) fn entries_mut(&mut self, index: usize) -> impl Iterator<Item = &mut Entry<K, V>> {
        self.shards[index].iter_mut()
    }

    /// Gives how many entries a shard has, and the places of those whose values are `wanted`.
    pub(super) fn select(
        &self,
        index: usize,
        wanted: impl Fn(&V) -> bool,
    ) -> (usize, Vec<(KeyHash, BucketIndex)>) {
        let shard = &self.shards[index];
        let place = |bucket| {
            let entry = shard.get_bucket(bucket).filter(|entry| wanted(&entry.value))?;
            Some((entry.hash, BucketIndex { shard: index as u32, bucket: bucket as u32 }))
        };
        (shard.len(), shard.iter_buckets().filter_map(place).collect())
    }

    /// Removes each of a shard's entries that `may_go`, with all others of its hash. Gives the
    /// number of entries that the shard had.
    pub(super) fn evict(
        &mut self,
        index: usize,
        mut may_go: impl FnMut(KeyHash, &mut Stamp) -> bool,
    ) -> usize {
        let shard = &mut self.shards[index];
        let before = shard.len();
        let gone = shard.extract_if(|entry| may_go(entry.hash, &mut entry.stamp));
        for hash in Vec::from_iter(gone.map(|entry| entry.hash)) {
            while let Ok(sibling) = shard.find_entry(spread(hash), |entry| entry.hash == hash) {
                sibling.remove();
            }
        }
        shard.shrink_to_fit(rehash);
        self.entries -= before - shard.len();
        before
    }

    /// Gives back a shard's room beyond twice its entries, and gives their number.
    pub(super) fn shrink(&mut self, index: usize) -> usize {
        let shard = &mut self.shards[index];
        shard.shrink_to(2 * shard.len(), rehash);
        shard.len()
    }

    /// The key must not be there yet.
    #[inline]
    pub(super) fn insert(&mut self, entry: Entry<K, V>) {
        debug_assert!(
            entry.hash.group().wrapping_sub(self.first_group) < self.groups,
            "the key is another task's"
        );
        self.entries += 1;
        self.split_for(self.entries);
        let index = self.index(entry.hash);
        self.shards[index].insert_unique(spread(entry.hash), entry, rehash);
    }

    pub(super) fn remove(&mut self, at: BucketIndex) -> Entry<K, V> {
        self.entries -= 1;
        let held = self.shards[at.shard as usize].get_bucket_entry(at.bucket as usize);
        held.ok().expect("it was found").remove().0
    }

    /// Splits the shards now, while that is cheap, for groups that will be of this size.
    pub(super) fn split_for_groups_of(&mut self, entries: usize) {
        self.split_for(entries * self.groups);
    }

    /// Makes room for a group that is about to be loaded.
    pub(super) fn reserve(&mut self, group: usize, entries: usize) {
        let shards = self.shards[group - self.first_group..].iter_mut().step_by(self.groups);
        let each = match shards.len() {
            1 => entries,
            // One that has not been split holds twice as many as one that has.
            count => SPLIT_ENTRIES.end.min(2 * entries / count),
        };
        shards.for_each(|shard| shard.reserve(each.saturating_sub(shard.len()), rehash));
    }

    #[inline(always)]
    fn index(&self, hash: KeyHash) -> usize {
        let index = hash.group() - self.first_group + (hash.0 as usize & self.mask) * self.groups;
        std::hint::select_unpredictable(
            index < self.shards.len(),
            index,
            index.wrapping_sub(self.round),
        )
    }

    #[inline(always)]
    fn search(
        &self,
        hash: KeyHash,
        is_it: impl FnMut(&Entry<K, V>) -> bool,
    ) -> Option<BucketIndex> {
        let index = self.index(hash);
        let bucket = self.shards[index].find_bucket_index(spread(hash), is_it)?;
        Some(BucketIndex { shard: index as u32, bucket: bucket as u32 })
    }

    #[inline]
    fn split_for(&mut self, entries: usize) {
        while entries
            > self.round * SPLIT_ENTRIES.start
                + (self.shards.len() - self.round) * SPLIT_ENTRIES.len()
        {
            self.split_next();
        }
    }

    #[inline(never)]
    fn split_next(&mut self) {
        let next = self.shards.len() - self.round;
        // Emptied and filled again, since removing half would leave it full of tombstones.
        let entries: Vec<_> = self.shards[next].drain().collect();
        let arena = self.shards[next].allocator().clone();
        let room = if entries.is_empty() { 0 } else { SPLIT_ENTRIES.end };
        self.shards.push(HashTable::with_capacity_in(room, arena));
        if self.shards.len() == 2 * self.round {
            (self.round, self.mask) = (2 * self.round, self.mask << 1 | 1);
        }
        for entry in entries {
            let index = self.index(entry.hash);
            self.shards[index].insert_unique(spread(entry.hash), entry, rehash);
        }
        self.shards[next].shrink_to(room, rehash);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_found_in_its_group_through_rounds_of_splits() {
        let (groups, mut rng) = (GroupRange { start: 5, end: 8 }, fastrand::Rng::with_seed(1));
        let range = KeyHash::first_in(groups.start).0..KeyHash::first_in(groups.end).0;
        let hashes: Vec<_> = (0..500).map(|_| KeyHash(rng.u32(range.clone()))).collect();
        let mut shards = Shards::new(groups);
        for (key, &hash) in hashes.iter().enumerate() {
            shards.insert(Entry { hash, stamp: Stamp::default(), key, value: () });
            let is_found = |old: usize| shards.find(hashes[old], |it| it.key == old).is_some();
            assert!((0..=key).all(is_found), "after {key}");
        }
        assert!(shards.mask > 100 && shards.shards.len() > shards.round);
        for group in groups.start..groups.end {
            let mut keys = Vec::new();
            for index in shards.of_group(group) {
                keys.extend(shards.entries_mut(index).map(|it| it.key));
            }
            keys.sort_unstable();
            assert!(keys.into_iter().eq((0..500).filter(|&key| hashes[key].group() == group)));
        }
    }
}
