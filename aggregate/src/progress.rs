//! Progress of `run` on standard error: a live line on a terminal, and a line now and then elsewhere.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::{HumanCount, ProgressBar, ProgressFinish};
use resurge::connectors::RowSource;
use resurge::{Config, Job, JobEvent, Stats};
use resurge_cli::{Result, output};

/// Also the longest that a signal waits to be seen.
const REDRAW_EVERY: Duration = Duration::from_millis(100);
const LOG_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Progress {
    line: ProgressBar,
    /// What each line begins with.
    prefix: String,
    has_given_notices: Cell<bool>,
    is_unfinished: Arc<AtomicBool>,
    rejected_rows: Arc<AtomicU64>,
}

impl Progress {
    /// `rank` is this process's, if there are several. They would overwrite each other's live lines.
    pub(crate) fn new(rank: Option<usize>) -> Self {
        let line = if rank.is_some() { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        Self {
            line: line.with_finish(ProgressFinish::AndClear),
            prefix: rank.map(|rank| format!("[rank {rank}] ")).unwrap_or_default(),
            has_given_notices: Cell::new(false),
            is_unfinished: Arc::default(),
            rejected_rows: Arc::default(),
        }
    }

    /// Where to count the bad rows that are set aside.
    pub(crate) fn rejected_rows(&self) -> Arc<AtomicU64> {
        Arc::clone(&self.rejected_rows)
    }

    pub(crate) fn print(&self, text: &str) {
        self.printer()(text);
    }

    pub(crate) fn printer(&self) -> impl Fn(&str) + use<> {
        let (line, prefix) = (self.line.clone(), self.prefix.clone());
        move |text| line.suspend(|| output::notice(&format!("{prefix}{text}")))
    }

    /// Prints what the source assumes about its files.
    pub(crate) fn report_notices(&self, source: RowSource) -> RowSource {
        let print = self.printer();
        source.on_notice(move |notice| match notice.starts_with("warning: ") {
            true => print(notice),
            false => print(&format!("note: {notice}")),
        })
    }

    /// Prints what goes wrong without stopping the job, and notes whether the input has ended.
    pub(crate) fn report_events(&self, config: Config) -> Config {
        let (print, is_unfinished) = (self.printer(), Arc::clone(&self.is_unfinished));
        config.on_event(move |event| match event {
            JobEvent::CheckpointFailed { error, .. } => {
                print(&format!("warning: {error}"));
            }
            JobEvent::CommitFailed { error, .. } => {
                print(&format!("warning: {error}; trying again"));
            }
            JobEvent::CheckpointCompleted(info) => {
                is_unfinished.store(!info.finished, Ordering::Relaxed);
            }
            _ => {}
        })
    }

    /// Whether the latest checkpoint left input to read.
    pub(crate) fn is_unfinished(&self) -> bool {
        self.is_unfinished.load(Ordering::Relaxed)
    }

    /// Waits for the job's outcome, or until `should_stop` says so.
    pub(crate) fn follow(
        &self,
        job: &Job,
        mut should_stop: impl FnMut() -> bool,
    ) -> Option<Result<()>> {
        if !self.has_given_notices.replace(true) {
            job.platform().notices.iter().for_each(|notice| self.print(&format!("note: {notice}")));
        }
        let (mut logged_at, mut logged_rows) = (Instant::now(), 0);
        while !should_stop() {
            if let Some(outcome) = job.wait_timeout(REDRAW_EVERY) {
                self.line.finish_and_clear();
                return Some(outcome.map_err(Into::into));
            }
            let stats = job.stats();
            if !self.line.is_hidden() {
                self.line.set_message(self.status(&stats));
            } else if logged_at.elapsed() >= LOG_EVERY && logged_rows != stats.processed_records {
                self.print(&self.status(&stats));
                (logged_at, logged_rows) = (Instant::now(), stats.processed_records);
            }
        }
        None
    }

    /// Clears the live line, and returns a sentence about what was read.
    pub(crate) fn summary(&self, job: &Job) -> String {
        self.line.finish_and_clear();
        let (stats, seconds) = (job.stats(), self.line.elapsed().as_secs_f64());
        let rows = HumanCount(stats.source_records);
        format!("read {rows} new rows in {seconds:.2} s{}", self.left_out(&stats))
    }

    fn left_out(&self, stats: &Stats) -> String {
        let rejected = self.rejected_rows.load(Ordering::Relaxed);
        let counts = [(stats.late_records, "late"), (rejected, "rejected")].into_iter();
        let counts = counts.filter(|(count, _)| *count > 0);
        counts.map(|(count, what)| format!(", {} {what}", HumanCount(count))).collect()
    }

    fn status(&self, stats: &Stats) -> String {
        let (read, aggregated) =
            (HumanCount(stats.source_records), HumanCount(stats.processed_records));
        let backlog = match stats.backlog_bytes {
            0 => String::new(),
            bytes => format!(", {} still to recover", ByteSize(bytes)),
        };
        let (left_out, checkpoints) = (self.left_out(stats), stats.checkpoints);
        format!(
            "{read} rows read, {aggregated} aggregated{left_out}, {checkpoints} checkpoints{backlog}"
        )
    }
}
