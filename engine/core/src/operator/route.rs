//! Ends a chain by encoding each record into the channel that its hash picks.

use std::rc::Rc;

use super::out::{BatchInterrupt, Chain, Push, Tail, Visit};
use crate::channel::Exchange;
use crate::error::Result;
use crate::ids::KeyHash;
use crate::record::{Encoder, Encoding, Record};
use crate::schema::{Decode, Forms, StoredType};

pub(crate) struct Route<H> {
    pub hash: H,
    pub writer: RecordWriter,
}

/// The part of a route that does not depend on its types.
pub(crate) struct RecordWriter {
    exchange: Exchange,
    /// Whether a record is first tried in the compact form.
    is_quick: bool,
    has_written: bool,
    name: String,
    forms: Box<Forms>,
    /// `None` if the receiver sets aside what it cannot read.
    decode: Option<Decode>,
    needs_checks: bool,
    interrupt: Rc<BatchInterrupt>,
}

impl RecordWriter {
    pub(crate) fn new(
        exchange: Exchange,
        records: &StoredType,
        sets_aside: bool,
        interrupt: Rc<BatchInterrupt>,
    ) -> Self {
        Self {
            exchange,
            is_quick: false,
            has_written: false,
            name: records.shape.name.clone(),
            forms: records.forms(),
            decode: (!sets_aside).then_some(records.decode),
            needs_checks: records.needs_checks(),
            interrupt,
        }
    }

    /// For a task's first record, one that is described, and one that does not fit the open segment.
    #[inline(never)]
    fn write_slowly(
        &mut self,
        hash: KeyHash,
        encode: &dyn Fn(&mut Encoder<'_>) -> Result<()>,
    ) -> Result<()> {
        if self.interrupt.has_failed() {
            // The task has failed, perhaps in this very channel, so drop its further output.
            return Ok(());
        }
        let record = Encoding { name: &self.name, forms: &self.forms, encode };
        let check = || {
            let (Some(decode), mut bytes) = (self.decode, Vec::new()) else { return Ok(()) };
            record.append(&mut bytes).and_then(|()| decode(&bytes))
        };
        // A codec that does not work at all is found here, at once.
        if !std::mem::replace(&mut self.has_written, true) {
            check()?;
            self.is_quick = self.forms.is_empty();
        }
        let output = self.exchange.route(hash);
        let Some(measured) = output.write_or_measure(hash, record)? else { return Ok(()) };
        // The batch ends, so that the task sees whether its outputs still have room.
        self.interrupt.raise();
        // A checkpoint reads back the whole records that it saves, but cannot do so for fragments.
        if self.needs_checks && measured.has_serialized && output.needs_fragments(measured.bytes) {
            check()?;
        }
        output.write_beyond(hash, record, measured.bytes)
    }
}

impl<T: Record, H: FnMut(&T::View<'_>) -> Result<KeyHash>> Push<T> for Route<H> {
    #[inline(always)]
    fn push(&mut self, view: T::View<'_>) {
        let writer = &mut self.writer;
        let written = (self.hash)(&view).and_then(|hash| {
            if writer.is_quick && writer.exchange.route(hash).try_write::<T>(hash, &view)? {
                return Ok(());
            }
            writer.write_slowly(hash, &|to| T::encode(&view, to))
        });
        if let Err(error) = written {
            writer.interrupt.fail(error);
        }
    }
}

impl<H> Chain for Route<H> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        visit(Tail::Exchange(&mut self.writer.exchange))
    }
}
