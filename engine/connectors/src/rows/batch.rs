//! A stretch of a file, with the chosen fields of its rows packed for the core to read in order.

use super::clock::FileClock;
use super::files::{Amendment, Identity, Position, Split};
use super::row::{FieldEnd, NO_TIME, Row, Rows};
use crate::SourceBatch;
use resurge_core::Watermark;

#[derive(Default)]
pub struct RowBatch {
    pub(super) file: String,
    /// The file's text, kept so that a checkpoint can take the checksum up to any row.
    pub(super) raw: Vec<u8>,
    pub(super) rows: PackedRows,
    start: Position,
    end: Position,
    /// The number and identity of the file, if it is followed.
    followed: Option<(u64, Identity)>,
    /// Only a batch that belongs to no file has this.
    amendment: Option<Amendment>,
    watermark_ms: i64,
}

impl RowBatch {
    pub(super) fn begin(&mut self, start: &Position) {
        self.file.clear();
        self.file.push_str(&start.path().to_string_lossy());
        self.start = start.clone();
        self.amendment = None;
    }

    pub(super) fn end(
        &mut self,
        end: &Position,
        followed: Option<(u64, Identity)>,
        watermark_ms: i64,
    ) {
        (self.followed, self.watermark_ms) = (followed, watermark_ms);
        self.end = end.clone();
    }

    /// Makes this a batch of no rows, which amends the followed files and moves time on.
    pub(super) fn amend(&mut self, amendment: Amendment, watermark_ms: i64) {
        self.rows.clear();
        (self.amendment, self.watermark_ms) = (Some(amendment), watermark_ms);
    }
}

/// Where a row lies in its file.
#[derive(Clone, Copy)]
pub(super) struct RowLocation {
    pub first_line: u64,
    pub lines: u32,
    /// Where the row ends, counted from the start of the batch's text.
    pub raw_end: u32,
}

struct Entry {
    place: RowLocation,
    time_ms: i64,
    text_end: u32,
    ends_end: u32,
    is_late: bool,
    is_bad: bool,
}

#[derive(Default)]
pub(super) struct PackedRows {
    entries: Vec<Entry>,
    text: String,
    ends: Vec<FieldEnd>,
    /// Where the row that is being built starts in `text`.
    row_start: usize,
}

impl PackedRows {
    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.text.clear();
        self.ends.clear();
        self.row_start = 0;
    }

    /// Every field so far, end to end.
    pub(super) fn text(&self) -> &str {
        &self.text
    }

    #[inline]
    pub(super) fn get<'a>(&'a self, index: usize, file: &'a str) -> Row<'a> {
        let PackedRows { entries, text, ends, .. } = self;
        let entry = &entries[index];
        let (text_start, ends_start) =
            entries[..index].last().map_or((0, 0), |before| (before.text_end, before.ends_end));
        Row {
            file,
            line: entry.place.first_line,
            time_ms: entry.time_ms,
            is_late: entry.is_late,
            text: &text[text_start as usize..entry.text_end as usize],
            ends: (!entry.is_bad).then(|| &ends[ends_start as usize..entry.ends_end as usize]),
        }
    }

    /// Gives rows that were parsed on their own their line numbers and lateness. Fails if a row's
    /// time makes it bad.
    pub(super) fn place_after(
        &mut self,
        lines: u64,
        clock: &mut FileClock<'_>,
    ) -> Result<(), String> {
        for entry in &mut self.entries {
            entry.place.first_line += lines;
            entry.is_late = !entry.is_bad && clock.judge(entry.time_ms, entry.place.first_line)?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn push_field(&mut self, text: &str) {
        self.text.push_str(text);
        self.ends.push(((self.text.len() - self.row_start) as u32).to_le_bytes());
    }

    #[inline]
    pub(super) fn end_row(&mut self, place: RowLocation, time_ms: i64, is_late: bool) {
        self.push_entry(place, time_ms, is_late, false);
    }

    /// Puts `problem` in place of the fields gathered so far.
    pub(super) fn end_bad_row(&mut self, place: RowLocation, problem: &str) {
        self.text.truncate(self.row_start);
        self.text.push_str(problem);
        self.push_entry(place, NO_TIME, false, true);
    }

    #[inline]
    fn push_entry(&mut self, place: RowLocation, time_ms: i64, is_late: bool, is_bad: bool) {
        self.row_start = self.text.len();
        let (text_end, ends_end) = (self.text.len() as u32, self.ends.len() as u32);
        self.entries.push(Entry { place, time_ms, text_end, ends_end, is_late, is_bad });
    }
}

impl SourceBatch for RowBatch {
    type Record = Rows;
    type Split = Split;

    fn count(&self) -> usize {
        self.rows.entries.len()
    }

    #[inline]
    fn record(&self, index: usize) -> Row<'_> {
        self.rows.get(index, &self.file)
    }

    fn watermark(&self) -> Watermark {
        Watermark::At(self.watermark_ms)
    }

    fn advance(&self, split: &mut Split, emitted: usize) {
        let entries = &self.rows.entries[..emitted];
        if let Some(amendment) = &self.amendment {
            split.amend(amendment);
        } else if emitted == self.count() {
            split.update(self.end.clone(), self.followed);
        } else if let Some(Entry { place, .. }) = entries.last() {
            let mut position = self.start.clone();
            let lines = place.first_line - 1 + u64::from(place.lines);
            position.read = position.read.extended(&self.raw[..place.raw_end as usize], lines);
            let times = entries.iter().map(|entry| entry.time_ms);
            position.newest_ms = times.fold(position.newest_ms, i64::max);
            position.finished = false;
            split.update(position, self.followed);
        }
    }
}
