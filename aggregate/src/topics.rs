//! Kafka topics as the input and the output of `run`. Their values are JSON objects.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use resurge::connectors::{JsonReader, RowSource};
use resurge::{Dataflow, Stream};
use resurge_cli::{Failure, Result};
use resurge_kafka::{Client, Draft, KafkaSink, KafkaSource, Start};

use super::entry::{Aside, Entries, Entry, cells};
use super::flags::{OnBadRow, RunFlags};
use super::kafka_flags::{Address, StartAt};
use super::packer::Packer;
use super::parts::Layouts;
use super::progress::Progress;
use super::query::Query;

pub(crate) struct Topics<'a> {
    flags: &'a RunFlags,
    query: &'a Arc<Query>,
    progress: &'a Progress,
}

impl<'a> Topics<'a> {
    pub(crate) fn new(flags: &'a RunFlags, query: &'a Arc<Query>, progress: &'a Progress) -> Self {
        Self { flags, query, progress }
    }

    fn options(&self) -> Result<Vec<(&str, String)>> {
        let flags = &self.flags.kafka;
        // The words are not quoted, since a mistyped one may be a password.
        let split = |flag: &str, text| match str::split_once(text, '=') {
            Some((key, value)) => Ok((key.trim(), value.to_owned())),
            None => Err(Failure::usage(format!("a value of {flag} has no `=`"))),
        };
        let given = flags.kafka_option.iter().map(|text| split("--kafka-option", text));
        let hidden = flags.kafka_option_env.iter().map(|text| {
            let (key, variable) = split("--kafka-option-env", text)?;
            let unset =
                |_| Failure::usage(format!("the environment variable for {key} is not set"));
            Ok((key, std::env::var(variable).map_err(unset)?))
        });
        given.chain(hidden).collect()
    }

    /// Names the job to the brokers. It comes from the query and the inputs.
    fn job_id(&self) -> Result<String> {
        if let Some((_, id)) = self.options()?.into_iter().rfind(|it| it.0 == "transactional.id") {
            return Ok(id);
        }
        // Brokers come and go, so only a topic's name counts.
        let name = |input: &PathBuf| match Address::parse(input)? {
            Some(address) => Ok(address.topic),
            None => Ok(input.to_string_lossy().into_owned()),
        };
        let inputs = self.flags.inputs.iter().map(name).collect::<Result<BTreeSet<_>>>()?;
        let job = inputs.into_iter().fold(self.query.identity(), |job, input| job + "\0" + &input);
        let hash = xxhash_rust::xxh3::xxh3_64(job.as_bytes()) as u32;
        Ok(match self.flags.out.as_deref().map(Address::parse).transpose()?.flatten() {
            Some(Address { topic, .. }) => format!("resurge-{topic:.200}-{hash:08x}"),
            None => format!("resurge-{hash:08x}"),
        })
    }

    fn client(&self, address: &Address) -> Result<Client> {
        let print = self.progress.printer();
        let mut client =
            Client::new(&address.brokers).on_notice(move |it| print(&format!("note: {it}")));
        if self.flags.out.is_some() {
            client = client.option("group.id", self.job_id()?);
        }
        let options = self.options()?.into_iter().filter(|(key, _)| *key != "transactional.id");
        Ok(options.fold(client, |client, (key, value)| client.option(key, value)))
    }

    /// `columns` says what to read of each value.
    pub(crate) fn read(
        &self,
        flow: &Dataflow,
        address: &Address,
        columns: &RowSource,
    ) -> Result<Stream<Entries>> {
        let name = format!("topic {}", address.topic);
        let mut reader = JsonReader::new(columns, &format!("the {name}"));
        let source = self.source(address, reader.clone())?;
        let mut packer = Packer::new(self.query, self.flags.input.on_bad_row, self.progress);
        let (mut partition, mut place) = (None, String::new());
        Ok(flow.source(&name, source).flat_map(move |message, out| {
            if partition.replace(message.partition()) != Some(message.partition()) {
                place = format!("{}/{}", message.topic(), message.partition());
            }
            // A tombstone is no row.
            let value = message.value().unwrap_or_default();
            if let Some(row) = reader.read(value, &place, message.offset() as u64)
                && let Err(cause) = packer.pack(row, message.is_late(), out)
            {
                out.fail(message.error(&cause).with_hint("--on-bad-row set-aside"));
            }
        }))
    }

    fn source(&self, address: &Address, mut reader: JsonReader) -> Result<KafkaSource> {
        let flags = &self.flags.kafka;
        let start = match &flags.kafka_start {
            StartAt::Earliest => Start::Earliest,
            StartAt::Latest => Start::Latest,
            StartAt::Time(time_ms) => Start::Time(*time_ms),
            StartAt::Offsets(offsets) => Start::Offsets(offsets.clone()),
        };
        let mut source = KafkaSource::new(&self.client(address)?, &address.topic)
            .start(start)
            .time(move |message| reader.read(message.value()?, "", 0)?.time_ms());
        source = self.flags.time.lateness.into_iter().fold(source, KafkaSource::lateness);
        source = flags.kafka_idle_after.into_iter().fold(source, KafkaSource::idle_after);
        source = source.skip_removed(flags.kafka_skip_removed);
        Ok(if self.flags.input.follow { source } else { source.bounded() })
    }

    pub(crate) fn write(&self, results: Stream<Entries>, address: &Address) -> Result<()> {
        let (layouts, key_count) = (Layouts::new(self.query), self.query.keys.len());
        let aside_topics = Aside::ALL.map(|aside| format!("{}-{}", address.topic, aside.folder()));
        let rejected = aside_topics[Aside::Rejected as usize].clone();
        let (print, has_warned) =
            (self.progress.printer(), Aside::ALL.map(|_| AtomicBool::new(false)));
        let format = move |entry: Entry<'_>, draft: &mut Draft| {
            match entry.aside().map(|aside| (aside, &aside_topics[aside as usize])) {
                Some((aside, topic)) => {
                    draft.topic(topic);
                    // A compacted topic would refuse a record without a key.
                    write_key(entry.body, 2, draft.key());
                    if !has_warned[aside as usize].swap(true, Relaxed) {
                        print(&format!(
                            "warning: rows are left out; they are listed in the topic {topic}"
                        ));
                    }
                }
                None => write_key(entry.key, key_count, draft.key()),
            }
            layouts.write(entry, draft.value());
            // It is the line's end.
            draft.value().pop();
            Ok(())
        };
        let mut sink =
            KafkaSink::new(&self.client(address)?, &address.topic, self.job_id()?, format);
        if self.flags.input.on_bad_row == OnBadRow::SetAside {
            sink = sink.set_aside_too_large(rejected);
        }
        results.sink(
            "output",
            if self.flags.kafka.kafka_at_least_once { sink.at_least_once() } else { sink },
        );
        Ok(())
    }
}

/// One cell as its text, and several as a JSON array.
fn write_key(bytes: &[u8], count: usize, to: &mut Vec<u8>) {
    if count == 1 {
        return to.extend(cells(bytes).next().unwrap_or_default().as_bytes());
    }
    to.push(b'[');
    for (index, cell) in cells(bytes).take(count).enumerate() {
        to.extend((index > 0).then_some(b','));
        serde_json::to_writer(&mut *to, cell).expect("a vector takes any string");
    }
    to.push(b']');
}
