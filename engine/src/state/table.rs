//! One task's keyed state: a hash table per key group, so that no growth or save is a long pause.
//!
//! A group is stored as one record: how many entries the group has, the length of the deleted
//! keys, those keys, and then entries to the end. A load deletes first.

use std::borrow::Borrow;

use hashbrown::HashTable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::{Journal, Stamp};
use crate::error::Result;
use crate::ids::{GroupRange, KeyHash};
use crate::memory::prefetch;
use crate::metrics::Rare;
use crate::record::{self, Key, frame, hash_key};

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
pub type BeforeChange<'a, V> = Option<&'a mut dyn FnMut(&V)>;

pub struct Table<K: Key + ?Sized, V> {
    first_group: usize,
    groups: Box<[Group<K::Owned, V>]>,
    journal: Journal,
}

type Group<K, V> = HashTable<Entry<K, V>>;

struct Entry<K, V> {
    hash: KeyHash,
    stamp: Stamp,
    key: K,
    value: V,
}

/// Where a key is, or would be. Valid until the table next changes.
pub enum Place<K> {
    Held(usize),
    Absent(K),
}

/// The top bits of a key's hash are its group, but the table takes its tags from there.
#[inline]
fn spread(hash: KeyHash) -> u64 {
    u64::from(hash.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

impl<K: Key + ?Sized, V: Value> Table<K, V> {
    pub fn new(groups: GroupRange) -> Self {
        let tables = (0..groups.count()).map(|_| HashTable::new()).collect();
        Self { first_group: groups.start, groups: tables, journal: Journal::new(groups) }
    }

    /// Starts to load the entry that a key of this hash most likely has.
    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        let table = &self.groups[hash.group() - self.first_group];
        table.find(spread(hash), |_| true).into_iter().for_each(prefetch);
    }

    /// Apart from [`Self::update`], because a key borrows from the record that the update consumes.
    #[inline]
    pub fn find(&self, hash: KeyHash, key: &K) -> Place<K::Owned> {
        let table = &self.groups[hash.group() - self.first_group];
        let bucket = table.find_bucket_index(spread(hash), |entry| entry.key.borrow() == key);
        bucket.map_or_else(|| Place::Absent(key.to_owned()), Place::Held)
    }

    /// The first entry with this hash whose value is `wanted`.
    pub fn find_by_hash(
        &self,
        hash: KeyHash,
        wanted: impl Fn(&V) -> bool,
    ) -> Option<Place<K::Owned>> {
        let table = &self.groups[hash.group() - self.first_group];
        let matches = |entry: &Entry<_, V>| entry.hash == hash && wanted(&entry.value);
        table.find_bucket_index(spread(hash), matches).map(Place::Held)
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
        let table = &mut self.groups[hash.group() - self.first_group];
        let entries = table.len();
        let Entry { stamp, key, value, .. } = table.get_bucket_mut(bucket).expect("it was found");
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
        if value.is_empty() { self.delete(hash, bucket).map(drop) } else { Ok(()) }
    }

    /// Removes the first entry from `cursor`, a group and a bucket, onwards.
    pub fn pop(&mut self, cursor: &mut (usize, usize)) -> Result<Option<(K::Owned, V)>> {
        while let Some(table) = self.groups.get_mut(cursor.0) {
            let held = (cursor.1..table.num_buckets()).find(|&at| table.get_bucket(at).is_some());
            let Some(bucket) = held else {
                *cursor = (cursor.0 + 1, 0);
                continue;
            };
            cursor.1 = bucket + 1;
            let entries = table.len();
            let Entry { hash, stamp, key, value } =
                table.get_bucket_mut(bucket).expect("it is held");
            let hash = *hash;
            if !self.journal.is_current(*stamp) {
                note_change(&mut self.journal, hash, stamp, (key, value), entries)?;
            }
            return self.delete(hash, bucket).map(Some);
        }
        Ok(None)
    }

    pub fn values(&self) -> impl Iterator<Item = (KeyHash, &V)> {
        self.groups.iter().flatten().map(|entry| (entry.hash, &entry.value))
    }

    #[inline(never)]
    fn create(&mut self, hash: KeyHash, key: K::Owned, value: V) {
        if !value.is_empty() {
            let table = &mut self.groups[hash.group() - self.first_group];
            let entry = Entry {
                hash,
                stamp: self.journal.note_change(hash, true, table.len()),
                key,
                value,
            };
            table.insert_unique(spread(hash), entry, |entry| spread(entry.hash));
        }
    }

    #[inline(never)]
    fn delete(&mut self, hash: KeyHash, bucket: usize) -> Result<(K::Owned, V)> {
        let table = &mut self.groups[hash.group() - self.first_group];
        let (entry, _) = table.get_bucket_entry(bucket).ok().expect("it was found").remove();
        if let Some(deleted) = self.journal.deleting(hash.group(), entry.stamp) {
            record::append(&entry.key, deleted)?;
        }
        Ok((entry.key, entry.value))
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
        self.groups.iter().map(HashTable::len).sum()
    }

    fn encode_group(&mut self, group: usize, to: &mut Vec<u8>) -> Result<()> {
        let table = &self.groups[group - self.first_group];
        let mut due = self.journal.take_due(group);
        if let Some(changes) = &mut due.changes {
            changes.hashes.sort_unstable();
            changes.hashes.dedup();
        }
        let changes = due.changes.as_deref();
        let deleted = changes.map_or(&[][..], |changes| &changes.deleted);
        Rare::DeletionSaved.reached_if(!deleted.is_empty());
        record::append(&(table.len(), deleted.len()), to)?;
        let header_bytes = to.len();
        to.extend_from_slice(deleted);
        let entries_start = to.len();
        to.extend_from_slice(&due.preserved);
        let mut put = |entry: &Entry<K::Owned, V>| match due.includes(entry.stamp) {
            true => record::append(&(&entry.key, &entry.value), to),
            false => Ok(()),
        };
        match changes.filter(|changes| !changes.many) {
            Some(changes) => changes.hashes.iter().try_for_each(|&hash| {
                table
                    .iter_hash(spread(hash))
                    .filter(|entry| entry.hash == hash)
                    .try_for_each(&mut put)
            })?,
            None => table.iter().try_for_each(put)?,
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
        let table = &mut self.groups[group - self.first_group];
        let (entries, deleted_bytes): (usize, usize) = record::take(&mut bytes)?;
        let (mut deleted, mut bytes) =
            bytes.split_at_checked(deleted_bytes).ok_or_else(frame::malformed)?;
        let rehash = |entry: &Entry<K::Owned, V>| spread(entry.hash);
        if table.is_empty() {
            table.reserve(entries.min(bytes.len()), rehash);
        }
        let hash_of = |key: &K| match hash_key(key)? {
            hash if hash.group() == group => Ok(hash),
            _ => Err(changed_key::<K>()),
        };
        while !deleted.is_empty() {
            let key: K::Owned = record::take(&mut deleted)?;
            let (hash, key) = (hash_of(key.borrow())?, key.borrow());
            if let Ok(entry) = table.find_entry(spread(hash), |entry| entry.key.borrow() == key) {
                entry.remove();
            }
        }
        while !bytes.is_empty() {
            let (key, value): (K::Owned, V) = record::take(&mut bytes)?;
            let hash = hash_of(key.borrow())?;
            let same = |entry: &Entry<K::Owned, V>| entry.key.borrow() == key.borrow();
            let slot = table.entry(spread(hash), same, rehash);
            slot.insert(Entry { hash, stamp: Stamp::default(), key, value });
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
