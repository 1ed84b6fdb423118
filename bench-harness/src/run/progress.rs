//! Progress of `run` on standard error: a live line on a terminal, and a line now and then elsewhere.

use std::cell::Cell;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use resurge::connectors::RowSource;
use resurge::{Config, Job, JobEvent, Stats};

use crate::cli::Result;

/// Also the longest that a signal waits to be seen.
const REDRAW_EVERY: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(5);

pub struct Progress {
    line: ProgressBar,
    has_given_notices: Cell<bool>,
}

impl Progress {
    pub fn new() -> Self {
        let line = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
        Self { line, has_given_notices: Cell::new(false) }
    }

    pub fn say(&self, text: &str) {
        say(&self.line, text);
    }

    /// Has the source report what it assumed.
    pub fn hear(&self, source: RowSource) -> RowSource {
        let line = self.line.clone();
        source.on_notice(move |notice| say(&line, &format!("note: {notice}")))
    }

    /// Has the job report what goes wrong without stopping it.
    pub fn listen(&self, config: Config) -> Config {
        let line = self.line.clone();
        config.on_event(move |event| {
            if let JobEvent::CheckpointFailed { id, error } = event {
                say(&line, &format!("warning: checkpoint {id} failed: {error}"));
            }
        })
    }

    /// Waits for the job's outcome, or until `is_enough` says so.
    pub fn follow(&self, job: &Job, mut is_enough: impl FnMut() -> bool) -> Option<Result<()>> {
        if !self.has_given_notices.replace(true) {
            job.platform().notices.iter().for_each(|notice| self.say(&format!("note: {notice}")));
        }
        let (mut logged_at, mut logged_rows) = (Instant::now(), 0);
        while !is_enough() {
            if let Some(outcome) = job.wait_timeout(REDRAW_EVERY) {
                self.line.finish_and_clear();
                return Some(outcome.map_err(Into::into));
            }
            let stats = job.stats();
            if !self.line.is_hidden() {
                self.line.set_message(status(&stats));
            } else if logged_at.elapsed() >= LOG_EVERY && logged_rows != stats.processed_records {
                self.say(&status(&stats));
                (logged_at, logged_rows) = (Instant::now(), stats.processed_records);
            }
        }
        None
    }

    /// Ends the live line.
    pub fn summary(&self, job: &Job) -> String {
        self.line.finish_and_clear();
        let rows = HumanCount(job.stats().source_records);
        format!("read {rows} new rows in {:.2} s", self.line.elapsed().as_secs_f64())
    }
}

fn say(line: &ProgressBar, text: &str) {
    line.suspend(|| eprintln!("{text}"));
}

fn status(stats: &Stats) -> String {
    let (read, aggregated) =
        (HumanCount(stats.source_records), HumanCount(stats.processed_records));
    let backlog = match stats.backlog_bytes {
        0 => String::new(),
        bytes => format!(", {} still to recover", ByteSize(bytes)),
    };
    format!("{read} rows read, {aggregated} aggregated, {} checkpoints{backlog}", stats.checkpoints)
}
