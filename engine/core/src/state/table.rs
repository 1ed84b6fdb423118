//! One task's keyed state, and how it is stored.
//!
//! A group is stored as one record: how many entries the group has, the length of the deleted
//! keys, those keys, and then entries to the end. A load deletes first.

use std::borrow::Borrow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::{Journal, Stamp};
use super::shards::{Entry, Shards};
use crate::error::Result;
use crate::ids::{BucketIndex, GroupRange, KeyHash};
use crate::metrics::Rare;
use crate::record::{self, Key, frame, hash_key};

/// Entries are loaded and saved this many at a time, so that their cache misses overlap.
const PREFETCHED: usize = 32;

/// What a key maps to. An empty value is not kept.
pub trait Value: Default + Serialize + DeserializeOwned + 'static {
    fn is_empty(&self) -> bool;
}

impl<S: Serialize + DeserializeOwned + 'static> Value for Option<S> {
    #[inline]
    fn is_empty(&self) -> bool {
        self.is_none()
    }
}

/// If there is one, it must be shown the value before the value is first changed.
pub(crate) type BeforeChange<'a, V> = Option<&'a mut dyn FnMut(&V)>;

pub struct Table<K: Key + ?Sized, V> {
    shards: Shards<K::Owned, V>,
    journal: Journal,
}

/// Where a key is, or would be. Valid until the table next changes.
pub enum Place<K> {
    Held(BucketIndex),
    Absent(K),
}

impl<K: Key + ?Sized, V: Value> Table<K, V> {
    pub fn new(groups: GroupRange) -> Self {
        Self { shards: Shards::new(groups), journal: Journal::new(groups) }
    }

    /// Starts to load the entry that a key of this hash most likely has, and says where it is.
    #[inline(always)]
    pub fn guess(&self, hash: KeyHash) -> BucketIndex {
        self.shards.guess(hash)
    }

    /// The quick way to a key's value: if it is at `guess`, and has changed in this epoch already.
    /// A value that is left empty must then be [deleted](Self::delete).
    #[inline(always)]
    pub fn changed_at(&mut self, guess: BucketIndex, key: &K) -> Option<&mut V> {
        let entry = self.shards.get_mut(guess)?;
        (entry.key.borrow() == key && self.journal.is_current(entry.stamp))
            .then_some(&mut entry.value)
    }

    /// Apart from [`Self::update`], because a key borrows from the record that the update consumes.
    #[inline]
    pub fn find(&self, hash: KeyHash, key: &K) -> Place<K::Owned> {
        self.bucket_of(hash, key).map_or_else(|| Place::Absent(key.to_owned()), Place::Held)
    }

    /// The first entry with this hash whose value is `wanted`.
    pub fn find_by_hash(
        &self,
        hash: KeyHash,
        wanted: impl Fn(&V) -> bool,
    ) -> Option<Place<K::Owned>> {
        self.shards.find(hash, |entry| wanted(&entry.value)).map(Place::Held)
    }

    /// Lets `change` read or change a value, and keeps the entry only if it is not left empty.
    #[inline]
    pub fn update(
        &mut self,
        hash: KeyHash,
        place: Place<K::Owned>,
        change: impl FnOnce(&K, &mut V, BeforeChange<'_, V>),
    ) -> Result<()> {
        let bucket = match place {
            Place::Held(bucket) => bucket,
            Place::Absent(key) => {
                let mut value = V::default();
                change(key.borrow(), &mut value, None);
                self.create(hash, key, value);
                return Ok(());
            }
        };
        let entries = self.shards.len();
        let Entry { stamp, key, value, .. } = self.shards.get_mut(bucket).expect("it was found");
        let key: &K = (*key).borrow();
        if self.journal.is_current(*stamp) {
            change(key, value, None);
        } else {
            let mut noted = Ok(());
            let journal = &mut self.journal;
            let note =
                &mut |old: &V| noted = note_change(journal, hash, stamp, (key, old), entries);
            change(key, value, Some(note));
            noted?;
        }
        if value.is_empty() { self.delete(bucket).map(drop) } else { Ok(()) }
    }

    /// Removes the first entry from `cursor` onwards.
    pub fn pop(&mut self, cursor: &mut BucketIndex) -> Result<Option<(K::Owned, V)>> {
        let Some(bucket) = self.shards.next_held(*cursor) else { return Ok(None) };
        *cursor = bucket;
        let entries = self.shards.len();
        let Entry { hash, stamp, key, value } = self.shards.get_mut(bucket).expect("it is held");
        if !self.journal.is_current(*stamp) {
            note_change(&mut self.journal, *hash, stamp, (key, value), entries)?;
        }
        self.delete(bucket).map(Some)
    }

    /// Removes an entry whose change the journal has been told of.
    #[inline(never)]
    pub fn delete(&mut self, bucket: BucketIndex) -> Result<(K::Owned, V)> {
        let entry = self.shards.remove(bucket);
        debug_assert!(self.journal.is_current(entry.stamp), "the journal was not told");
        if let Some(deleted) = self.journal.deleting(entry.hash.group(), entry.stamp) {
            record::append(&entry.key, deleted)?;
        }
        Ok((entry.key, entry.value))
    }

    pub fn values(&self) -> impl Iterator<Item = (KeyHash, &V)> {
        self.shards.iter().map(|entry| (entry.hash, &entry.value))
    }

    #[inline]
    fn bucket_of(&self, hash: KeyHash, key: &K) -> Option<BucketIndex> {
        self.shards.find(hash, |entry| entry.key.borrow() == key)
    }

    #[inline(never)]
    fn create(&mut self, hash: KeyHash, key: K::Owned, value: V) {
        if !value.is_empty() {
            let stamp = self.journal.note_change(hash, true, self.shards.len());
            self.shards.insert(Entry { hash, stamp, key, value });
        }
    }
}

#[inline(never)]
fn note_change(
    journal: &mut Journal,
    hash: KeyHash,
    stamp: &mut Stamp,
    entry: (impl Serialize, impl Serialize),
    entries: usize,
) -> Result<()> {
    if let Some(preserved) = journal.preserving(hash.group(), *stamp) {
        record::append(&entry, preserved)?;
    }
    *stamp = journal.note_change(hash, false, entries);
    Ok(())
}

/// A table of any type, as saving and loading see it.
pub trait Stored {
    fn journal(&mut self) -> &mut Journal;
    fn entries(&self) -> usize;
    /// Writes the snapshot's record for `group`, or nothing if it needs none.
    fn encode_group(&mut self, group: usize, to: &mut Vec<u8>) -> Result<()>;
    fn load_group(&mut self, group: usize, bytes: &[u8]) -> Result<()>;
}

impl<K: Key + ?Sized, V: Value> Stored for Table<K, V> {
    fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }

    fn entries(&self) -> usize {
        self.shards.len()
    }

    fn encode_group(&mut self, group: usize, to: &mut Vec<u8>) -> Result<()> {
        let (shards, mut due) = (&self.shards, self.journal.take_due(group));
        if let Some(changes) = &mut due.changes {
            changes.hashes.sort_unstable();
            changes.hashes.dedup();
        }
        let changes = due.changes.as_deref();
        let deleted = changes.map_or(&[][..], |changes| &changes.deleted);
        Rare::DeletionSaved.reached_if(!deleted.is_empty());
        let entries: usize = shards.of_group(group).map(|shard| shard.len()).sum();
        record::append(&(entries, deleted.len()), to)?;
        let header_bytes = to.len();
        to.extend_from_slice(deleted);
        let entries_start = to.len();
        to.extend_from_slice(&due.preserved);
        let mut put = |entry: &Entry<K::Owned, V>| match due.includes(entry.stamp) {
            true => record::append(&(&entry.key, &entry.value), to),
            false => Ok(()),
        };
        match changes.filter(|changes| !changes.many) {
            Some(changes) => changes.hashes.chunks(PREFETCHED).try_for_each(|hashes| {
                hashes.iter().for_each(|&hash| _ = shards.guess(hash));
                hashes.iter().flat_map(|&hash| shards.with_hash(hash)).try_for_each(&mut put)
            })?,
            None => shards.of_group(group).flatten().try_for_each(put)?,
        }
        if to.len() == header_bytes {
            to.clear();
        } else if to.len() > entries_start {
            // A type that cannot be read back must fail now, and not at the restore that needs it.
            record::take::<(K::Owned, V)>(&mut &to[entries_start..])?;
        }
        Ok(())
    }

    fn load_group(&mut self, group: usize, mut bytes: &[u8]) -> Result<()> {
        let (entries, deleted_bytes): (usize, usize) = record::take(&mut bytes)?;
        let (mut deleted, mut bytes) =
            bytes.split_at_checked(deleted_bytes).ok_or_else(frame::malformed)?;
        self.shards.reserve(group, entries.min(bytes.len()));
        let hash_of = |key: &K| match hash_key(key)? {
            hash if hash.group() == group => Ok(hash),
            _ => Err(changed_key::<K>()),
        };
        while !deleted.is_empty() {
            let key: K::Owned = record::take(&mut deleted)?;
            if let Some(bucket) = self.bucket_of(hash_of(key.borrow())?, key.borrow()) {
                self.shards.remove(bucket);
            }
        }
        let mut batch = Vec::with_capacity(PREFETCHED);
        while !bytes.is_empty() {
            while !bytes.is_empty() && batch.len() < PREFETCHED {
                let (key, value): (K::Owned, V) = record::take(&mut bytes)?;
                batch.push(Entry {
                    hash: hash_of(key.borrow())?,
                    stamp: Stamp::default(),
                    key,
                    value,
                });
            }
            batch.iter().for_each(|entry| _ = self.shards.guess(entry.hash));
            for entry in batch.drain(..) {
                match self.bucket_of(entry.hash, entry.key.borrow()) {
                    Some(bucket) => *self.shards.get_mut(bucket).expect("it was found") = entry,
                    None => self.shards.insert(entry),
                }
            }
        }
        Ok(())
    }
}

#[cold]
fn changed_key<K: ?Sized>() -> crate::error::Error {
    use crate::error::{Error, ErrorKind};
    let name = std::any::type_name::<K>();
    Error::new(ErrorKind::Mismatch, format!("the stored state was not keyed by `{name}`"))
        .with_hint("keep the types of a stored operator's key and state as they were")
}
