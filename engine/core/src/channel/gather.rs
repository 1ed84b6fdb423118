//! Reassembles a large record by copying, so that each of its segments can be released at once.

use std::cell::RefCell;
use std::rc::Rc;

use crate::error::Result;
use crate::io::{Io, Scratch};
use crate::metrics::Rare;
use crate::record::MAX_RECORD_BYTES;
use crate::record::frame::{self, FragmentPosition};
use crate::store::ExtentWriter;

/// From this many segments' worth, which is 5 MiB, a record is gathered in a mapped spill file.
const IN_FILE_SEGMENTS: usize = 160;

pub(crate) struct Gatherer {
    io: Io,
    partial: Option<Prefix>,
    /// A buffer of up to `keep_bytes` is kept for the next record.
    spare: Option<Scratch>,
    keep_bytes: usize,
}

/// The part of a record that has arrived: its bytes before `next`. Those never change, so a
/// checkpoint can share the buffer.
#[derive(Clone)]
pub(crate) struct Prefix {
    buffer: Rc<RefCell<Scratch>>,
    next: FragmentPosition,
    saved: usize,
}

impl Gatherer {
    pub(crate) fn new(io: Io, keep_bytes: usize) -> Self {
        Self { io, partial: None, spare: None, keep_bytes }
    }

    /// Adds a fragment. If it completes the record, passes that to `whole` and returns true.
    pub(crate) fn add(
        &mut self,
        place: FragmentPosition,
        bytes: &[u8],
        whole: impl FnOnce(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        let mut prefix = match self.partial.take() {
            Some(prefix) => prefix,
            None => self.begin(place)?,
        };
        let end = place.offset + bytes.len();
        if prefix.next != place || end > place.total {
            return Err(frame::malformed());
        }
        prefix.buffer.borrow_mut()[place.offset..end].copy_from_slice(bytes);
        prefix.next.offset = end;
        if end < place.total {
            self.partial = Some(prefix);
            return Ok(false);
        }
        whole(&prefix.buffer.borrow()[..end])?;
        let buffer = Rc::into_inner(prefix.buffer).map(RefCell::into_inner);
        self.spare = buffer.filter(|buffer| buffer.len() <= self.keep_bytes);
        Ok(true)
    }

    /// A copy of the record that this fragment would complete.
    pub(super) fn joined_with(&self, place: FragmentPosition, last: &[u8]) -> Result<Vec<u8>> {
        match &self.partial {
            Some(prefix) if prefix.next == place => {
                Ok([&prefix.buffer.borrow()[..place.offset], last].concat())
            }
            None if place.offset == 0 => Ok(last.to_vec()),
            _ => Err(frame::malformed()),
        }
    }

    pub(crate) fn prefix(&self) -> Option<Prefix> {
        self.partial.clone()
    }

    /// Fails if the stream has ended in the middle of a record.
    pub(crate) fn end(&self) -> Result<()> {
        if self.partial.is_some() { Err(frame::malformed()) } else { Ok(()) }
    }

    fn begin(&mut self, place: FragmentPosition) -> Result<Prefix> {
        if place.total > MAX_RECORD_BYTES {
            return Err(frame::malformed());
        }
        let buffer = match self.spare.take().filter(|spare| spare.len() >= place.total) {
            Some(spare) => spare,
            None if place.total >= IN_FILE_SEGMENTS * self.io.block_bytes() => {
                Rare::GatheredInFile.reached();
                self.io.scratch(place.total)?
            }
            None => Box::new(vec![0; place.total]),
        };
        let next = FragmentPosition { offset: 0, ..place };
        Ok(Prefix { buffer: Rc::new(RefCell::new(buffer)), next, saved: 0 })
    }
}

impl Prefix {
    /// Copies the next piece into a checkpoint, and says whether there was room for any.
    pub(crate) fn save_piece(&mut self, writer: &mut ExtentWriter) -> bool {
        let place = FragmentPosition { offset: self.saved, ..self.next };
        let copied = writer.copy_piece(place, &self.buffer.borrow()[self.saved..self.next.offset]);
        self.saved += copied;
        copied > 0
    }

    pub(crate) fn is_saved(&self) -> bool {
        self.saved == self.next.offset
    }
}
