//! Writes out the events and a query's rows, for another program to check.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use clap::Args;
use resurge::JobEvent;
use resurge_cli::{EngineFlags, Failure, Result, output, units};
use resurge_nexmark::{EventFlags, Query, file_flow};
use serde_json::json;

const POLL_EVERY: Duration = Duration::from_millis(5);

#[derive(Args)]
pub(crate) struct JobFlags {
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

pub(super) fn print_events(flags: &EventFlags) -> Result<()> {
    match flags.write_json_lines(&mut std::io::stdout().lock()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot print the events: {cause}")))
        }
        _ => Ok(()),
    }
}

/// Prints a line of JSON for each checkpoint, with the events that this process has made by then.
pub(super) fn run_job(flags: &JobFlags) -> Result<()> {
    let JobFlags { query, out, slow_from, events, engine } = flags;
    if engine.processes > 1 {
        return Err(Failure::usage("this job runs in one process only").with_hint("no --processes"));
    }
    let name = json!({"nexmark": query, "events": events}).to_string();
    let flow = file_flow(&name, *query, events, slow_from.unwrap_or(u64::MAX), out);

    let (sender, checkpoints) = mpsc::channel();
    let config = engine.config().state_dir(out.join(".state")).on_event(move |event| {
        if let JobEvent::CheckpointCompleted(info) = event {
            // The receiver is gone only when nobody waits for the job any more.
            let _ = sender.send(info.clone());
        }
    });
    let job = resurge_cli::metrics_server::start_job(flow, config, engine.metrics)?;
    loop {
        let outcome = job.wait_timeout(POLL_EVERY);
        for checkpoint in checkpoints.try_iter() {
            let line = json!({"checkpoint": checkpoint, "events": job.stats().source_records});
            output::text(&format!("{line}\n"))?;
        }
        if let Some(outcome) = outcome {
            return Ok(outcome?);
        }
    }
}
