//! What a job tells a `tracing` subscriber.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use resurge::connectors::{Discard, Generator};
use resurge::{Config, Dataflow, Error, ErrorKind};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// Other tests' jobs log here too.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Recorder;

impl Subscriber for Recorder {
    fn event(&self, event: &Event<'_>) {
        let mut line = format!("{} {}", event.metadata().level(), event.metadata().target());
        event.record(&mut |field: &Field, value: &dyn Debug| {
            write!(line, " {field}={value:?}").unwrap();
        });
        LINES.lock().unwrap().push(line);
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("resurge")
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_jobs_start_and_failure_are_logged_under_their_released_target() {
    tracing::subscriber::set_global_default(Recorder).unwrap();
    let flow = Dataflow::new("logged");
    flow.source("numbers", Generator::new(1, |n| n))
        .flat_map::<u64>(|_, out| out.fail(Error::new(ErrorKind::Other, "a logged cause")))
        .sink("nowhere", Discard::new());
    flow.start(Config::default().parallelism(11)).unwrap().wait().unwrap_err();
    let lines = LINES.lock().unwrap();
    let has = |parts: [&str; 2]| lines.iter().any(|it| parts.iter().all(|part| it.contains(part)));
    assert!(
        has(["INFO resurge::runtime::start message=the job starts", "parallelism=11"]),
        "{lines:?}"
    );
    assert!(
        has(["ERROR resurge::runtime::start message=the job has failed", "a logged cause"]),
        "{lines:?}"
    );
}
