//! The source and the sink of Resurge's job on Kafka topics.

use resurge::{Dataflow, Stream};
use resurge_kafka::{Client, KafkaSink, KafkaSource};

use crate::flows::Counted;
use crate::job::Topics;
use crate::source::Numbered;

pub(crate) fn read(flow: &Dataflow, topics: &Topics) -> Stream<Numbered> {
    // The peers do not check these either.
    let client = Client::new(&topics.bootstrap_servers).option("check.crcs", "false");
    let source = KafkaSource::new(&client, &topics.input);
    let leading_number = |bytes: Option<&[u8]>| Some(u64::from_be_bytes(*bytes?.first_chunk()?));
    flow.source("records", source).flat_map::<Numbered>(move |message, out| {
        match leading_number(message.value()).zip(leading_number(message.key())) {
            Some((number, key)) => out.emit([number, key]),
            None => out.fail(message.error("its key or its value is shorter than 8 bytes")),
        }
    })
}

pub(crate) fn write(counts: Stream<Counted>, topics: &Topics) {
    // With a broker this near, a short queue is no limit, and its records stay in the CPU's cache.
    let client = Client::new(&topics.bootstrap_servers)
        .option("queue.buffering.max.messages", "8192")
        .option("batch.num.messages", "2048");
    let output = &topics.output;
    let sink = KafkaSink::<Counted>::new(&client, output, output, |[number, key, count], draft| {
        let mut digits = itoa::Buffer::new();
        draft.key().extend(key.to_be_bytes());
        draft.value().extend(digits.format(number).as_bytes());
        draft.value().push(b',');
        draft.value().extend(digits.format(count).as_bytes());
        Ok(())
    });
    counts.sink("lines", sink);
}
