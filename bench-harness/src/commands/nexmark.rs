//! Writes out the events and a query's rows, for another program to check.

use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use clap::Args;
use resurge::connectors::FileSink;
use resurge::{Dataflow, JobEvent, Stream};
use serde_json::json;

use super::queries::{Destination, Row};
use super::{EventFlags, Query};
use crate::cli::{EngineFlags, Failure, Result, output, units};

const SLOW_EVENT: Duration = Duration::from_micros(200);
const LOOK_EVERY: Duration = Duration::from_millis(5);

#[derive(Args)]
pub struct JobFlags {
    /// The query to run
    #[arg(long)]
    query: Query,
    /// Where the rows go, as part-*.jsonl. Checkpoints go to DIR/.state
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Slow to a crawl at this event, which leaves time to kill the job
    #[arg(long, value_name = "N", value_parser = units::count)]
    slow_from: Option<u64>,
    #[command(flatten)]
    events: EventFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

pub fn print_events(flags: &EventFlags) -> Result<()> {
    let mut out = BufWriter::new(std::io::stdout().lock());
    let printed = flags.iter().try_for_each(|event| {
        serde_json::to_writer(&mut out, &event)?;
        out.write_all(b"\n")
    });
    match printed.and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot print the events: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Prints a line of JSON for each checkpoint, with the events that this process has made by then.
pub fn run_job(flags: &JobFlags) -> Result<()> {
    let JobFlags { query, out, slow_from, events, engine } = flags;
    if engine.processes > 1 {
        return Err(Failure::usage("this job runs in one process only").with_hint("no --processes"));
    }
    let flow = Dataflow::new(&json!({"nexmark": query, "events": events}).to_string());
    let slow_from = slow_from.unwrap_or(u64::MAX);
    let events = events.stream(&flow, move |number| {
        if number >= slow_from {
            std::thread::sleep(SLOW_EVENT);
        }
    });
    query.build(events, Folder(out));

    let (sender, checkpoints) = mpsc::channel();
    let config = engine.config().state_dir(out.join(".state")).on_event(move |event| {
        if let JobEvent::CheckpointCompleted(info) = event {
            // The receiver is gone only when nobody waits for the job any more.
            let _ = sender.send(info.clone());
        }
    });
    let job = crate::exporter::start_job(flow, config, engine.metrics)?;
    loop {
        let outcome = job.wait_timeout(LOOK_EVERY);
        for checkpoint in checkpoints.try_iter() {
            let line = json!({"checkpoint": checkpoint, "events": job.stats().source_records});
            output::text(&format!("{line}\n"))?;
        }
        if let Some(outcome) = outcome {
            return Ok(outcome?);
        }
    }
}

struct Folder<'a>(&'a Path);

impl Destination for Folder<'_> {
    fn take<T: Row>(self, rows: Stream<T>) {
        rows.sink("rows", FileSink::json_lines(self.0));
    }
}
