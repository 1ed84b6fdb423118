//! The key of `run`. Checkpoints store it, and the engine hashes it, as plain bytes.

use std::borrow::Borrow;

use bytemuck::TransparentWrapper;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

#[derive(PartialEq, Eq, TransparentWrapper)]
#[repr(transparent)]
pub(crate) struct Key(pub [u8]);

/// A short key lies in the table's own entry, which saves an allocation and a cache miss.
pub(crate) struct OwnedKey(SmallVec<[u8; 16]>);

impl OwnedKey {
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl Key {
    #[inline]
    pub(crate) fn new(bytes: &[u8]) -> &Self {
        Self::wrap_ref(bytes)
    }
}

impl ToOwned for Key {
    type Owned = OwnedKey;

    #[inline]
    fn to_owned(&self) -> OwnedKey {
        OwnedKey(SmallVec::from_slice(&self.0))
    }
}

impl Borrow<Key> for OwnedKey {
    #[inline]
    fn borrow(&self) -> &Key {
        Key::new(&self.0)
    }
}

impl Serialize for Key {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl Serialize for OwnedKey {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for OwnedKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Key::new(bytes).to_owned())
    }
}
