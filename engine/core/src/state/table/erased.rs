//! A table as the store sees it: without its types.

use std::borrow::Borrow;

use super::{Place, Table, encode_entry, prefetch_keys};
use crate::error::Result;
use crate::ids::{KeyHash, TimeDomain};
use crate::metrics::Rare;
use crate::record::{self, Key, frame, hash_key};
use crate::state::codec::ItemCodec;
use crate::state::expiry::{Moment, WriteTime};
use crate::state::footprint::{self, Estimate};
use crate::state::item::{Item, needs_older};
use crate::state::journal::{Encoded, FlushKind, Journal, Stamp};
use crate::state::markers::MARKER_BYTES;
use crate::state::shards::Entry;
use crate::state::times::KeyTimers;
use crate::state::value::{Persist, Value};

/// Entries are saved this many at a time, so that their cache misses overlap.
const PREFETCHED: usize = 32;

/// What a pass over the shards is for.
#[derive(Clone, Copy)]
pub enum ShardPass {
    /// Drops the markers that a complete table does not need, and room that is long unused.
    Tidy { shrink: bool },
    /// Evicts the clean buckets that were not used since the last pass, except the one to `keep`.
    Evict { keep: Option<KeyHash> },
}

pub trait ErasedTable {
    fn journal(&mut self) -> &mut Journal;
    fn entries(&self) -> usize;
    fn markers(&self) -> usize;
    /// The memory of the tables themselves, and how much of it the entries fill.
    fn table_bytes(&self) -> (usize, usize);
    /// About what an entry takes of a table.
    fn entry_bytes(&self) -> usize;
    fn has_patches(&self) -> bool;

    fn is_complete(&self) -> bool;
    fn set_complete(&mut self, is_complete: bool);
    fn is_resident(&self, hash: KeyHash) -> bool;

    /// Makes a bucket resident with its stored body, unless it is already.
    fn load(&mut self, hash: KeyHash, body: &[u8]) -> Result<()>;
    /// Fails as [`Self::load`] would, but leaves the table as it is.
    fn check(&self, hash: KeyHash, body: &[u8]) -> Result<()>;
    /// Appends the same bucket with its values in the program's own type. `body` must be whole.
    fn rewrite(&self, hash: KeyHash, body: &[u8], to: &mut Vec<u8>) -> Result<()>;
    /// Prepares for loading so many entries into each group.
    fn split_for(&mut self, entries_per_group: usize);
    fn reserve(&mut self, group: usize, entries: usize);
    /// Applies one group's delta of format 1, as changes.
    fn load_legacy(&mut self, group: usize, bytes: &[u8]) -> Result<()>;
    /// Of event time, which is all that format 1 has.
    fn for_each_timer(&self, each: &mut dyn FnMut(i64, KeyHash));
    fn has_event_timer(&self, hash: KeyHash, time: i64) -> bool;

    /// Encodes the next group of the flush in place of `to`. Says whether there was one.
    fn encode_next_group(&mut self, to: &mut Encoded) -> Result<bool>;

    fn shards(&self) -> usize;
    /// Gives how many buckets the shard had, and how many of them it dropped.
    fn pass_over(&mut self, shard: usize, pass: ShardPass) -> (usize, usize);
    /// Drops the state in a shard that was last written by `until`, and gives `now` to any that has no
    /// time. Gives how many keys the shard had, and how many had expired.
    fn expire(&mut self, shard: usize, until: i64, now: i64) -> Result<(usize, usize)>;
    /// The heap of the next entry in turn, unless entries have none.
    fn sample(&mut self) -> Option<Estimate>;
}

impl<K: Key + ?Sized, S: Persist, T: KeyTimers, W: WriteTime> ErasedTable for Table<K, S, T, W> {
    fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    fn entries(&self) -> usize {
        self.shards.len()
    }

    fn markers(&self) -> usize {
        self.markers.len()
    }

    fn table_bytes(&self) -> (usize, usize) {
        let markers = self.markers.len() * MARKER_BYTES;
        let filled = self.shards.len() * size_of::<Entry<K::Owned, Value<S, T, W>>>();
        (self.shards.allocated_bytes() + markers, filled + markers)
    }

    fn entry_bytes(&self) -> usize {
        size_of::<Entry<K::Owned, Value<S, T, W>>>() * 3 / 2
    }

    fn has_patches(&self) -> bool {
        S::PATCHES
    }

    #[inline]
    fn is_complete(&self) -> bool {
        self.is_complete
    }

    fn set_complete(&mut self, is_complete: bool) {
        self.is_complete = is_complete;
    }

    #[inline]
    fn is_resident(&self, hash: KeyHash) -> bool {
        self.is_complete
            || self.shards.find(hash, |_| true).is_some()
            || self.markers.get(hash).is_some()
    }

    fn load(&mut self, hash: KeyHash, mut body: &[u8]) -> Result<()> {
        if self.is_resident(hash) {
            return Ok(());
        }
        let stamp = Stamp::default().used();
        if body.is_empty() {
            self.markers.insert(hash, stamp);
        }
        while !body.is_empty() {
            let (key, value) = decode::<K, S, T, W>(hash, &mut body, &self.codec)?;
            self.shards.insert(Entry { hash, stamp, key, value });
        }
        Ok(())
    }

    fn check(&self, hash: KeyHash, mut body: &[u8]) -> Result<()> {
        match needs_older(body) {
            true => S::check_patch(Item::take(&mut body)?.bytes),
            false => decode::<K, S, T, W>(hash, &mut body, &self.codec).map(drop),
        }
    }

    fn rewrite(&self, hash: KeyHash, mut body: &[u8], to: &mut Vec<u8>) -> Result<()> {
        while !body.is_empty() {
            let (key, mut value) = decode::<K, S, T, W>(hash, &mut body, &self.codec)?;
            let start = to.len();
            value.forget_saved();
            value.encode(&key, &self.codec, to)?;
            self.check(hash, &to[start..])?;
        }
        Ok(())
    }

    fn split_for(&mut self, entries_per_group: usize) {
        self.shards.split_for_groups_of(entries_per_group);
    }

    fn reserve(&mut self, group: usize, entries: usize) {
        self.shards.reserve(group, entries);
    }

    fn load_legacy(&mut self, group: usize, mut bytes: &[u8]) -> Result<()> {
        let (_entries, deleted_bytes): (usize, usize) = record::take(&mut bytes)?;
        let mut deleted = bytes.split_off(..deleted_bytes).ok_or_else(frame::malformed)?;
        let mut put = |key: K::Owned, new: Value<S, T, W>| {
            let hash = hash_key::<K>(key.borrow())?;
            if hash.group() != group {
                return Err(self.codec.changed_key::<K>());
            }
            self.update(hash, self.find(hash, key.borrow()), |_, value, changed| {
                *value = new;
                changed.set(true);
            })
        };
        while !deleted.is_empty() {
            put(record::take(&mut deleted)?, Value::default())?;
        }
        while !bytes.is_empty() {
            put(record::take(&mut bytes)?, Value::take_legacy(&mut bytes)?)?;
        }
        Ok(())
    }

    fn for_each_timer(&self, each: &mut dyn FnMut(i64, KeyHash)) {
        for entry in self.shards.iter() {
            entry.value.timers.iter(TimeDomain::Event).for_each(|time| each(time, entry.hash));
        }
    }

    fn has_event_timer(&self, hash: KeyHash, time: i64) -> bool {
        let is_set = |value: &Value<S, T, W>| {
            value.timers.iter(TimeDomain::Event).find(|&set| set >= time) == Some(time)
        };
        self.find_by_hash(hash, is_set).is_some()
    }

    fn encode_next_group(&mut self, to: &mut Encoded) -> Result<bool> {
        let Some((group, due, captured)) = self.journal.take_due() else { return Ok(false) };
        to.bytes.clone_from(&captured.bytes);
        to.index.clone_from(&captured.index);
        let Self { shards, codec, .. } = self;
        let mut put = |entry: &mut Entry<_, _>| match due.includes(entry.stamp) {
            true => encode_entry(entry, due.kind, codec, to),
            false => Ok(()),
        };
        match &due.hashes {
            Some(hashes) => {
                for hashes in hashes.chunks(PREFETCHED) {
                    hashes.iter().for_each(|&hash| _ = shards.guess(hash));
                    prefetch_keys::<K, _>(hashes.iter().flat_map(|&hash| shards.with_hash(hash)));
                    for &hash in hashes {
                        shards.with_hash_mut(hash).try_for_each(&mut put)?;
                    }
                }
            }
            None => {
                for index in shards.of_group(group) {
                    let entries = shards.entries_mut(index).map(|entry| &*entry);
                    prefetch_keys::<K, _>(entries.filter(|entry| due.includes(entry.stamp)));
                    shards.entries_mut(index).try_for_each(&mut put)?;
                }
            }
        }
        // A value that cannot be read back must fail now, and not at the restore that needs it (I17).
        if self.codec.needs_checks {
            for (hash, range) in to.index.iter().filter(|(_, range)| !range.is_empty()) {
                self.check(*hash, &to.bytes[range.clone()])?;
            }
        }
        if due.kind != FlushKind::Everything {
            for (hash, _) in self.markers.of_group(group).filter(|(_, stamp)| due.includes(*stamp))
            {
                Rare::DeletionSaved.reached();
                to.add(hash, |_| Ok(()))?;
            }
        }
        Ok(true)
    }

    fn shards(&self) -> usize {
        self.shards.count()
    }

    fn pass_over(&mut self, shard: usize, pass: ShardPass) -> (usize, usize) {
        let Self { shards, markers, journal, is_complete, .. } = self;
        if shards.is_unallocated(shard) && markers.is_unallocated(shard) {
            return (0, 0);
        }
        let before = shards.len() + markers.len();
        let visited = match pass {
            ShardPass::Tidy { shrink } => {
                let entries = if shrink { shards.shrink(shard) } else { 0 };
                entries
                    + markers.retain(shard, |_, stamp| !(*is_complete && journal.is_clean(*stamp)))
            }
            ShardPass::Evict { keep } => {
                debug_assert!(
                    journal.flushing() != Some(FlushKind::Everything),
                    "the flush would lose an evicted key (I16)"
                );
                let mut may_go = |hash, stamp: &mut Stamp| {
                    !stamp.take_used() && journal.is_clean(*stamp) && Some(hash) != keep
                };
                let held = shards.len();
                let entries = shards.evict(shard, &mut may_go);
                *is_complete &= shards.len() == held;
                Rare::Evicted.reached_if(shards.len() < held);
                entries + markers.retain(shard, |hash, stamp| !may_go(hash, stamp))
            }
        };
        (visited, before - shards.len() - markers.len())
    }

    fn expire(&mut self, shard: usize, until: i64, now: i64) -> Result<(usize, usize)> {
        if !W::IS_KEPT {
            return Ok((0, 0));
        }
        let (keys, due) = self.shards.select(shard, |value| value.needs_sweep(until));
        let mut expired = 0;
        // A deletion moves no other entry.
        for (hash, index) in due {
            self.update(hash, Place::Held(index), |_, value, changed| {
                let access = value.begin_access(Moment { expired_until: until, now }, changed);
                value.end_access(access);
                expired += usize::from(value.state.is_none());
            })?;
        }
        Ok((keys, expired))
    }

    fn sample(&mut self) -> Option<Estimate> {
        if !std::mem::needs_drop::<Entry<K::Owned, Value<S, T, W>>>() {
            return None;
        }
        let index = self.shards.next_held(self.sample_cursor)?;
        let skipped = index.shard.abs_diff(self.sample_cursor.shard) as usize;
        self.sample_cursor = index.next();
        let entry = self.shards.get_mut(index)?;
        let search = Estimate { bytes: 0, work: skipped };
        Some(footprint::of(&entry.key) + entry.value.footprint() + search)
    }
}

/// Takes one key off the front of a bucket's body.
#[inline]
fn decode<K: Key + ?Sized, S: Persist, T: KeyTimers, W: WriteTime>(
    hash: KeyHash,
    body: &mut &[u8],
    codec: &ItemCodec,
) -> Result<(K::Owned, Value<S, T, W>)> {
    let (key, value): (K::Owned, _) = Value::decode(body, codec)?;
    if hash_key::<K>(key.borrow())? == hash {
        Ok((key, value))
    } else {
        Err(codec.changed_key::<K>())
    }
}
