//! Writes the oldest frozen epoch as a layer.

use std::rc::Rc;
use std::task::Poll;

use super::journal::Encoded;
use super::layer::{LayerFile, LayerWriter};
use super::table::ErasedTable;
use crate::error::Result;

pub(super) struct Flush {
    writer: LayerWriter,
    /// One group's records in hash order, and how many of its pieces have been written.
    group: Encoded,
    written: usize,
    has_ended: bool,
}

impl Flush {
    pub(super) fn new(writer: LayerWriter) -> Self {
        Self { writer, group: Encoded::default(), written: 0, has_ended: false }
    }

    /// Encodes whole groups until about `budget` bytes are done. Gives the layer once it is durable.
    /// Sets `moved` if it got anywhere.
    pub(super) fn poll(
        &mut self,
        table: &mut dyn ErasedTable,
        mut budget: usize,
        moved: &mut bool,
    ) -> Result<Poll<Option<Rc<LayerFile>>>> {
        while !self.has_ended {
            if self.written < self.group.index.len() {
                if !self.writer.has_room()? {
                    return Ok(Poll::Pending);
                }
                self.write_record()?;
            } else if budget == 0 {
                return Ok(Poll::Pending);
            } else if table.encode_next_group(&mut self.group)? {
                self.group.index.sort_unstable_by_key(|(hash, _)| *hash);
                self.written = 0;
                budget = budget.saturating_sub(self.group.bytes.len() + 8 * self.group.index.len());
            } else {
                self.has_ended = true;
            }
            *moved = true;
        }
        self.writer.poll_finish(moved)
    }

    #[inline]
    fn write_record(&mut self) -> Result<()> {
        let Encoded { bytes, index } = &self.group;
        let (hash, ref first) = index[self.written];
        let pieces = &index[self.written..];
        let count = pieces.iter().take_while(|(other, _)| *other == hash).count();
        self.written += count;
        if count == 1 {
            return self.writer.add(hash, &bytes[first.clone()]);
        }
        let pieces: Vec<_> =
            pieces[..count].iter().map(|(_, range)| &bytes[range.clone()]).collect();
        self.writer.add(hash, &pieces.concat())
    }
}
