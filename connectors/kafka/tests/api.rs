//! The released API. Programs rely on each line here, so add to this and change nothing.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use resurge::{Error, Record, Result, Sink, Source};
use resurge_kafka::{Client, Draft, KafkaSink, KafkaSource, Message, Messages, Start};

type Bytes = Option<&'static [u8]>;

const _: [fn(Message<'static>) -> Bytes; 2] = [|it| it.key(), |it| it.value()];
const _: fn(Message<'static>) -> Vec<(&'static str, Bytes)> = |it| it.headers().collect();
const _: fn(Message<'static>) -> (&'static str, i32, i64) =
    |it| (it.topic(), it.partition(), it.offset());
const _: fn(Message<'_>) -> (Option<i64>, bool) = |it| (it.timestamp_ms(), it.is_late());
const _: fn(Message<'_>, &str) -> Error = |it, cause| it.error(cause);
const _: fn(<Messages as Record>::View<'static>) -> Message<'static> = |view| view;

const _: [fn(&mut Draft) -> &mut Vec<u8>; 2] = [Draft::key, Draft::value];
const _: fn(&mut Draft, &str, &[u8]) = Draft::header;
const _: fn(&mut Draft, i64) = Draft::timestamp_ms;
const _: fn(&mut Draft, &str) = Draft::topic;

fn source(client: &Client, start: Start) -> impl Source<Record = Messages> + Clone + Debug {
    KafkaSource::new(client, "in")
        .start(start)
        .bounded()
        .skip_removed(true)
        .lateness(Duration::ZERO)
        .time(|message: Message<'_>| message.timestamp_ms())
        .idle_after(Duration::ZERO)
}

fn sink(client: &Client) -> impl Sink<Record = u64> + Debug {
    KafkaSink::new(client, "out", "id", |_: u64, _: &mut Draft| -> Result<()> { Ok(()) })
        .at_least_once()
        .set_aside_too_large("large")
}

#[test]
fn every_setting_can_be_made_without_a_broker_and_none_shows_a_password() {
    let client = Client::new("nowhere").option("sasl.password", "secret").on_notice(|_: &str| {});
    let offsets = Start::Offsets(BTreeMap::from([(0_i32, 1_i64)]));
    for start in [Start::default(), Start::Earliest, Start::Latest, Start::Time(1_i64), offsets] {
        let shown = format!("{:?}", (source(&client.clone(), start), sink(&client)));
        assert!(shown.contains("nowhere") && !shown.contains("secret"), "{shown}");
    }
}
