//! A query as a whole job, with its rows going to a digest or to files.

use std::path::Path;
use std::time::Duration;

use resurge::connectors::FileSink;
use resurge::{Dataflow, Stream};

use crate::queries::{Destination, Row};
use crate::{Digests, EventFlags, Query};

const SLOW_EVENT: Duration = Duration::from_micros(200);

/// The job that the scenario times.
pub fn digest_flow(query: Query, events: &EventFlags) -> (Dataflow, Digests) {
    let (flow, digests) = (Dataflow::new("nexmark"), Digests::default());
    query.build(events.stream(&flow, |_| ()), digests.clone());
    (flow, digests)
}

/// A job that writes JSON Lines to `folder`, and slows down from the event numbered `slow_from`.
pub fn file_flow(
    name: &str,
    query: Query,
    events: &EventFlags,
    slow_from: u64,
    folder: &Path,
) -> Dataflow {
    let flow = Dataflow::new(name);
    let events = events.stream(&flow, move |number| {
        if number >= slow_from {
            std::thread::sleep(SLOW_EVENT);
        }
    });
    query.build(events, Folder(folder));
    flow
}

struct Folder<'a>(&'a Path);

impl Destination for Folder<'_> {
    fn take<T: Row>(self, rows: Stream<T>) {
        rows.sink("rows", FileSink::json_lines(self.0));
    }
}
