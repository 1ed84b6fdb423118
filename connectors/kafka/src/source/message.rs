//! A Kafka record as jobs see it: a view that borrows from the batch in which it was fetched.

use resurge::{Encoder, Error, ErrorKind, Record, Result};
use serde_bytes::Bytes;

use crate::headers;

/// The record type of a [`KafkaSource`](crate::KafkaSource). Its view is a [`Message`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Messages;

/// One record of a topic. Map it to a smaller record before sending it to another task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: i32,
    pub(super) offset: i64,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) is_late: bool,
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
    pub(super) headers: &'a [u8],
}

impl<'a> Message<'a> {
    /// Its key, if it has one.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.key
    }

    /// Its value. A tombstone has none.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.value
    }

    /// The name and value of each header, in order.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        headers::iter(self.headers)
    }

    /// The time that its producer or the broker gave it, in milliseconds since the epoch.
    #[inline]
    pub fn timestamp_ms(&self) -> Option<i64> {
        self.timestamp_ms
    }

    /// Whether it is older than the source's [`lateness`](crate::KafkaSource::lateness) allows.
    #[inline]
    pub fn is_late(&self) -> bool {
        self.is_late
    }

    /// The topic that it was read from.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Its partition of that topic.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.partition
    }

    /// Its place in that partition.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// An error that blames this record, for [`Out::fail`](resurge::Out::fail). No checkpoint then
    /// covers the record, so a mended program reads it again.
    pub fn error(&self, cause: &str) -> Error {
        let Self { topic, partition, offset, .. } = self;
        let place = format!("topic {topic:?}, partition {partition}, offset {offset}");
        Error::new(ErrorKind::Input, format!("{place}: {cause}"))
    }
}

impl Record for Messages {
    type View<'a> = Message<'a>;

    fn encode(message: &Message<'_>, to: &mut Encoder<'_>) -> Result<()> {
        let Message { topic, partition, offset, timestamp_ms, is_late, key, value, headers } =
            *message;
        let bytes = (key.map(Bytes::new), value.map(Bytes::new), Bytes::new(headers));
        to.serialize(&(topic, partition, offset, timestamp_ms, is_late, bytes))
    }

    fn decode(bytes: &[u8]) -> Result<Message<'_>> {
        let (topic, partition, offset, timestamp_ms, is_late, (key, value, headers)) =
            resurge::deserialize(bytes)?;
        Ok(Message { topic, partition, offset, timestamp_ms, is_late, key, value, headers })
    }
}
