//! Counts each key's records from topic to topic, exactly once. Kill it at any moment: the same
//! command goes on where it was.
//!
//!     cargo run -p resurge-kafka --example count -- 127.0.0.1:9092 clicks counts state

use resurge::{Config, Dataflow, Error, ErrorKind, Result, State};
use resurge_kafka::{Client, KafkaSink, KafkaSource};

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [brokers, input, output, state] = &arguments[..] else {
        return Err(Error::new(ErrorKind::Config, "usage: count HOST:PORT INPUT OUTPUT STATE_DIR"));
    };
    let id = format!("count-{output}");
    let client = Client::new(brokers).option("group.id", &id).on_notice(|it| eprintln!("{it}"));
    let sink = KafkaSink::<(String, u64)>::new(&client, output, &id, |(key, count), draft| {
        draft.key().extend(key.as_bytes());
        draft.value().extend(count.to_string().as_bytes());
        Ok(())
    });

    let flow = Dataflow::new("count by key");
    flow.source("input", KafkaSource::new(&client, input))
        .flat_map::<String>(|message, out| {
            match str::from_utf8(message.key().unwrap_or_default()) {
                Ok(key) => out.emit(key.to_owned()),
                Err(_) => out.fail(message.error("the key is not UTF-8")),
            }
        })
        .key_by(|key| key.as_str())
        .process("count", |count: &mut State<'_, u64>, key, out| {
            let count = count.or_insert_with(|| 0);
            *count += 1;
            out.emit((key, *count));
        })
        .sink("output", sink);
    flow.start(Config::default().state_dir(state))?.wait()
}
