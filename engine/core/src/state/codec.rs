//! How one operator's keys and values are written, and what reads those of its earlier types.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::item::{Item, needs_older, take_record};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::KeyHash;
use crate::metrics::Rare;
use crate::record;
use crate::schema::{Form, Versions};

/// The default suits plain types that have never changed.
#[derive(Clone, Default)]
pub(crate) struct ItemCodec {
    pub operator: String,
    pub key_form: Form,
    pub state_form: Form,
    /// Whether all that is written must be read back before a checkpoint can hold it (I17).
    pub needs_checks: bool,
    /// The version of the program's own type.
    pub version: u32,
    /// Present while values of older versions may be stored.
    pub older: Option<Arc<Versions>>,
}

impl ItemCodec {
    /// The item's value or patch, as the program's type reads it.
    #[inline]
    pub(super) fn current<'a>(
        &self,
        item: &Item<'_>,
        bytes: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        if item.version == self.version { Ok(bytes) } else { self.convert(item, bytes, scratch) }
    }

    #[inline(never)]
    fn convert<'a>(
        &self,
        item: &Item<'_>,
        bytes: &'a [u8],
        to: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        let versions = self.older.as_ref().ok_or_else(record::frame::malformed)?;
        Rare::StateConverted.reached();
        Rare::PatchConverted.reached_if(item.is_patch);
        match item.is_patch {
            true => versions.current_patch(item.version, bytes, to),
            false => versions.current(item.version, bytes, to),
        }
    }

    /// For a stored key that is not where its hash says.
    #[cold]
    pub(super) fn changed_key<K: ?Sized>(&self) -> Error {
        let (operator, name) = (&self.operator, std::any::type_name::<K>());
        let message = format!("the stored state of {operator:?} was not keyed by `{name}`");
        Error::new(ErrorKind::Mismatch, message)
            .with_hint("keep the key's type as it was, and make it read back as it is written")
    }
}

/// For a record whose key is not the one by which it was sent.
#[cold]
pub(crate) fn changed_key_function(operator: &str, key: &str) -> Error {
    let message =
        format!("a record that was sent to {operator:?} under another key now has the key {key}");
    Error::new(ErrorKind::Mismatch, message).with_hint(
        "a key must depend on the record alone; to change its function, start from a savepoint of \
         the old program, which holds no records",
    )
}

/// Takes a key off the front of an item's bytes.
#[inline]
pub(super) fn take_key<K: DeserializeOwned>(is_described: bool, bytes: &mut &[u8]) -> Result<K> {
    if !is_described {
        return record::take(bytes);
    }
    let mut rest = *bytes;
    let key = record::take_described(&mut rest);
    *bytes = rest;
    key
}

/// Passes over a key whose type has been erased.
pub(crate) type SkipKey = fn(bool, &mut &[u8]) -> Result<()>;

pub(crate) fn skip_key<K: DeserializeOwned>(is_described: bool, bytes: &mut &[u8]) -> Result<()> {
    take_key::<K>(is_described, bytes).map(drop)
}

/// The version of a value's type, and the value's bytes.
type VersionedValue<'a> = (u32, &'a [u8]);

/// Takes a bucket off the front of a page of records. Gives its hash, and the version and the bytes
/// of each whole value in it that no patch changes.
pub(crate) fn take_values<'a>(
    records: &mut &'a [u8],
    skip_key: SkipKey,
) -> Result<(KeyHash, Vec<VersionedValue<'a>>)> {
    let ((hash, mut body), mut values) = (take_record(records)?, Vec::new());
    while !body.is_empty() {
        let mut item = Item::take(&mut body)?;
        if item.has_state && !item.is_patch && !needs_older(body) {
            skip_key(item.is_key_described, &mut item.bytes)?;
            values.push((item.version, item.bytes));
        }
    }
    Ok((hash, values))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_said_to_be_described_and_is_not_is_refused() {
        assert!(take_key::<u64>(true, &mut &[7][..]).is_err());
    }
}
