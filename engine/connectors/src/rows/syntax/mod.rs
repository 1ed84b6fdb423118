//! Tells a file's format from its first bytes, and names what every parser reports.

pub(super) mod column_check;
mod csv;
mod header;
mod json;
mod mask;
mod splitter;

use std::path::Path;

use super::RowSource;
use super::batch::PackedRows;
use super::value::{Cells, Flaw};
use csv::CsvParser;
pub(super) use csv::QuoteDoubt;
pub(super) use json::JsonParser;
use resurge_core::Result;

/// How much of a file is searched for its header.
pub(super) const HEAD_BYTES: usize = 1 << 20;
pub(super) const MAX_FIELDS: usize = 1 << 16;
pub(super) const MAX_DEPTH: usize = 128;
pub(super) const MAX_ROW_BYTES: usize = 16 << 20;
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
pub(super) const QUOTE_HINT: &str = " (--quote none reads quotes as text)";

/// What a quote at the start of a CSV field means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quoting {
    /// A double quote encloses the field, which may then span lines.
    Double,
    /// Every quote is text.
    None,
}

/// The bytes and line ends that a row takes, its own terminator included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct RowSpan {
    pub bytes: usize,
    pub lines: u32,
}

/// The bytes from the start of a row on.
#[derive(Clone, Copy)]
pub(super) struct Unparsed<'a> {
    pub bytes: &'a [u8],
    /// The same bytes if they are known to be UTF-8, and otherwise empty. Checking a batch whole
    /// costs less than checking its fields.
    pub text: &'a str,
}

pub(super) enum Parsed {
    /// Its fields have been added to the batch.
    Row,
    Blank,
    Flawed(Flaw),
}

/// Why the end of a row was not found. `line` counts from the row's first line, which is 0.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Unended {
    NeedsMore,
    OpenQuote { line: u32 },
    Broken { line: u32, cause: String },
}

#[derive(Clone)]
pub(super) enum Parser {
    Csv(CsvParser),
    Json(JsonParser),
}

impl Parser {
    /// Chooses by `head`, the start of the file. Also returns what comes before the first row.
    pub(super) fn for_file(
        path: &Path,
        head: &[u8],
        source: &RowSource,
        cells: &mut Cells<'_>,
    ) -> Result<(Self, RowSpan)> {
        let is_whole_file = head.len() < HEAD_BYTES;
        let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
        let after_brace = text.trim_ascii_start().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
        let is_json = match &*extension(path) {
            "jsonl" | "ndjson" | "json" => true,
            // A column may be called `{id}`.
            "csv" | "tsv" => matches!(after_brace, Some([b'"' | b'}', ..])),
            _ => after_brace.is_some(),
        };
        // An empty file has no header to find, and the JSON parser needs none.
        let (parser, mut start) = if is_json || (is_whole_file && text.trim_ascii().is_empty()) {
            (Self::Json(JsonParser::new(text, source)), RowSpan::default())
        } else {
            let (parser, start) = header::find(path, text, is_whole_file, source)?;
            if parser.splitter.delimiter == b';' {
                cells.doubt_decimal_points();
            }
            (Self::Csv(parser), start)
        };
        start.bytes += head.len() - text.len();
        Ok((parser, start))
    }

    /// Parses the row at the start of `input`, which is not empty.
    #[inline]
    pub(super) fn parse(
        &mut self,
        input: Unparsed<'_>,
        ends_file: bool,
        cells: &mut Cells<'_>,
        rows: &mut PackedRows,
    ) -> Result<(RowSpan, Parsed), Unended> {
        Ok(match self {
            Self::Csv(parser) => {
                let span = parser.splitter.split(input.bytes, ends_file)?;
                (span, parser.read(input, cells, rows))
            }
            Self::Json(parser) => {
                let span = json::split(input.bytes, ends_file)?;
                (span, parser.read(&input.bytes[..span.bytes], cells, rows))
            }
        })
    }

    /// For the last row, if it took several lines.
    pub(super) fn quote_doubt(&self, row: &[u8]) -> Option<QuoteDoubt> {
        if let Self::Csv(parser) = self { parser.quote_doubt(row) } else { None }
    }

    /// Whether a row's first cell with text says "Total", or the like.
    pub(super) fn looks_like_totals(&self, row: &[u8]) -> bool {
        const LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "summe", "gesamt"];
        let Self::Csv(parser) = self else { return false };
        let cells = row.split(|&byte| byte == parser.splitter.delimiter || b"\":".contains(&byte));
        let first = cells.map(<[u8]>::trim_ascii).find(|cell| !cell.is_empty()).unwrap_or_default();
        LABELS.iter().any(|label| first.eq_ignore_ascii_case(label.as_bytes()))
    }
}

/// The file's extension in lower case, with any `.gz` passed over.
pub(super) fn extension(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    name.rsplit_once('.').map_or("", |(_, extension)| extension).to_owned()
}

/// Whether two names are the same but for letter case and outer spaces.
fn is_like(name: &str, column: &str) -> bool {
    let (name, column) = (name.trim().chars(), column.trim().chars());
    name.flat_map(char::to_lowercase).eq(column.flat_map(char::to_lowercase))
}

/// Names for a message: quoted, so that stray spaces show, and never a screenful.
fn list_names<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> String {
    const MOST: usize = 100;
    let rest = names.len().saturating_sub(MOST);
    let shown = names.take(MOST).map(|name| format!("{:?}", format!("{name:.80}")));
    let rest = (rest > 0).then(|| format!("and {rest} more"));
    shown.chain(rest).collect::<Vec<_>>().join(", ")
}
