//! Reads chosen columns of CSV and JSON Lines files, and resumes after any row.
//!
//! `files` finds the inputs and keeps a position in each, `text` turns a file's bytes into text,
//! `syntax` cuts that into rows and fields, and `value` reads the fields. `input` drives the last
//! three, a batch at a time.

mod batch;
mod files;
mod input;
mod json_reader;
mod notices;
mod progress;
mod row;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use crate::{BlockingSource, Feed};
use batch::RowBatch;
use files::{Position, Split};
use input::Input;
pub use json_reader::JsonReader;
use notices::Notices;
use resurge_core::{Error, ErrorKind, Result};
pub use row::{Row, Rows};
use value::{Column, Kind};
pub use value::{DecimalMark, TimeFormat};

/// Reads chosen columns from CSV, TSV and JSON Lines files, gzipped or not, and from folders of
/// them.
///
/// Format, encoding and delimiter are told from each file's start. A task reads one file at a
/// time. A job resumes only over the same files, and only if the text that it had read is
/// unchanged.
///
/// A row may take 16 MiB, a CSV row may have 65,536 fields, and JSON may nest 128 deep.
///
/// ```
/// use resurge::connectors::{Discard, RowSource};
/// use resurge::{Config, Dataflow};
///
/// # let scratch = tempfile::tempdir().unwrap();
/// # let path = scratch.path().join("flights.csv");
/// std::fs::write(&path, "carrier,origin,miles\nUA,EWR,1400\nAA,JFK,1089\n").unwrap();
/// let flow = Dataflow::new("miles by carrier");
/// flow.source("flights", RowSource::new([path], ["carrier"]).numbers(["miles"]))
///     .map(|row| (row.get(0).to_owned(), row.get(1).parse().unwrap_or(0.0)))
///     .key_by(|(carrier, _)| carrier.as_str())
///     .fold("miles", |total: &mut f64, (_, miles)| *total += miles)
///     .sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
#[derive(Clone)]
pub struct RowSource {
    inputs: Vec<PathBuf>,
    excluded: Vec<PathBuf>,
    columns: Vec<Column>,
    keeps_bad_rows: bool,
    encoding: Option<&'static Encoding>,
    decimal_mark: Option<DecimalMark>,
    time_format: TimeFormat,
    time_zone: Option<TimeZone>,
    lateness_ms: Option<i64>,
    /// Set if the source follows its inputs.
    settle: Option<Duration>,
    notices: Notices,
}

impl fmt::Debug for RowSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RowSource")
            .field("inputs", &self.inputs)
            .field("columns", &Vec::from_iter(self.columns.iter().map(|column| &column.name)))
            .field("settle", &self.settle)
            .finish_non_exhaustive()
    }
}

impl RowSource {
    /// A source whose rows hold the text of `columns`, in that order. A bad row fails the job, with
    /// its file, line and cause.
    pub fn new(
        inputs: impl IntoIterator<Item = impl Into<PathBuf>>,
        columns: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let source = Self {
            inputs: inputs.into_iter().map(Into::into).collect(),
            excluded: Vec::new(),
            columns: Vec::new(),
            keeps_bad_rows: false,
            encoding: None,
            decimal_mark: None,
            time_format: TimeFormat::default(),
            time_zone: None,
            lateness_ms: None,
            settle: None,
            notices: Notices::default(),
        };
        source.with_columns(columns, Kind::Text)
    }

    fn with_columns(mut self, names: impl IntoIterator<Item: Into<String>>, kind: Kind) -> Self {
        self.columns.extend(names.into_iter().map(|name| Column { name: name.into(), kind }));
        self
    }

    /// Adds columns of numbers. However a file spells one, [`Row::get`] gives a form that
    /// `str::parse::<f64>` takes, with every digit kept, or nothing for a missing value.
    #[must_use]
    pub fn numbers(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with_columns(columns, Kind::Number)
    }

    /// Says what stands before a number's fraction. By default each file's own numbers tell.
    #[must_use]
    pub fn decimal_mark(self, mark: DecimalMark) -> Self {
        Self { decimal_mark: Some(mark), ..self }
    }

    /// Adds the column that gives [`Row::time_ms`]. A row without a time is bad.
    #[must_use]
    pub fn time(self, column: impl Into<String>) -> Self {
        self.with_columns([column], Kind::Time)
    }

    /// Says how times are spelled, where the usual spellings leave doubt.
    #[must_use]
    pub fn time_format(self, time_format: TimeFormat) -> Self {
        Self { time_format, ..self }
    }

    /// Names the zone of times that have no offset, such as `Europe/Paris`. The default is UTC.
    pub fn time_zone(self, name: &str) -> Result<Self> {
        let zone = TimeZone::get(name).map_err(|_| {
            Error::new(ErrorKind::Config, format!("this machine knows no time zone {name:?}"))
                .with_hint("a name such as UTC, Europe/Paris or America/New_York")
        })?;
        Ok(Self { time_zone: Some(zone), ..self })
    }

    /// Marks a row [late](Row::is_late) if it is older, by more than `lateness`, than the newest
    /// row before it in its file. That limit is also the file's watermark. By default no row is late,
    /// and event time stands still until the input ends.
    #[must_use]
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness_ms: Some(lateness.as_millis().try_into().unwrap_or(i64::MAX)), ..self }
    }

    /// Names the encoding of files that have no byte order mark, such as `shift_jis`. By default
    /// UTF-8, UTF-16 and Windows-1252 are told apart.
    pub fn encoding(self, label: &str) -> Result<Self> {
        let encoding = Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            Error::new(ErrorKind::Config, format!("there is no encoding {label:?}"))
                .with_hint("a name such as utf-8, windows-1252, windows-1251, shift_jis or gbk")
        })?;
        Ok(Self { encoding: Some(encoding), ..self })
    }

    /// Whether to emit a bad row, marked by [`Row::problem`], and go on. A row whose end cannot be
    /// found, as after an unclosed quote, still fails the job.
    #[must_use]
    pub fn keep_bad_rows(self, keep: bool) -> Self {
        Self { keeps_bad_rows: keep, ..self }
    }

    /// Leaves out a folder that may lie inside an input folder, such as the job's own output.
    #[must_use]
    pub fn exclude(mut self, folder: impl Into<PathBuf>) -> Self {
        self.excluded.push(folder.into());
        self
    }

    /// Never ends, but watches the inputs for new files and for rows added to old ones.
    ///
    /// A file is read once it has not changed for `settle` and no visible process has it open for
    /// writing. One that ends in the middle of a line waits ten times as long.
    #[must_use]
    pub fn follow(self, settle: Duration) -> Self {
        Self { settle: Some(settle), ..self }
    }

    /// Calls `listener` with what the source assumed or found odd, a few times for each topic.
    #[must_use]
    pub fn on_notice(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notices: Notices::to(listener), ..self }
    }

    fn has_time(&self) -> bool {
        self.columns.iter().any(|column| column.kind == Kind::Time)
    }

    /// Fails if a CSV file lacks a column, or if no JSON row has it.
    fn check_columns<'a>(&self, files: impl Iterator<Item = &'a Position>) -> Result<()> {
        let mut json_files = Vec::new();
        for file in files {
            if Input::open(file.clone(), self, None, &|| Ok(()))?.is_json() {
                json_files.push(file.path());
            }
        }
        syntax::column_check::check(&json_files, self)
    }
}

impl BlockingSource for RowSource {
    type Batch = RowBatch;

    fn plan(&self, saved: Option<Vec<Split>>) -> Result<Vec<Split>> {
        let is_new_job = saved.is_none();
        let splits = files::plan(self, saved)?;
        if is_new_job {
            self.check_columns(splits.iter().flat_map(Split::files))?;
        }
        Ok(splits)
    }

    fn read(&self, splits: Vec<Split>, feed: &mut Feed<RowBatch>) -> Result<()> {
        if let Some(settle) = self.settle {
            return files::watch(self, settle, splits, feed);
        }
        let end_check = feed.end_check();
        let files = splits
            .iter()
            .enumerate()
            .flat_map(|(index, split)| split.files().map(move |file| (index, file)));
        let unread: Vec<_> = files.filter(|(_, file)| !file.finished).collect();
        let holds = files::holds(unread.iter().map(|(_, file)| file.watermark_ms(self)));
        for ((index, file), hold_ms) in unread.into_iter().zip(holds) {
            let mut input = Input::open(file.clone(), self, None, &end_check)?;
            input.hold_ms = hold_ms;
            progress::read_to_end(&mut input, index, feed)?;
        }
        Ok(())
    }
}
