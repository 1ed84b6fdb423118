//! What `resurge run` cannot show: keys, headers, timestamps and tombstones, in and out.

use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use resurge::connectors::{Discard, Generator};
use resurge::{Config, Dataflow, ErrorKind};
use resurge_kafka::{Client, KafkaSink, KafkaSource, Messages};

fn client() -> Client {
    Client::new(std::env::var("KAFKA_BROKER").expect("scripts/checks/kafka.sh sets KAFKA_BROKER"))
}

fn run(flow: Dataflow) {
    let state = tempfile::tempdir().unwrap();
    flow.start(Config::default().state_dir(state.path())).unwrap().wait().unwrap();
}

type Bytes = Option<Vec<u8>>;
type Seen = (Option<i64>, Bytes, Bytes, Vec<(String, Bytes)>);

/// Waits for `count` records, since a transaction shows a moment after its commit has returned.
fn read(topic: &str, count: usize) -> Vec<Seen> {
    let (flow, seen) = (Dataflow::new("read"), Arc::new(Mutex::new(Vec::new())));
    let list = Arc::clone(&seen);
    // The exchange makes each message pass through its codec.
    flow.source("topic", KafkaSource::new(&client(), topic))
        .rebalance()
        .map(move |message| {
            let owned = |bytes: Option<&[u8]>| bytes.map(Vec::from);
            let headers = message.headers().map(|(name, value)| (name.to_owned(), owned(value)));
            let (key, value) = (owned(message.key()), owned(message.value()));
            list.lock().unwrap().push((message.timestamp_ms(), key, value, headers.collect()));
        })
        .sink("nowhere", Discard::new());
    let job = flow.start(Config::default()).unwrap();
    for _ in 0..1_200 {
        if seen.lock().unwrap().len() < count {
            job.wait_timeout(Duration::from_millis(50)).transpose().unwrap();
        }
    }
    let mut seen = seen.lock().unwrap().clone();
    seen.sort();
    seen
}

#[test]
fn every_part_of_a_record_survives_a_sink_a_source_and_a_copy() {
    // Not the time of sending, which is the default, and not so old that retention removes it.
    let hour_ago = (UNIX_EPOCH.elapsed().unwrap() - Duration::from_secs(3_600)).as_millis() as i64;
    let flow = Dataflow::new("write");
    let sink = KafkaSink::<u64>::new(&client(), "parts", "parts", move |number, draft| {
        draft.timestamp_ms(hour_ago + number as i64);
        match number {
            0 => draft.key().extend(b"tombstone"),
            1 => _ = (draft.key().len(), draft.value().len()),
            _ => {
                draft.value().extend(b"\xFF\0");
                draft.header("twice", b"1");
                draft.header("twice", b"");
            }
        }
        Ok(())
    });
    flow.source("numbers", Generator::new(3, |number| number)).sink("topic", sink);
    run(flow);
    let some = |bytes: &[u8]| Some(bytes.to_vec());
    let headers = vec![("twice".to_owned(), some(b"1")), ("twice".to_owned(), some(b""))];
    let wanted = [
        (Some(hour_ago), some(b"tombstone"), None, vec![]),
        (Some(hour_ago + 1), some(b""), some(b""), vec![]),
        (Some(hour_ago + 2), None, some(b"\xFF\0"), headers),
    ];
    assert_eq!(read("parts", 3), wanted);

    let flow = Dataflow::new("copy");
    let sink = KafkaSink::<Messages>::new(&client(), "copies", "copies", |message, draft| {
        message.key().into_iter().for_each(|key| draft.key().extend(key));
        message.value().into_iter().for_each(|value| draft.value().extend(value));
        message.headers().for_each(|(name, value)| draft.header(name, value.unwrap()));
        draft.timestamp_ms(message.timestamp_ms().unwrap());
        Ok(())
    });
    flow.source("topic", KafkaSource::new(&client(), "parts").bounded()).sink("copy", sink);
    run(flow);
    assert_eq!(read("copies", 3), wanted);
}

#[test]
fn a_new_job_may_take_over_the_id_of_one_that_has_ended() {
    for _ in 0..2 {
        let flow = Dataflow::new("again");
        let sink = KafkaSink::<u64>::new(&client(), "again", "again", |_, _| Ok(()));
        flow.source("numbers", Generator::new(5, |number| number)).sink("topic", sink);
        run(flow);
    }
    assert_eq!(read("again", 10).len(), 10);
}

#[test]
fn a_job_without_a_state_folder_does_not_stage_output_without_end() {
    let flow = Dataflow::new("endless");
    let sink = KafkaSink::<u64>::new(&client(), "endless", "endless", |_, draft| {
        draft.value().resize(10_000, 0);
        Ok(())
    });
    flow.source("numbers", Generator::new(u64::MAX, |number| number)).sink("topic", sink);
    let error = flow.start(Config::default()).unwrap().wait().unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("no state folder"));
}
