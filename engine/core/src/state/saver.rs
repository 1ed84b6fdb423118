//! Writes one snapshot of a table, in steps that are short whatever its size.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::table::Stored;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{GroupRange, KeyHash};
use crate::record::MAX_RECORD_BYTES;
use crate::record::frame::FragmentPosition;
use crate::store::{Extent, ExtentWriter};

/// A step encodes a byte for every so many nanoseconds since the last, which takes up to half as
/// long. So a core that keeps up with its input is hardly delayed, and a busy one still gets done.
const NANOS_PER_BYTE: u128 = 32;
const STEP_BYTES: RangeInclusive<u128> = 2 << 10..=32 << 10;
/// A run ends at each multiple of this many groups, so that a rescaled task reads little beyond
/// its share. Runs shorter than `EXTENT_BLOCKS_MIN` would only add padding.
const EXTENT_GROUPS: usize = 32;
const EXTENT_BLOCKS_MIN: u64 = 4;
/// A snapshot within an eighth of a block, which is 4 KiB, travels in the acknowledgement.
const INLINE_BLOCK_SHARE: usize = 8;

pub(super) struct Saver {
    writer: ExtentWriter,
    inline_bytes_max: usize,
    window: GroupRange,
    /// The groups not yet encoded.
    groups: GroupRange,
    extent_start: usize,
    /// The latest group's record, and how much of it has been copied out.
    record: Vec<u8>,
    copied: usize,
    output: Written,
    ended: bool,
    stepped_at: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Written {
    pub extents: Vec<Extent>,
    pub inline: Option<Vec<u8>>,
    pub bytes: u64,
}

impl Saver {
    pub(super) fn new(
        writer: ExtentWriter,
        groups: GroupRange,
        window: GroupRange,
        block_bytes: usize,
    ) -> Self {
        Self {
            writer,
            inline_bytes_max: block_bytes / INLINE_BLOCK_SHARE,
            window,
            groups,
            extent_start: groups.start,
            record: Vec::new(),
            copied: 0,
            output: Written::default(),
            ended: false,
            stepped_at: None,
        }
    }

    pub(super) fn window(&self) -> GroupRange {
        self.window
    }

    /// Gives the result once it is durable. Sets `moved` if it got anywhere.
    pub(super) fn poll(
        &mut self,
        table: &mut dyn Stored,
        now: Duration,
        moved: &mut bool,
    ) -> Result<Option<Written>> {
        let mut budget =
            step_bytes(now.saturating_sub(self.stepped_at.replace(now).unwrap_or(now)));
        while !self.ended && self.writer.poll_ready()? {
            if self.copied < self.record.len() {
                let hash = KeyHash::first_in(self.groups.start - 1);
                let place =
                    FragmentPosition { hash, offset: self.copied, total: self.record.len() };
                match self.writer.copy_piece(place, &self.record[self.copied..]) {
                    0 => break,
                    bytes => self.copied += bytes,
                }
            } else if self.groups.count() == 0 {
                table.journal().end_snapshot();
                self.output.inline = self.writer.take_inline(self.inline_bytes_max);
                self.cut();
                self.ended = true;
            } else if budget > 0 {
                self.encode_next(table)?;
                budget = budget.saturating_sub(self.record.len());
            } else {
                break;
            }
            *moved = true;
        }
        let durable = self.ended && self.writer.poll_durable()?;
        self.output.bytes = self.writer.written_bytes();
        Ok(durable.then(|| std::mem::take(&mut self.output)))
    }

    fn encode_next(&mut self, table: &mut dyn Stored) -> Result<()> {
        let group = self.groups.start;
        let at_edge = group.is_multiple_of(EXTENT_GROUPS)
            || [self.window.start, self.window.end].contains(&group);
        if at_edge && self.writer.uncut_blocks() >= EXTENT_BLOCKS_MIN {
            self.cut();
        }
        self.record.clear();
        self.copied = 0;
        self.groups.start += 1;
        table.encode_group(group, &mut self.record)?;
        if self.record.len() > MAX_RECORD_BYTES {
            let message = format!("the state of key group {group} is over the limit of 1 GiB");
            return Err(Error::new(ErrorKind::Input, message).with_hint("spread it over more keys"));
        }
        Ok(())
    }

    fn cut(&mut self) {
        let groups = GroupRange { start: self.extent_start, end: self.groups.start };
        self.output.extents.extend(self.writer.cut(groups));
        self.extent_start = groups.end;
    }
}

fn step_bytes(since_last: Duration) -> usize {
    (since_last.as_nanos() / NANOS_PER_BYTE).clamp(*STEP_BYTES.start(), *STEP_BYTES.end()) as usize
}
