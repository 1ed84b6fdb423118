//! Output on its way to Kafka. Checkpoints hold it, so the layout of a record must not change.

use serde::{Deserialize, Serialize};

use crate::headers;

/// The Kafka record that one of the job's records becomes. It starts with no key, value or header.
#[derive(Debug, Default)]
pub struct Draft {
    topic: String,
    key: Vec<u8>,
    has_key: bool,
    value: Vec<u8>,
    has_value: bool,
    timestamp_ms: Option<i64>,
    headers: Vec<u8>,
}

impl Draft {
    /// The key's bytes, to append to. A key decides the partition, as in Kafka's Java producer.
    #[inline]
    pub fn key(&mut self) -> &mut Vec<u8> {
        self.has_key = true;
        &mut self.key
    }

    /// The value's bytes, to append to. If this is never called, the record is a tombstone.
    #[inline]
    pub fn value(&mut self) -> &mut Vec<u8> {
        self.has_value = true;
        &mut self.value
    }

    /// Adds a header.
    pub fn header(&mut self, name: &str, value: &[u8]) {
        headers::push(name, Some(value), &mut self.headers);
    }

    /// Sets the timestamp, in milliseconds after the epoch. By default it is the time of sending.
    ///
    /// A topic counts its `retention.ms` from this time, so it may remove an old record at once.
    #[inline]
    pub fn timestamp_ms(&mut self, time_ms: i64) {
        self.timestamp_ms = Some(time_ms);
    }

    /// Sends the record to another topic than the sink's, with the same guarantee.
    pub fn topic(&mut self, name: &str) {
        self.topic.replace_range(.., name);
    }

    #[inline]
    pub(super) fn clear(&mut self) {
        self.topic.clear();
        self.key.clear();
        self.value.clear();
        self.headers.clear();
        (self.has_key, self.has_value, self.timestamp_ms) = (false, false, None);
    }

    #[inline]
    pub(super) fn as_record(&self) -> StagedRecord<'_> {
        StagedRecord {
            topic: &self.topic,
            key: self.has_key.then_some(&self.key),
            value: self.has_value.then_some(&self.value),
            timestamp_ms: self.timestamp_ms,
            headers: &self.headers,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StagedRecord<'a> {
    /// Empty for the sink's own.
    pub topic: &'a str,
    #[serde(with = "serde_bytes", borrow)]
    pub key: Option<&'a [u8]>,
    #[serde(with = "serde_bytes", borrow)]
    pub value: Option<&'a [u8]>,
    pub timestamp_ms: Option<i64>,
    #[serde(with = "serde_bytes")]
    pub headers: &'a [u8],
}

impl StagedRecord<'_> {
    #[inline]
    pub(super) fn append_to(&self, to: &mut Vec<u8>) {
        postcard::to_io(self, to).expect("a vector takes any bytes");
    }

    pub(super) fn size(&self) -> usize {
        [self.key, self.value, Some(self.headers)].iter().flatten().map(|it| it.len()).sum()
    }
}

/// The records that lie end to end in `bytes`.
pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = StagedRecord<'_>> {
    std::iter::from_fn(move || {
        (!bytes.is_empty()).then(|| {
            let record;
            (record, bytes) = postcard::take_from_bytes(bytes).expect("a checksum has covered it");
            record
        })
    })
}

/// What one task has staged for one checkpoint. Each lists one, even with no records, so an empty
/// list shows that the job was told to go back.
#[derive(Debug, Serialize, Deserialize)]
pub struct Staged {
    pub(super) sink_id: String,
    pub(super) run: u64,
    pub(super) task: usize,
    /// How many records the task had staged in this run, before these and with these.
    pub(super) start: u64,
    pub(super) end: u64,
    #[serde(with = "serde_bytes")]
    pub(super) records: Vec<u8>,
}

impl Staged {
    pub(super) fn is_empty(&self) -> bool {
        self.start == self.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_stored_layout() {
        let mut draft = Draft::default();
        draft.key().push(b'k');
        draft.header("h", b"v");
        draft.timestamp_ms(3);
        let mut bytes = Vec::new();
        draft.as_record().append_to(&mut bytes);
        assert_eq!(bytes, [0, 1, 1, b'k', 0, 1, 6, 5, 1, b'h', 1, 1, b'v']);
        assert_eq!(Vec::from_iter(records(&bytes)), [draft.as_record()]);
    }

    #[test]
    fn staged_output_of_format_2_is_read() {
        let stored = b"\x02id\x05\x01\x07\x08\x07\0\0\x01\x01v\0\0";
        let staged: Staged = resurge::deserialize(stored).unwrap();
        let Staged { run, task, start, end, .. } = staged;
        assert_eq!((&*staged.sink_id, run, task, start, end), ("id", 5, 1, 7, 8));
        let record = StagedRecord { value: Some(b"v"), ..StagedRecord::default() };
        assert_eq!(Vec::from_iter(records(&staged.records)), [record]);
    }
}
