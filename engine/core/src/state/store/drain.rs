//! At the end of input, goes through the keys that are only in the layers (I16).

use std::task::Poll;

use super::StateStore;
use crate::error::Result;
use crate::ids::KeyHash;
use crate::metrics::Rare;
use crate::state::layer::Merge;
use crate::state::table::ErasedTable;

pub(super) enum Drain {
    /// The table's own entries go first.
    Resident,
    /// Their deletions are being flushed. Then the layers say exactly which keys are left.
    Flushing,
    Stored(Merge),
}

impl Drain {
    pub(super) fn has_not_begun(&self) -> bool {
        matches!(self, Self::Resident)
    }
}

impl StateStore {
    /// For a table that has no entry left: loads the next stored bucket, which the caller must empty
    /// at once. Gives `None` when no key is left anywhere.
    pub(crate) fn poll_drain(
        &mut self,
        table: &mut dyn ErasedTable,
    ) -> Result<Poll<Option<KeyHash>>> {
        debug_assert!(table.entries() == 0 && !self.is_warming());
        if table.is_complete() {
            return Ok(Poll::Ready(None));
        }
        if !matches!(self.drain, Drain::Stored(_)) {
            self.drain = Drain::Flushing;
            self.cancel_lookups();
            // After a flush that failed, this starts another.
            if self.freeze(table)? > table.journal().durable() {
                return Ok(Poll::Pending);
            }
            self.drain = Drain::Stored(Merge::new(self.layers.to_vec()));
        }
        let Drain::Stored(merge) = &mut self.drain else { unreachable!("it has just been set") };
        let Poll::Ready(next) = merge.poll_next()? else { return Ok(Poll::Pending) };
        let Some((hash, body)) = next else {
            self.drain = Drain::Flushing;
            table.set_complete(true);
            return Ok(Poll::Ready(None));
        };
        if !body.is_empty() {
            Rare::StoredKeyDrained.reached();
            table.load(hash, body)?;
        }
        Ok(Poll::Ready(Some(hash)))
    }
}
