//! The part of a task's keyed state that is in memory, in the job's own types.
//!
//! A bucket is *resident* if the table has its entries, or a marker that says it has none. The table
//! is *complete* while no stored bucket is missing from it. Then a hash that it lacks has no state,
//! and nothing need be looked up.

mod erased;

use std::borrow::Borrow;
use std::cell::Cell;

pub use self::erased::ErasedTable;
pub(super) use self::erased::ShardPass;
use super::codec::{ItemCodec, changed_key_function};
use super::expiry::WriteTime;
use super::journal::{Encoded, FlushKind, Journal, Stamp};
use super::markers::Markers;
use super::shards::{Entry, Shards};
use super::times::KeyTimers;
use super::value::{Persist, Value};
use crate::error::Result;
use crate::ids::{BucketIndex, GroupRange, KeyHash};
use crate::memory::prefetch;
use crate::metrics::Rare;
use crate::record::{Key, hash_key, key_text};

pub struct Table<K: Key + ?Sized, S: Persist, T, W = ()> {
    shards: Shards<K::Owned, Value<S, T, W>>,
    markers: Markers,
    journal: Journal,
    codec: ItemCodec,
    is_complete: bool,
    /// Where the next entry is taken from at the end of input, and where the next sample is.
    pop_cursor: BucketIndex,
    sample_cursor: BucketIndex,
}

type Removed<K, S, T, W> = (<K as ToOwned>::Owned, Value<S, T, W>);

/// Where a key is, or would be. Valid until the table next changes.
pub enum Place<K> {
    Held(BucketIndex),
    Absent(K),
}

impl<K: Key + ?Sized, S: Persist, T: KeyTimers, W: WriteTime> Table<K, S, T, W> {
    #[cfg(any(test, feature = "internals"))]
    pub fn new(groups: GroupRange) -> Self {
        Self::with_codec(groups, ItemCodec::default())
    }

    pub(crate) fn with_codec(groups: GroupRange, codec: ItemCodec) -> Self {
        Self {
            codec,
            shards: Shards::new(groups),
            markers: Markers::new(groups),
            journal: Journal::new(groups),
            is_complete: true,
            pop_cursor: BucketIndex::default(),
            sample_cursor: BucketIndex::default(),
        }
    }

    /// Starts to load the entry that a key of this hash most likely has, and says where it is.
    #[inline(always)]
    pub fn guess(&self, hash: KeyHash) -> BucketIndex {
        self.shards.guess(hash)
    }

    /// The quick way to a key's value: if it is at `guess`, and has changed in this epoch already.
    /// A value that is left empty must then be [deleted](Self::delete).
    #[inline(always)]
    pub fn changed_at(&mut self, guess: BucketIndex, key: &K) -> Option<&mut Value<S, T, W>> {
        let entry = self.shards.get_mut(guess)?;
        (entry.key.borrow() == key && self.journal.is_current(entry.stamp))
            .then_some(&mut entry.value)
    }

    /// Apart from [`Self::update`], because a key borrows from the record that the update consumes.
    #[inline]
    pub fn find(&self, hash: KeyHash, key: &K) -> Place<K::Owned> {
        debug_assert!(self.is_resident(hash), "a key on disk would be taken for a new one (I16)");
        let found = self.shards.find(hash, |entry| entry.key.borrow() == key);
        found.map_or_else(|| Place::Absent(key.to_owned()), Place::Held)
    }

    /// Reads a value, which does not count as a use.
    pub(crate) fn get(&self, hash: KeyHash, key: &K) -> Option<&Value<S, T, W>> {
        debug_assert!(self.is_resident(hash), "a key on disk would be taken for absent (I16)");
        self.shards
            .with_hash(hash)
            .find(|entry| entry.key.borrow() == key)
            .map(|entry| &entry.value)
    }

    /// The first entry with this hash whose value is `wanted`.
    pub fn find_by_hash(
        &self,
        hash: KeyHash,
        wanted: impl Fn(&Value<S, T, W>) -> bool,
    ) -> Option<Place<K::Owned>> {
        debug_assert!(self.is_resident(hash), "a key on disk would be taken for absent (I16)");
        self.shards.find(hash, |entry| wanted(&entry.value)).map(Place::Held)
    }

    /// Lets `visit` read or change a value, and keeps the entry only if it is not left empty.
    /// `visit` must set its flag if it changes anything.
    #[inline]
    pub fn update(
        &mut self,
        hash: KeyHash,
        place: Place<K::Owned>,
        visit: impl FnOnce(&K, &mut Value<S, T, W>, &Cell<bool>),
    ) -> Result<()> {
        let changed = Cell::new(false);
        let index = match place {
            Place::Held(index) => index,
            Place::Absent(key) => {
                // A key that was filed under another's hash could never be read back (I17).
                if hash_key::<K>(key.borrow())? != hash {
                    return Err(changed_key_function(&self.codec.operator, &key_text(&key)));
                }
                let mut value = Value::default();
                visit(key.borrow(), &mut value, &changed);
                return if value.is_empty() { Ok(()) } else { self.create(hash, key, value) };
            }
        };
        let stamp = self.shards.get_mut(index).expect("it was found").stamp;
        // Whether `visit` will change it cannot be known beforehand, so a capture counts as a change.
        let is_captured = self.journal.must_capture(hash, stamp);
        if is_captured {
            self.capture(hash, stamp)?;
        }
        let entry = self.shards.get_mut(index).expect("it was found");
        visit(entry.key.borrow(), &mut entry.value, &changed);
        entry.stamp = stamp.used();
        let is_empty = entry.value.is_empty();
        if (is_captured || changed.get()) && !self.journal.is_current(stamp) {
            self.note_change(hash);
        }
        if is_empty {
            self.delete(index);
        }
        Ok(())
    }

    /// Removes any one entry.
    pub fn pop(&mut self) -> Result<Option<Removed<K, S, T, W>>> {
        let Some(index) = self.shards.next_held(self.pop_cursor) else { return Ok(None) };
        if index.shard != self.pop_cursor.shard {
            prefetch_keys::<K, _>(
                self.shards.entries_mut(index.shard as usize).map(|entry| &*entry),
            );
        }
        self.pop_cursor = index;
        self.pop_at(index).map(Some)
    }

    /// Removes an entry of this bucket.
    pub fn pop_from(&mut self, hash: KeyHash) -> Result<Option<Removed<K, S, T, W>>> {
        self.shards.find(hash, |_| true).map(|index| self.pop_at(index)).transpose()
    }

    fn pop_at(&mut self, index: BucketIndex) -> Result<Removed<K, S, T, W>> {
        let Entry { hash, stamp, .. } = *self.shards.get_mut(index).expect("it is held");
        self.prepare_change(hash, stamp)?;
        Ok(self.delete(index))
    }

    /// Removes an entry whose change the journal has been told of.
    #[inline(never)]
    pub fn delete(&mut self, index: BucketIndex) -> Removed<K, S, T, W> {
        let Entry { hash, stamp, key, value } = self.shards.remove(index);
        debug_assert!(self.journal.is_current(stamp), "the journal was not told of a deletion");
        // Without a marker, the value in an older layer would come back (I16).
        let needs_marker = !(self.is_complete && self.journal.is_unsaved(stamp));
        if !needs_marker {
            self.journal.note_vanished();
        } else if self.shards.find(hash, |_| true).is_none() {
            self.markers.insert(hash, stamp);
        }
        (key, value)
    }

    #[inline(never)]
    fn create(&mut self, hash: KeyHash, key: K::Owned, value: Value<S, T, W>) -> Result<()> {
        let sibling = self.shards.with_hash(hash).next().map(|sibling| sibling.stamp);
        let stamp = match (sibling, self.markers.remove(hash)) {
            (Some(stamp), _) => {
                Rare::HashShared.reached();
                let stamp = self.prepare_change(hash, stamp)?;
                self.shards.with_hash_mut(hash).for_each(|sibling| sibling.value.forget_saved());
                stamp
            }
            (None, Some(deleted)) if !self.journal.is_clean(deleted) => {
                self.prepare_change(hash, deleted)?
            }
            (None, _) => self.journal.note_change(hash, true, self.shards.len()),
        };
        self.shards.insert(Entry { hash, stamp, key, value });
        Ok(())
    }

    /// Gives the bucket's new stamp.
    fn prepare_change(&mut self, hash: KeyHash, stamp: Stamp) -> Result<Stamp> {
        if self.journal.must_capture(hash, stamp) {
            self.capture(hash, stamp)?;
        }
        Ok(if self.journal.is_current(stamp) { stamp } else { self.note_change(hash) })
    }

    #[inline(never)]
    fn note_change(&mut self, hash: KeyHash) -> Stamp {
        let (stamp, mut keys) = (self.journal.note_change(hash, false, self.shards.len()), 0);
        self.shards.with_hash_mut(hash).for_each(|entry| (entry.stamp, keys) = (stamp, keys + 1));
        // A patch has no key, so a bucket of several is saved whole.
        if S::PATCHES && keys > 1 {
            self.shards.with_hash_mut(hash).for_each(|entry| entry.value.forget_saved());
        }
        stamp
    }

    #[inline(never)]
    fn capture(&mut self, hash: KeyHash, stamp: Stamp) -> Result<()> {
        let Self { shards, journal, codec, .. } = self;
        journal.capture(hash, stamp, |kind, captured| {
            // If the bucket has no entry, this alone stands for its deletion.
            captured.add(hash, |_| Ok(()))?;
            shards
                .with_hash_mut(hash)
                .try_for_each(|entry| encode_entry(entry, kind, codec, captured))
        })
    }
}

/// Keys on the heap lie in the order in which they came, so going through a table would otherwise
/// wait for memory at each.
#[inline]
fn prefetch_keys<'a, K: Key + ?Sized, V: 'a>(
    entries: impl Iterator<Item = &'a Entry<K::Owned, V>>,
) {
    if std::mem::needs_drop::<K::Owned>() {
        entries
            .for_each(|entry| prefetch(std::ptr::from_ref::<K>(entry.key.borrow()).cast::<u8>()));
    }
}

#[inline]
fn encode_entry<K: serde::Serialize, S: Persist, T: KeyTimers, W: WriteTime>(
    entry: &mut Entry<K, Value<S, T, W>>,
    kind: FlushKind,
    codec: &ItemCodec,
    to: &mut Encoded,
) -> Result<()> {
    if kind != FlushKind::Changes {
        entry.value.forget_saved();
    }
    to.add(entry.hash, |to| entry.value.encode(&entry.key, codec, to))
}
