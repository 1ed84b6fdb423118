//! What a key maps to, and how that becomes an item.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::footprint;
use super::item::{Item, append_item};
use super::times::KeyTimers;
use crate::error::{Error, ErrorKind, Result};
use crate::record::{self, frame};

/// What a key's [`State`](crate::State) can hold: any owned serde type, a [`List`](crate::List) or a
/// [`Map`](crate::Map).
pub trait StateValue: Persist {}

impl<S: Persist> StateValue for S {}

/// Not exported, so that it is free to change.
pub trait Persist: Sized + 'static {
    /// Kept beside the value, to recognise the very value that was last saved for the key.
    type Saved: Default;
    /// Whether it is ever saved as a patch.
    const PATCHES: bool = false;

    /// Whether what is stored for the key, and a patch, would make this value.
    fn can_patch(&self, _saved: &Self::Saved) -> bool {
        false
    }

    fn encode(&mut self, saved: &mut Self::Saved, as_patch: bool, to: &mut Vec<u8>) -> Result<()>;
    fn decode(bytes: &mut &[u8], saved: &mut Self::Saved) -> Result<Self>;

    fn apply_patch(&mut self, _patch: &[u8]) -> Result<()> {
        let message = "the stored state is a `List` or a `Map`, and this operator's is not";
        Err(Error::new(ErrorKind::Mismatch, message).with_hint("keep the state's type as it was"))
    }

    /// An estimate of its bytes on the heap, and the work that the estimate took.
    fn footprint(&self) -> footprint::Estimate;
}

impl<S: Serialize + DeserializeOwned + 'static> Persist for S {
    type Saved = ();

    #[inline]
    fn encode(&mut self, (): &mut (), _: bool, to: &mut Vec<u8>) -> Result<()> {
        record::append(self, to)
    }

    #[inline]
    fn decode(bytes: &mut &[u8], (): &mut ()) -> Result<Self> {
        record::take(bytes)
    }

    fn footprint(&self) -> footprint::Estimate {
        footprint::of(self)
    }
}

/// One key's state and timers. An empty value is not kept.
pub struct Value<S: Persist, T> {
    pub state: Option<S>,
    pub timers: T,
    saved: S::Saved,
}

impl<S: Persist, T: Default> Default for Value<S, T> {
    #[inline]
    fn default() -> Self {
        Self { state: None, timers: T::default(), saved: S::Saved::default() }
    }
}

impl<S: Persist, T: KeyTimers> Value<S, T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.state.is_none() && self.timers.is_empty()
    }

    /// Makes the next save a whole one.
    #[inline]
    pub(super) fn forget_saved(&mut self) {
        self.saved = S::Saved::default();
    }

    /// Appends the key's item: a patch, if one will do.
    #[inline]
    pub(super) fn encode(&mut self, key: &impl Serialize, to: &mut Vec<u8>) -> Result<()> {
        let Self { state, timers, saved } = self;
        let is_patch = state.as_ref().is_some_and(|state| state.can_patch(saved));
        append_item(
            (state.is_some(), is_patch),
            || timers.iter(),
            to,
            |to| {
                if !is_patch {
                    record::append(key, to)?;
                    *saved = S::Saved::default();
                }
                state.as_mut().map_or(Ok(()), |state| state.encode(saved, is_patch, to))
            },
        )
    }

    /// Takes a key's item, and the patches after it, off the front of `body`.
    #[inline]
    pub(super) fn decode<K: DeserializeOwned>(body: &mut &[u8]) -> Result<(K, Self)> {
        let mut item = Item::take(body)?;
        if item.is_patch {
            return Err(frame::malformed());
        }
        let (mut bytes, mut saved) = (item.bytes, S::Saved::default());
        let key = record::take(&mut bytes)?;
        let mut state = item.has_state.then(|| S::decode(&mut bytes, &mut saved)).transpose()?;
        record::expect_end::<(K, S)>(bytes)?;
        while super::item::needs_older(body) {
            item = Item::take(body)?;
            state.as_mut().ok_or_else(frame::malformed)?.apply_patch(item.bytes)?;
        }
        Ok((key, Self { state, timers: T::from_stored(item.times())?, saved }))
    }

    /// Takes a value of format 1 off the front of `bytes`.
    pub(super) fn take_legacy(bytes: &mut &[u8]) -> Result<Self> {
        let has_state: bool = record::take(bytes)?;
        let state = has_state.then(|| S::decode(bytes, &mut S::Saved::default())).transpose()?;
        Ok(Self { state, timers: T::take_legacy(bytes)?, saved: S::Saved::default() })
    }

    pub(super) fn footprint(&self) -> footprint::Estimate {
        let mut estimate = self.state.as_ref().map(S::footprint).unwrap_or_default();
        estimate.bytes += self.timers.heap_bytes();
        estimate
    }
}
