//! Consecutive records of one partition, packed for the core to read in order.

use std::ops::Range;

use resurge::connectors::SourceBatch;
use resurge::{SplitClock, Watermark};

use super::message::{Message, Messages};
use super::split::{Position, Split};
use crate::headers;
use crate::native::Fetched;

/// Small enough that the core reads a batch while it is still in the cache.
const FULL_BYTES: usize = 256 << 10;

pub struct Batch {
    topic: String,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// The partition's position after the batch.
    pub(super) end: Position,
    pub(super) watermark: Watermark,
}

struct Entry {
    offset: i64,
    timestamp_ms: Option<i64>,
    is_late: bool,
    /// The partition's clock before this record.
    clock: SplitClock,
    key: Option<Range<u32>>,
    value: Option<Range<u32>>,
    headers: Range<u32>,
}

impl Default for Batch {
    fn default() -> Self {
        let (topic, bytes, entries, end) = Default::default();
        Self { topic, bytes, entries, end, watermark: Watermark::START }
    }
}

impl Batch {
    pub(super) fn clear(&mut self, topic: &str) {
        self.topic.replace_range(.., topic);
        self.entries.clear();
        self.bytes.clear();
        // One very large record must not keep its memory for the rest of the job.
        self.bytes.shrink_to(4 * FULL_BYTES);
    }

    pub(super) fn is_full(&self) -> bool {
        self.bytes.len() + size_of_val(&*self.entries) >= FULL_BYTES
    }

    /// Adds a record, and moves `position` past it. `admit` says whether the record is timely.
    #[inline]
    pub(super) fn push(
        &mut self,
        fetched: &Fetched<'_>,
        position: &mut Position,
        admit: impl FnOnce(Message<'_>, &mut SplitClock) -> bool,
    ) {
        let key = fetched.key().map(|key| self.append(|to| to.extend_from_slice(key)));
        let value = fetched.value().map(|value| self.append(|to| to.extend_from_slice(value)));
        let headers = self.append(|to| {
            fetched.for_each_header(|name, value| headers::push(name, value, to));
        });
        let (offset, timestamp_ms) = (fetched.offset(), fetched.timestamp_ms());
        let mut entry = Entry {
            offset,
            timestamp_ms,
            is_late: false,
            clock: position.clock,
            key,
            value,
            headers,
        };
        entry.is_late = !admit(self.view(position.partition, &entry), &mut position.clock);
        self.entries.push(entry);
        position.next = offset + 1;
    }

    /// Kafka limits a record to under 2 GiB, and a full batch takes no more, so `u32` is enough.
    #[inline]
    fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Range<u32> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        start as u32..self.bytes.len() as u32
    }

    #[inline]
    fn view(&self, partition: i32, entry: &Entry) -> Message<'_> {
        let bytes = |range: &Range<u32>| &self.bytes[range.start as usize..range.end as usize];
        Message {
            topic: &self.topic,
            partition,
            offset: entry.offset,
            timestamp_ms: entry.timestamp_ms,
            is_late: entry.is_late,
            key: entry.key.as_ref().map(bytes),
            value: entry.value.as_ref().map(bytes),
            headers: bytes(&entry.headers),
        }
    }
}

impl SourceBatch for Batch {
    type Record = Messages;
    type Split = Split;

    fn count(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    fn record(&self, index: usize) -> Message<'_> {
        self.view(self.end.partition, &self.entries[index])
    }

    fn advance(&self, split: &mut Split, emitted: usize) {
        split.update(match self.entries.get(emitted) {
            Some(entry) => Position { next: entry.offset, clock: entry.clock, ..self.end },
            None => self.end,
        });
    }

    fn watermark(&self) -> Watermark {
        self.watermark
    }
}
