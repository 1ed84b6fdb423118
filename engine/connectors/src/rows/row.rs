//! A row as jobs see it: a borrowed view of the chosen columns.

use super::notices::printable;
use resurge_core::{Encoder, Error, ErrorKind, Record, Result, deserialize};

/// Where a field ends in its row's text: a `u32` as bytes, since frames are not aligned.
pub(super) type FieldEnd = [u8; 4];

/// The time of a row that has none. It is older than any other.
pub(super) const NO_TIME: i64 = i64::MIN;

/// The record type of a [`RowSource`](super::RowSource). Its view is a [`Row`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Rows;

/// The chosen columns of one row. It carries its file's name, so map it to a smaller record before
/// sending it to another task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub(super) file: &'a str,
    pub(super) line: u64,
    pub(super) time_ms: i64,
    pub(super) is_late: bool,
    /// The fields end to end, or what is wrong with a bad row.
    pub(super) text: &'a str,
    /// `None` for a bad row.
    pub(super) ends: Option<&'a [FieldEnd]>,
}

impl<'a> Row<'a> {
    /// The text of the source's column number `column`, without quotes or escapes. It is empty for
    /// a null or absent JSON member, in a bad row, and past the last column.
    #[inline]
    pub fn get(&self, column: usize) -> &'a str {
        let field = || {
            let end_of = |column| Some(u32::from_le_bytes(*self.ends?.get(column)?) as usize);
            let start = column.checked_sub(1).map_or(Some(0), end_of)?;
            self.text.get(start..end_of(column)?)
        };
        field().unwrap_or_default()
    }

    /// The file's path, as it was given.
    pub fn file(&self) -> &'a str {
        self.file
    }

    /// The line on which the row begins, counted from 1.
    pub fn line(&self) -> u64 {
        self.line
    }

    /// Milliseconds since 1970 began in UTC, if the source has a time column and the row is not bad.
    #[inline]
    pub fn time_ms(&self) -> Option<i64> {
        (self.time_ms != NO_TIME).then_some(self.time_ms)
    }

    /// Whether the row is older than the source's [`lateness`](super::RowSource::lateness) allows.
    #[inline]
    pub fn is_late(&self) -> bool {
        self.is_late
    }

    /// What is wrong with the row. Only a source that keeps bad rows emits any.
    #[inline]
    pub fn problem(&self) -> Option<&'a str> {
        self.ends.is_none().then_some(self.text)
    }

    /// An error that blames this row, for [`Out::fail`](resurge_core::Out::fail). If it is raised before
    /// the row leaves the source's task, the row can be mended and the job resumed.
    pub fn error(&self, cause: &str) -> Error {
        error_at(self.file, self.line, cause)
    }
}

pub(super) fn error_at(file: &str, line: u64, cause: &str) -> Error {
    Error::new(ErrorKind::Input, printable(&format!("{file}, line {line}: {cause}")))
        .with_hint("mend that line and start the job again")
}

impl Record for Rows {
    type View<'a> = Row<'a>;

    fn encode(row: &Row<'_>, to: &mut Encoder<'_>) -> Result<()> {
        let ends = row.ends.map(<[FieldEnd]>::as_flattened);
        to.serialize(&(row.file, row.line, row.time_ms, row.is_late, row.text, ends))
    }

    fn decode(bytes: &[u8]) -> Result<Row<'_>> {
        let (file, line, time_ms, is_late, text, ends) = deserialize(bytes)?;
        let ends = Option::<&[u8]>::map(ends, |ends| ends.as_chunks().0);
        Ok(Row { file, line, time_ms, is_late, text, ends })
    }
}
