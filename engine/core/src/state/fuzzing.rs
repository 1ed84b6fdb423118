//! The readers of stored state without their files, for the fuzz targets.

use serde::de::DeserializeOwned;

use super::codec::ItemCodec;
use super::item::{survey, take_record};
use super::layer::Node;
use super::{StateValue, Times, Value, Written};
use crate::error::Result;
use crate::ids::KeyHash;
use crate::record::{self, frame::malformed};
use crate::schema::{Changes, History, Versions};
use crate::store::page::PageKind;

/// Reads a page of records, as a compaction and a lookup do. Gives the number of keys.
pub fn read_records<K: DeserializeOwned, S: StateValue>(mut page: &[u8]) -> Result<usize> {
    let mut keys = 0;
    while !page.is_empty() {
        let (_, mut body) = take_record(&mut page)?;
        survey(body, |_, _| {})?;
        while !body.is_empty() {
            Value::<S, Times, Written>::decode::<K>(&mut body, &ItemCodec::default())?;
            keys += 1;
        }
    }
    Ok(keys)
}

/// Searches a leaf or a branch that lies at `offset`, and gives the offset of the page below.
pub fn search_index(is_leaf: bool, page: &[u8], offset: u64, hash: KeyHash) -> Result<u64> {
    let kind = if is_leaf { PageKind::Leaf } else { PageKind::Branch };
    Ok(Node::decode(kind, page, offset)?.page_from(hash).offset)
}

/// What a manifest stores of a type that has never changed, and what a layer stores of the value.
pub fn store_value<S: StateValue>(value: &S) -> Result<[Vec<u8>; 2]> {
    let (stored, mut bytes) = (S::stored_type(), Vec::new());
    value.encode(stored.form(), &mut bytes)?;
    Ok([record::to_bytes(&Versions::first(&stored.shape, Changes::default()).history)?, bytes])
}

/// Reads a stored history, and the value after it, as a program whose type is now `S` would.
pub fn read_older_value<S: StateValue>(mut bytes: &[u8]) -> Result<S> {
    let history = record::take(&mut bytes).ok().filter(History::is_well_formed);
    let history = history.ok_or_else(malformed)?;
    let versions = history.upgrade(&S::stored_type().shape, Changes::default(), |_| true);
    let (versions, mut scratch) = (versions.map_err(|_| malformed())?, Vec::new());
    let mut value = versions.current(history.latest.number, bytes, &mut scratch)?;
    S::decode(&mut value, &mut Default::default())
}
