//! Turns a row into an entry while it is still in the source's task. A bad row therefore never
//! reaches a checkpoint, and can be mended in the file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use resurge::Out;
use resurge::connectors::Row;

use super::entry::{Aside, Entries, Entry, push_cell, push_value};
use super::flags::OnBadRow;
use super::number::Number;
use super::progress::Progress;
use super::query::Query;

#[derive(Clone)]
pub(crate) struct Packer {
    query: Arc<Query>,
    on_bad_row: OnBadRow,
    rejected: Arc<AtomicU64>,
    /// The last row's window, in which the next row most likely lies too.
    window: Range<i64>,
    key: Vec<u8>,
    body: Vec<u8>,
}

impl Packer {
    pub(crate) fn new(query: &Arc<Query>, on_bad_row: OnBadRow, progress: &Progress) -> Self {
        Self {
            query: query.clone(),
            on_bad_row,
            rejected: progress.rejected_rows(),
            window: 0..0,
            key: Vec::new(),
            body: Vec::new(),
        }
    }

    /// Gives the cause if the row is bad, and the job must stop.
    #[inline]
    pub(crate) fn pack(
        &mut self,
        row: Row<'_>,
        is_late: bool,
        out: &mut Out<'_, Entries>,
    ) -> Result<(), String> {
        match self.fill(row) {
            Ok(()) => {
                let values_end = self.body.len();
                if self.query.window.as_ref().is_some_and(|window| window.lateness.is_some()) {
                    let columns = self.query.late_columns.iter().map(|&column| row.get(column));
                    push_with_place(row, columns, &mut self.body);
                }
                out.emit(match is_late {
                    true => Entry::set_aside(Aside::Late, &self.body[values_end..]),
                    false => Entry { key: &self.key, body: &self.body },
                });
            }
            Err(cause) if self.on_bad_row == OnBadRow::Stop => return Err(cause),
            Err(cause) => {
                self.rejected.fetch_add(1, Ordering::Relaxed);
                self.body.clear();
                push_with_place(row, [&*cause], &mut self.body);
                out.emit(Entry::set_aside(Aside::Rejected, &self.body));
            }
        }
        Ok(())
    }

    #[inline]
    fn fill(&mut self, row: Row<'_>) -> Result<(), String> {
        if let Some(problem) = row.problem() {
            return Err(problem.to_owned());
        }
        let keys = self.query.keys.len();
        self.key.clear();
        (0..keys).for_each(|column| push_cell(row.get(column), &mut self.key));
        if let Some(window) = &self.query.window {
            if !row.time_ms().is_some_and(|time| self.window.contains(&time)) {
                let ends = row.time_ms().and_then(|time| window.around(time));
                let [start, end] =
                    ends.ok_or("the row's window lies outside the years 0 to 9999")?;
                self.window = start..end;
            }
            self.key.extend_from_slice(&self.window.start.to_le_bytes());
        }
        self.body.clear();
        for (index, name) in self.query.values.iter().enumerate() {
            let text = row.get(keys + index);
            let value = Number::parse(text)
                .map_err(|flaw| format!("{:?} in column {name:?} {flaw}", format!("{text:.60}")))?;
            push_value(value, &mut self.body);
        }
        Ok(())
    }
}

fn push_with_place<'a>(row: Row<'_>, cells: impl IntoIterator<Item = &'a str>, to: &mut Vec<u8>) {
    push_cell(row.file(), to);
    push_cell(itoa::Buffer::new().format(row.line()), to);
    cells.into_iter().for_each(|cell| push_cell(cell, to));
}
