//! A map that is stored by element.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::ops::RangeBounds;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{SaveId, Stored};
use crate::error::Result;
use crate::record;
use crate::schema::{Form, StoredType};
use crate::state::footprint::{self, Estimate};
use crate::state::value::Persist;

/// A key's state as an ordered map, of which a checkpoint writes only the entries that changed.
///
/// A `BTreeMap` is written whole when any of it has changed, so prefer this for large maps. It is
/// still read whole, so one key's map must fit in memory. It can take over state that a `BTreeMap`
/// stored.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow, Map};
/// let flow = Dataflow::new("first purchases");
/// flow.source("sales", Generator::new(10_000, |n| (n % 7, n % 1000)))
///     .key_by(|(shop, _)| shop)
///     .process::<Map<u64, ()>, u64>("customers", |state, (_, customer), out| {
///         if state.or_default().insert(customer, ()).is_none() {
///             out.emit(customer);
///         }
///     })
///     .sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
pub struct Map<K, V> {
    entries: BTreeMap<K, Slot<V>>,
    /// The names whose entries differ from what is stored. It stays empty until the map has been
    /// saved or loaded. A name is listed again only after it has been removed.
    changed: Vec<K>,
    stored: Stored,
}

/// `is_listed` says that the name is in `changed`, so a write need not search that list.
struct Slot<V> {
    value: V,
    is_listed: bool,
}

impl<V> From<V> for Slot<V> {
    fn from(value: V) -> Self {
        Self { value, is_listed: false }
    }
}

impl<V: Serialize> Serialize for Slot<V> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(to)
    }
}

impl<'a, V: Deserialize<'a>> Deserialize<'a> for Slot<V> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        V::deserialize(from).map(Self::from)
    }
}

impl<K: Ord + Clone, V> Map<K, V> {
    /// The value under `name`.
    pub fn get<Q: Ord + ?Sized>(&self, name: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entries.get(name).map(|slot| &slot.value)
    }

    /// The value under `name` to change, the default if there is none.
    pub fn or_default(&mut self, name: K) -> &mut V
    where
        V: Default,
    {
        let entry = self.change(name);
        let slot = entry.or_insert_with(|| Slot { value: V::default(), is_listed: true });
        &mut slot.value
    }

    /// Puts a value under `name`, and gives the one that was there.
    pub fn insert(&mut self, name: K, value: V) -> Option<V> {
        match self.change(name) {
            Entry::Occupied(entry) => Some(std::mem::replace(&mut entry.into_mut().value, value)),
            Entry::Vacant(entry) => {
                entry.insert(Slot { value, is_listed: true });
                None
            }
        }
    }

    /// Removes the value under `name`.
    pub fn remove<Q: Ord + ?Sized>(&mut self, name: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let (name, slot) = self.entries.remove_entry(name)?;
        if self.stored.exists() && !slot.is_listed {
            self.changed.push(name);
        }
        Some(slot.value)
    }

    /// The entries, in the order of their names.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&K, &V)> + ExactSizeIterator {
        self.entries.iter().map(|(name, slot)| (name, &slot.value))
    }

    /// The entries whose names are in `names`, in order.
    pub fn range(&self, names: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = (&K, &V)> {
        self.entries.range(names).map(|(name, slot)| (name, &slot.value))
    }

    /// How many entries it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has none. An empty map is still state, until [`take`](crate::State::take).
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Lists the entry as changed. The caller fills a vacant one with a slot that says so.
    #[inline]
    fn change(&mut self, name: K) -> Entry<'_, K, Slot<V>> {
        // Names that come and go between two saves would otherwise pile up in the list.
        if self.changed.len() > 2 * self.entries.len() {
            (self.changed, self.stored) = Default::default();
        }
        let mut entry = self.entries.entry(name);
        let was_listed = match &mut entry {
            Entry::Occupied(entry) => std::mem::replace(&mut entry.get_mut().is_listed, true),
            Entry::Vacant(_) => false,
        };
        if !was_listed && self.stored.exists() {
            self.changed.push(entry.key().clone());
        }
        entry
    }
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), changed: Vec::new(), stored: Stored::default() }
    }
}

impl<K: Ord, V> From<Map<K, V>> for BTreeMap<K, V> {
    fn from(map: Map<K, V>) -> Self {
        map.entries.into_iter().map(|(name, slot)| (name, slot.value)).collect()
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.entries.iter().map(|(name, slot)| (name, &slot.value))).finish()
    }
}

/// Whole, it is stored as a `BTreeMap` is. A patch is a list of names, each with its value or none.
impl<K, V> Persist for Map<K, V>
where
    K: Ord + Clone + Serialize + DeserializeOwned + 'static,
    V: Serialize + DeserializeOwned + 'static,
{
    type Saved = SaveId;
    const PATCHES: bool = true;

    fn can_patch(&self, saved: &SaveId) -> bool {
        self.stored.can_patch(*saved, self.changed.len(), self.len())
    }

    fn stored_type() -> StoredType {
        record::stored_type::<BTreeMap<K, V>>()
    }

    fn encode(&self, form: Form, to: &mut Vec<u8>) -> Result<()> {
        record::append_value(&self.entries, form, to).map(drop)
    }

    fn save(
        &mut self,
        saved: &mut SaveId,
        as_patch: bool,
        form: Form,
        to: &mut Vec<u8>,
    ) -> Result<()> {
        let (mut changed, before) = (std::mem::take(&mut self.changed), to.len());
        if as_patch {
            changed.sort_unstable();
            changed.dedup();
            for name in &changed {
                self.entries.get_mut(name).into_iter().for_each(|slot| slot.is_listed = false);
            }
            let changes = Vec::from_iter(changed.iter().map(|name| (name, self.get(name))));
            record::append_value(&changes, form, to)?;
        } else {
            self.entries.values_mut().for_each(|slot| slot.is_listed = false);
            self.encode(form, to)?;
        }
        let elements = if as_patch { changed.len() } else { self.len() };
        self.stored.note(saved, as_patch, elements, to.len() - before);
        Ok(())
    }

    fn decode(bytes: &mut &[u8], saved: &mut SaveId) -> Result<Self> {
        let before = bytes.len();
        let mut map = Self { entries: record::take_value(bytes)?, ..Self::default() };
        map.stored.note(saved, false, map.entries.len(), before - bytes.len());
        Ok(map)
    }

    fn apply_patch(&mut self, patch: &[u8]) -> Result<()> {
        let changes: Vec<(K, Option<V>)> = record::deserialize(patch)?;
        self.stored.add_patch(changes.len(), patch.len());
        for (name, value) in changes {
            match value {
                Some(value) => self.entries.insert(name, value.into()),
                None => self.entries.remove(&name),
            };
        }
        Ok(())
    }

    fn check_patch(patch: &[u8]) -> Result<()> {
        record::deserialize::<Vec<(K, Option<V>)>>(patch).map(drop)
    }

    fn footprint(&self) -> Estimate {
        let sample = self.iter().map(|(name, value)| footprint::of(name) + footprint::of(value));
        let mut estimate = footprint::of_elements(sample, self.len());
        estimate.bytes += footprint::map_capacity(self.len()) * size_of::<(K, Slot<V>)>();
        estimate
    }
}
