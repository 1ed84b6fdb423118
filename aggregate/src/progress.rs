//! Progress of `run` on standard error: a live line on a terminal, and a line now and then elsewhere.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use resurge::connectors::RowSource;
use resurge::{Config, Job, JobEvent, Stats};

use crate::cli::{Result, output};

/// Also the longest that a signal waits to be seen.
const REDRAW_EVERY: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(5);

pub struct Progress {
    line: ProgressBar,
    /// What each line begins with.
    speaker: String,
    has_given_notices: Cell<bool>,
    is_unfinished: Arc<AtomicBool>,
}

impl Progress {
    /// `rank` is this process's, if there are several. They would overwrite each other's live lines.
    pub fn new(rank: Option<usize>) -> Self {
        let line = if rank.is_some() { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        Self {
            line: line.with_finish(ProgressFinish::AndClear),
            speaker: rank.map(|rank| format!("[rank {rank}] ")).unwrap_or_default(),
            has_given_notices: Cell::new(false),
            is_unfinished: Arc::default(),
        }
    }

    pub fn say(&self, text: &str) {
        self.voice()(text);
    }

    fn voice(&self) -> impl Fn(&str) + use<> {
        let (line, speaker) = (self.line.clone(), self.speaker.clone());
        move |text| line.suspend(|| output::notice(&format!("{speaker}{text}")))
    }

    /// Has the source report what it assumed.
    pub fn hear(&self, source: RowSource) -> RowSource {
        let say = self.voice();
        source.on_notice(move |notice| say(&format!("note: {notice}")))
    }

    /// Has the job report what goes wrong without stopping it.
    pub fn listen(&self, config: Config) -> Config {
        let (say, is_unfinished) = (self.voice(), Arc::clone(&self.is_unfinished));
        config.on_event(move |event| match event {
            JobEvent::CheckpointFailed { error, .. } => {
                say(&format!("warning: {error}"));
            }
            JobEvent::CheckpointCompleted(info) => {
                is_unfinished.store(!info.finished, Ordering::Relaxed);
            }
            _ => {}
        })
    }

    /// Whether the latest checkpoint left input to read.
    pub fn is_unfinished(&self) -> bool {
        self.is_unfinished.load(Ordering::Relaxed)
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

fn status(stats: &Stats) -> String {
    let (read, aggregated) =
        (HumanCount(stats.source_records), HumanCount(stats.processed_records));
    let backlog = match stats.backlog_bytes {
        0 => String::new(),
        bytes => format!(", {} still to recover", ByteSize(bytes)),
    };
    format!("{read} rows read, {aggregated} aggregated, {} checkpoints{backlog}", stats.checkpoints)
}
