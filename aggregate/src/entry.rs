//! The one record type of `run`. It is saved in checkpoints, so its layout must not change.

use resurge::{Encoder, Error, ErrorKind, Record, Result};

use super::number::Number;

/// Neither byte occurs in UTF-8, so no text can be mistaken for them.
pub(crate) const CELL_END: u8 = 0xFF;
const ASIDE: u8 = 0xFE;

const MISSING: u8 = 0;
const SMALL_INTEGER: u8 = 1;
const ANY_NUMBER: u8 = 2;

/// Why a row counts in no aggregate.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Aside {
    Rejected,
    Late,
}

impl Aside {
    pub(crate) const ALL: [Self; 2] = [Self::Rejected, Self::Late];

    pub(crate) fn folder(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Late => "late",
        }
    }
}

pub(crate) struct Entries;

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    /// The key columns as cells. On the way to its key's task, the start of its window follows.
    pub key: &'a [u8],
    /// The row's packed values on the way to its key's task, and the aggregates as cells after.
    /// With a lateness, the values are followed by the cells that the row would have as a late one.
    pub body: &'a [u8],
}

impl<'a> Entry<'a> {
    /// A row on its way to a subfolder. Its body is the cells to write there.
    pub(crate) fn set_aside(aside: Aside, body: &'a [u8]) -> Self {
        let key = match aside {
            Aside::Rejected => &[ASIDE, 0],
            Aside::Late => &[ASIDE, 1],
        };
        Self { key, body }
    }

    #[inline]
    pub(crate) fn aside(&self) -> Option<Aside> {
        let &[ASIDE, index] = self.key else { return None };
        Aside::ALL.get(usize::from(index)).copied()
    }

    #[inline]
    pub(crate) fn values(&self) -> impl Iterator<Item = Option<Number>> + use<'a> {
        let mut rest = self.body;
        std::iter::from_fn(move || take_value(&mut rest))
    }

    pub(crate) fn after_values(&self, count: usize) -> &'a [u8] {
        let mut rest = self.body;
        (0..count).for_each(|_| _ = take_value(&mut rest));
        rest
    }
}

#[inline]
fn take_value(bytes: &mut &[u8]) -> Option<Option<Number>> {
    Some(match take(bytes)? {
        [MISSING] => None,
        [SMALL_INTEGER] => {
            Some(Number { digits: i32::from_le_bytes(take(bytes)?).into(), exponent: 0 })
        }
        _ => {
            let digits = i128::from_le_bytes(take(bytes)?);
            Some(Number { digits, exponent: i32::from_le_bytes(take(bytes)?) })
        }
    })
}

#[inline]
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*first)
}

#[inline]
pub(crate) fn push_value(value: Option<Number>, to: &mut Vec<u8>) {
    let Some(Number { digits, exponent }) = value else { return to.push(MISSING) };
    match i32::try_from(digits) {
        Ok(integer) if exponent == 0 => {
            to.push(SMALL_INTEGER);
            to.extend_from_slice(&integer.to_le_bytes());
        }
        _ => {
            to.push(ANY_NUMBER);
            to.extend_from_slice(&digits.to_le_bytes());
            to.extend_from_slice(&exponent.to_le_bytes());
        }
    }
}

#[inline]
pub(crate) fn push_cell(text: &str, to: &mut Vec<u8>) {
    to.extend_from_slice(text.as_bytes());
    to.push(CELL_END);
}

/// The texts of cells that lie end to end.
pub(crate) fn cells(bytes: &[u8]) -> impl Iterator<Item = &str> {
    bytes.utf8_chunks().map(|chunk| chunk.valid())
}

impl Record for Entries {
    type View<'a> = Entry<'a>;

    #[inline]
    fn encode(entry: &Entry<'_>, to: &mut Encoder<'_>) -> Result<()> {
        to.put(&(entry.key.len() as u32).to_le_bytes());
        to.put(entry.key);
        to.put(entry.body);
        Ok(())
    }

    #[inline]
    fn decode(mut bytes: &[u8]) -> Result<Entry<'_>> {
        let key_bytes = take(&mut bytes).map(u32::from_le_bytes);
        let parts = key_bytes.and_then(|length| bytes.split_at_checked(length as usize));
        let (key, body) =
            parts.ok_or_else(|| Error::new(ErrorKind::Codec, "a row is cut short"))?;
        Ok(Entry { key, body })
    }
}
