//! Reads a source's columns from JSON objects that come one by one, as a topic's values do.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use super::RowSource;
use super::batch::{PackedRows, RowLocation};
use super::notices::Topic;
use super::row::Row;
use super::syntax::{JsonParser, Parsed};
use super::value::{Cells, Flaw};

/// There is no file to search, so a value that can be read in two ways makes a bad row.
#[doc(hidden)]
pub struct JsonReader {
    origin: String,
    cells: Cells<'static>,
    parser: JsonParser,
    rows: PackedRows,
    is_first: bool,
}

impl fmt::Debug for JsonReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JsonReader").field("origin", &self.origin).finish_non_exhaustive()
    }
}

impl Clone for JsonReader {
    fn clone(&self) -> Self {
        Self::new(self.cells.source(), &self.origin)
    }
}

impl JsonReader {
    /// Takes the columns and their spellings from `source`. Notices name the objects by `origin`.
    pub fn new(source: &RowSource, origin: &str) -> Self {
        let source = RowSource { inputs: Vec::new(), settle: None, ..source.clone() };
        let parser = JsonParser::new(&[], &source);
        let mut cells = Cells::new(Cow::Owned(source), Path::new(origin), true, &[]);
        cells.rule_out_searches();
        Self {
            origin: origin.to_owned(),
            cells,
            parser,
            rows: PackedRows::default(),
            is_first: true,
        }
    }

    /// `file` and `line` are what the row says of its place. Blank text gives no row.
    #[inline]
    pub fn read<'a>(&'a mut self, json: &[u8], file: &'a str, line: u64) -> Option<Row<'a>> {
        self.rows.clear();
        let mut parsed = self.parser.read(json, &mut self.cells, &mut self.rows);
        // An object may have both `id` and `ID`. Its own names then say which is meant.
        if let Parsed::Flawed(_) = parsed {
            self.rows.clear();
            let mut parser = JsonParser::new(json, self.cells.source());
            parsed = parser.read(json, &mut self.cells, &mut self.rows);
        }
        let place = RowLocation { first_line: line, lines: 1, raw_end: 0 };
        match parsed {
            Parsed::Blank => return None,
            Parsed::Row => {
                self.rows.end_row(place, self.cells.time_ms, false);
                if std::mem::take(&mut self.is_first) {
                    self.mention_absent_member();
                }
            }
            Parsed::Flawed(Flaw::Bad(cause)) => self.rows.end_bad_row(place, &cause),
            Parsed::Flawed(Flaw::Depends(_)) => unreachable!("searches are ruled out"),
        }
        Some(self.rows.get(0, file))
    }

    /// A mistyped column would otherwise be empty in every row, in silence.
    fn mention_absent_member(&self) {
        if let Some(name) = self.parser.absent_member() {
            let text = format!("the first value of {} has no member {name:?}", self.origin);
            self.cells.source().notices.tell(Topic::AbsentMember, text);
        }
    }
}
