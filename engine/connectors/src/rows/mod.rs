//! Reads chosen columns of CSV and JSON Lines files, and resumes after any row.
//!
//! `files` finds the inputs and keeps a position in each, `text` turns a file's bytes into text,
//! `syntax` cuts that into rows and fields, and `value` reads the fields. `input` drives the last
//! three, a batch at a time.

mod batch;
mod clock;
mod files;
mod input;
mod json_reader;
mod notices;
mod open_file;
mod progress;
mod reader;
mod row;
mod syntax;
#[cfg(test)]
mod tests;
mod text;
mod value;
mod whole_rows;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use encoding_rs::Encoding;
use jiff::tz::TimeZone;

use crate::{BlockingSource, Feed};
use batch::RowBatch;
use files::{Globs, Ledger, Planned, Position, Split};
use input::Input;
pub use json_reader::JsonReader;
use notices::{Notices, printable_error};
use open_file::OpenFile;
use resurge_core::{Error, ErrorKind, Result};
pub use row::{Row, Rows};
pub use syntax::Quoting;
use value::{Column, Currencies, Kind};
pub use value::{DecimalMark, TimeFormat};
pub use whole_rows::WholeRows;

/// Reads chosen columns from CSV, TSV and JSON Lines files, gzipped or not, and from folders of
/// them.
///
/// Format, encoding and delimiter are told from each file's start. A task reads one file at a
/// time, and parses a large one on several threads. A job resumes only over the same files, under
/// any names, and only if the text that it had read is unchanged.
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
    tails: bool,
    ledger: Option<Ledger>,
    planned: Planned,
    globs: Globs,
    skips_missing: bool,
    rereads_changed: bool,
    quoting: Option<Quoting>,
    /// Whether the first of several CSV columns with one name is read. Otherwise that is an error.
    takes_first_column: bool,
    max_jump_ms: Option<i64>,
    notices: Notices,
    currencies: Currencies,
    /// How many of this process's tasks are reading a file.
    readers: Arc<AtomicUsize>,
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
            tails: false,
            ledger: None,
            planned: Planned::default(),
            globs: Globs::default(),
            skips_missing: false,
            rereads_changed: false,
            quoting: None,
            takes_first_column: false,
            max_jump_ms: None,
            notices: Notices::default(),
            currencies: Currencies::default(),
            readers: Arc::default(),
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

    /// Makes a row bad if it is more than `jump` ahead of the newest row before it in its file, so
    /// that it does not move event time on. A file's first row is compared with the present.
    #[must_use]
    pub fn max_jump(self, jump: Duration) -> Self {
        Self { max_jump_ms: Some(jump.as_millis().try_into().unwrap_or(i64::MAX)), ..self }
    }

    /// Says whether double quotes enclose CSV fields, or are text. By default they enclose fields,
    /// but one that seems to swallow rows of a file with tabs fails the job.
    #[must_use]
    pub fn quoting(self, quoting: Quoting) -> Self {
        Self { quoting: Some(quoting), ..self }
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

    /// Reads only those files of a folder that match this glob or another one given so. A glob with
    /// a `/` is for the path inside the folder, and any other for the name.
    pub fn include_glob(mut self, glob: &str) -> Result<Self> {
        self.globs.included.push(Globs::parse(glob)?);
        Ok(self)
    }

    /// Leaves out the files and subfolders of a folder that match a [glob](Self::include_glob).
    pub fn exclude_glob(mut self, glob: &str) -> Result<Self> {
        self.globs.excluded.push(Globs::parse(glob)?);
        Ok(self)
    }

    /// Whether to go on, with a warning, without a file that the job knew and that has gone.
    #[must_use]
    pub fn skip_missing(self, skip: bool) -> Self {
        Self { skips_missing: skip, ..self }
    }

    /// Whether to read a followed file again from its start, with a warning, if the text that was
    /// read has changed and no copy of it is among the inputs. By default that fails the job.
    #[must_use]
    pub fn reread_changed(self, reread: bool) -> Self {
        Self { rereads_changed: reread, ..self }
    }

    /// Never ends, but watches the inputs for new files and for rows added to old ones.
    ///
    /// A file is read once it has not changed for `settle` and no visible process has it open for
    /// writing. One that ends in the middle of a line waits ten times as long.
    #[must_use]
    pub fn follow(self, settle: Duration) -> Self {
        Self { settle: Some(settle), ..self }
    }

    /// Whether to read a [followed](Self::follow) file's whole lines as they arrive, without waiting
    /// for the file to be complete.
    #[must_use]
    pub fn tail(self, tail: bool) -> Self {
        Self { tails: tail, ..self }
    }

    /// Lists [followed](Self::follow) files in `folder`, so that checkpoints stay small however many
    /// there are. `retained` is how many checkpoints the job keeps.
    ///
    /// The files `followed-*` there are part of the job's state, and no other source may use the
    /// folder. A savepoint needs a copy of them.
    ///
    /// For `resurge run`, which makes that copy. It may change in any release.
    #[doc(hidden)]
    #[must_use]
    pub fn ledger(self, folder: impl Into<PathBuf>, retained: usize) -> Self {
        Self { ledger: Some(Ledger::new(folder.into(), retained)), ..self }
    }

    /// Calls `listener` with what the source assumed or found odd, a few times for each topic. A
    /// notice of rows that may be miscounted begins with `warning: `.
    #[must_use]
    pub fn on_notice(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { notices: Notices::to(listener), ..self }
    }

    fn without_notices(&self) -> Self {
        Self { notices: Notices::default(), inputs: Vec::new(), ..self.clone() }
    }

    /// A row is late if it is older than this, in a file whose newest time is `newest_ms`.
    #[inline]
    fn watermark_ms(&self, newest_ms: i64) -> i64 {
        self.lateness_ms.map_or(i64::MIN, |lateness| newest_ms.saturating_sub(lateness))
    }

    /// Fails if a CSV file lacks a column, or if no JSON row has it.
    fn check_columns<'a>(&self, files: impl Iterator<Item = &'a Position>) -> Result<()> {
        let (quiet, mut json_files) = (self.without_notices(), Vec::new());
        for file in files {
            let open = OpenFile::open(file.path())?;
            if Input::open(file.clone(), open, &quiet, &|| Ok(()))?.is_json() {
                json_files.push(file.path());
            }
        }
        syntax::column_check::check(&json_files, self)
    }

    fn read_once(&self, splits: &[Split], feed: &mut Feed<RowBatch>) -> Result<()> {
        let end_check = feed.end_check();
        let files = splits
            .iter()
            .enumerate()
            .flat_map(|(index, split)| split.files().map(move |file| (index, file)));
        let unread: Vec<_> = files.filter(|(_, file)| !file.finished).collect();
        let holds = files::holds(unread.iter().map(|(_, file)| file.watermark_ms(self)));
        // Only the first of a job's processes has made the plan.
        self.planned.note(unread.iter().map(|(_, file)| *file));
        for ((index, file), hold_ms) in unread.into_iter().zip(holds) {
            let open = self.planned.open(file)?;
            let mut input = Input::open(file.clone(), open, self, &end_check)?;
            input.hold_ms = hold_ms;
            progress::read_to_end(&mut input, index, feed)?;
        }
        Ok(())
    }
}

impl BlockingSource for RowSource {
    type Batch = RowBatch;

    fn plan(&self, saved: Option<Vec<Split>>) -> Result<Vec<Split>> {
        let is_new_job = saved.is_none();
        let splits = files::plan(self, saved).map_err(printable_error)?;
        self.planned.clear();
        self.planned.note(splits.iter().flat_map(Split::files));
        if is_new_job {
            self.check_columns(splits.iter().flat_map(Split::files)).map_err(printable_error)?;
        }
        Ok(splits)
    }

    fn read(&self, splits: Vec<Split>, feed: &mut Feed<RowBatch>) -> Result<()> {
        match self.settle {
            Some(settle) => files::watch(self, settle, &splits, feed),
            None => self.read_once(&splits, feed),
        }
        .map_err(printable_error)
    }

    fn confirm(&self, mut splits: &mut dyn Iterator<Item = Split>) -> Result<()> {
        if let Some(ledger) = self.ledger.as_ref().filter(|_| self.settle.is_some()) {
            ledger.confirm((&mut splits).find_map(|split| split.ledger_mark()));
        }
        Ok(())
    }
}
