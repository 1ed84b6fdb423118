//! The output of `run` without `--out`: gathered in memory, and printed as a table at the end.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use resurge::connectors::{BlockingSink, Part, PartId};
use unicode_width::UnicodeWidthStr;

use super::entry::{Aside, Entries, Entry, cells};
use super::query::Query;

/// Ends a row. This byte occurs neither in UTF-8 nor in an entry.
const ROW_END: u8 = 0xFD;
const RESULTS: usize = 0;
/// Without an output folder there is no room to list every row that was left out.
const MOST_WARNINGS: usize = 20;

#[derive(Clone, Default)]
pub(crate) struct Table {
    outputs: Arc<[Mutex<Vec<u8>>; 1 + Aside::ALL.len()]>,
}

impl Table {
    fn output(&self, output: usize) -> MutexGuard<'_, Vec<u8>> {
        self.outputs[output].lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A sentence about each of the first rows that were set aside.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for aside in Aside::ALL {
            let output = self.output(1 + aside as usize);
            for row in rows(&output).take(MOST_WARNINGS) {
                if let [file, line, third, ..] = &cells(row).map(printable).collect::<Vec<_>>()[..]
                {
                    let cause = if aside == Aside::Late { "the row is late" } else { third };
                    warnings.push(format!("left out {file}, line {line}: {cause}"));
                }
            }
            if let more @ 1.. = rows(&output).skip(MOST_WARNINGS).count() {
                warnings
                    .push(format!("and {more} more {} rows; --out lists them all", aside.folder()));
            }
        }
        warnings
    }

    /// The rows in the order of their keys, text to the left and numbers to the right.
    pub(crate) fn render(&self, query: &Query) -> String {
        let keys = query.group_width();
        let results = self.output(RESULTS);
        let mut rows: Vec<&[u8]> = rows(&results).collect();
        // The sort is stable, so a key's updates stay in order.
        rows.sort_by(|left, right| cells(left).take(keys).cmp(cells(right).take(keys)));

        // The table is written by hand. With `comfy-table`, 300,000 keys take three times the memory
        // and twice the CPU time, and a very long key is wrapped.
        let headings: Vec<_> = query.headings.iter().map(|it| printable(&it.name)).collect();
        let lines = || {
            let body = rows.iter().map(|row| cells(row).map(printable).collect());
            std::iter::once(headings.clone()).chain(body)
        };
        let mut widths = vec![0; headings.len()];
        for line in lines() {
            widths.iter_mut().zip(line).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        let mut text = String::new();
        for line in lines() {
            for (index, (cell, width)) in line.iter().zip(&widths).enumerate() {
                let gap = if index == 0 { "" } else { "  " };
                let padding = " ".repeat(width - cell.width());
                match index < keys {
                    true => text.extend([gap, cell, &padding]),
                    false => text.extend([gap, &padding, cell]),
                }
            }
            text.push('\n');
        }
        text
    }
}

fn rows(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split(|&byte| byte == ROW_END).filter(|row| !row.is_empty())
}

/// Escapes control characters, which would break the table or steer the terminal.
fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character.is_control() {
            true => shown.extend(character.escape_debug()),
            false => shown.push(character),
        }
    }
    shown
}

/// Nothing is stored and nothing is printed after a failure, so there is no second phase.
impl BlockingSink for Table {
    type Record = Entries;
    type Draft = usize;

    fn outputs(&self) -> usize {
        self.outputs.len()
    }

    fn output_of(&self, entry: &Entry<'_>) -> usize {
        entry.aside().map_or(RESULTS, |aside| 1 + aside as usize)
    }

    fn format(&self, entry: Entry<'_>, to: &mut Vec<u8>) -> resurge::Result<()> {
        if entry.aside().is_none() {
            to.extend_from_slice(entry.key);
        }
        to.extend_from_slice(entry.body);
        to.push(ROW_END);
        Ok(())
    }

    fn begin(&self, id: PartId) -> resurge::Result<usize> {
        Ok(id.output)
    }

    fn append(&self, output: &mut usize, bytes: &[u8]) -> resurge::Result<()> {
        self.output(*output).extend_from_slice(bytes);
        Ok(())
    }

    fn seal(&self, _output: usize) -> resurge::Result<()> {
        Ok(())
    }

    fn publish(&self, _parts: &[Part]) -> resurge::Result<()> {
        Ok(())
    }

    fn restore(&self, _parts: Option<&[Part]>) -> resurge::Result<()> {
        Ok(())
    }
}
