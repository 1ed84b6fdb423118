//! What a key maps to, and how that becomes an item.

use std::cell::Cell;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::codec::{ItemCodec, take_key};
use super::expiry::{Moment, WriteTime};
use super::footprint;
use super::item::{Item, append_item, needs_older};
use super::times::KeyTimers;
use crate::error::{Error, ErrorKind, Result};
use crate::record::{self, frame};
use crate::schema::{Form, StoredType};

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

    fn stored_type() -> StoredType;

    /// Writes the whole value, and does not count that as a save.
    fn encode(&self, form: Form, to: &mut Vec<u8>) -> Result<()>;

    #[inline]
    fn save(
        &mut self,
        _saved: &mut Self::Saved,
        _as_patch: bool,
        form: Form,
        to: &mut Vec<u8>,
    ) -> Result<()> {
        self.encode(form, to)
    }

    fn decode(bytes: &mut &[u8], saved: &mut Self::Saved) -> Result<Self>;

    fn apply_patch(&mut self, _patch: &[u8]) -> Result<()> {
        let message = "the stored state is a `List` or a `Map`, and this operator's is not";
        Err(Error::new(ErrorKind::Mismatch, message).with_hint("keep the state's type as it was"))
    }

    /// Fails if the patch cannot be decoded.
    fn check_patch(_patch: &[u8]) -> Result<()> {
        Ok(())
    }

    /// An estimate of its bytes on the heap, and the work that the estimate took.
    fn footprint(&self) -> footprint::Estimate;
}

impl<S: Serialize + DeserializeOwned + 'static> Persist for S {
    type Saved = ();

    fn stored_type() -> StoredType {
        record::stored_type::<S>()
    }

    #[inline]
    fn encode(&self, form: Form, to: &mut Vec<u8>) -> Result<()> {
        record::append_value(self, form, to).map(drop)
    }

    #[inline]
    fn decode(bytes: &mut &[u8], (): &mut ()) -> Result<Self> {
        record::take_value(bytes)
    }

    fn footprint(&self) -> footprint::Estimate {
        footprint::of(self)
    }
}

/// One key's state and timers. An empty value is not kept.
pub struct Value<S: Persist, T, W = ()> {
    pub state: Option<S>,
    pub timers: T,
    written: W,
    saved: S::Saved,
}

/// One call of an operator on a value whose state may expire.
pub(crate) struct Access<'a> {
    changed: &'a Cell<bool>,
    /// Present if writes must be told from changes to timers, which do not keep state alive.
    written: Option<Cell<bool>>,
    now: i64,
}

impl Access<'_> {
    /// Must be set if the state is changed.
    #[inline(always)]
    pub(crate) fn written(&self) -> &Cell<bool> {
        self.written.as_ref().unwrap_or(self.changed)
    }
}

impl<S: Persist, T: Default, W: Default> Default for Value<S, T, W> {
    #[inline]
    fn default() -> Self {
        Self {
            state: None,
            timers: T::default(),
            written: W::default(),
            saved: S::Saved::default(),
        }
    }
}

impl<S: Persist, T: KeyTimers, W: WriteTime> Value<S, T, W> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.state.is_none() && self.timers.is_empty()
    }

    #[inline(always)]
    pub(crate) fn has_expired(&self, until: i64) -> bool {
        self.written.get().is_some_and(|written| written <= until)
    }

    /// Whether it has state that has expired, or that has no time yet.
    #[inline]
    pub(super) fn needs_sweep(&self, until: i64) -> bool {
        self.written.get().is_none_or(|written| written <= until) && self.state.is_some()
    }

    /// Drops the state if it has expired.
    #[inline(always)]
    pub(crate) fn begin_access<'a>(
        &mut self,
        moment: Moment,
        changed: &'a Cell<bool>,
    ) -> Access<'a> {
        if self.has_expired(moment.expired_until) && self.state.take().is_some() {
            changed.set(true);
        }
        Access { changed, written: W::IS_KEPT.then(Cell::default), now: moment.now }
    }

    /// Notes the time of a write. State that has no time yet counts as written now.
    #[inline(always)]
    pub(crate) fn end_access(&mut self, access: Access<'_>) {
        let Some(written) = access.written else { return };
        if written.get() || (self.written.get().is_none() && self.state.is_some()) {
            self.written = W::from_stored(self.written.get().max(Some(access.now)));
            access.changed.set(true);
        }
    }

    /// Makes the next save a whole one.
    #[inline]
    pub(crate) fn forget_saved(&mut self) {
        self.saved = S::Saved::default();
    }

    /// Appends the key's item: a patch, if one will do.
    #[inline]
    pub(super) fn encode(
        &mut self,
        key: &impl Serialize,
        codec: &ItemCodec,
        to: &mut Vec<u8>,
    ) -> Result<()> {
        let Self { state, timers, written, saved } = self;
        let is_patch = state.as_ref().is_some_and(|state| state.can_patch(saved));
        append_item(
            (state.is_some(), is_patch, codec.version),
            (|domain| timers.iter(domain), written.get()),
            to,
            |to| {
                let mut is_key_described = false;
                if !is_patch {
                    is_key_described = record::append_value(key, codec.key_form, to)?;
                    *saved = S::Saved::default();
                }
                if let Some(state) = state {
                    state.save(saved, is_patch, codec.state_form, to)?;
                }
                Ok(is_key_described)
            },
        )
    }

    /// Takes a key's item, and the patches after it, off the front of `body`.
    #[inline]
    pub(super) fn decode<K: DeserializeOwned>(
        body: &mut &[u8],
        codec: &ItemCodec,
    ) -> Result<(K, Self)> {
        let mut item = Item::take(body)?;
        if item.is_patch {
            return Err(frame::malformed());
        }
        let (mut bytes, mut saved, mut scratch) = (item.bytes, S::Saved::default(), Vec::new());
        let (key, mut state) = (take_key(item.is_key_described, &mut bytes)?, None);
        if item.has_state {
            bytes = codec.current(&item, bytes, &mut scratch)?;
            state = Some(S::decode(&mut bytes, &mut saved)?);
        }
        record::expect_end::<(K, S)>(bytes)?;
        // A patch has the version of what it changes, so an older value is next saved whole.
        if item.version != codec.version {
            saved = S::Saved::default();
        }
        while needs_older(body) {
            item = Item::take(body)?;
            let patch = codec.current(&item, item.bytes, &mut scratch)?;
            state.as_mut().ok_or_else(frame::malformed)?.apply_patch(patch)?;
        }
        let timers = T::from_stored(|domain| item.times(domain))?;
        Ok((key, Self { state, timers, written: W::from_stored(item.written), saved }))
    }

    /// Takes a value of format 1 off the front of `bytes`.
    pub(super) fn take_legacy(bytes: &mut &[u8]) -> Result<Self> {
        let has_state: bool = record::take(bytes)?;
        let state = has_state.then(|| S::decode(bytes, &mut S::Saved::default())).transpose()?;
        Ok(Self { state, timers: T::take_legacy(bytes)?, ..Self::default() })
    }

    pub(super) fn footprint(&self) -> footprint::Estimate {
        let mut estimate = self.state.as_ref().map(S::footprint).unwrap_or_default();
        estimate.bytes += self.timers.heap_bytes();
        estimate
    }
}
