//! Reads every field of a file's rows outside a job, for the benchmarks to replay.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;

use super::batch::PackedRows;
use super::files::Position;
use super::input::BATCH_BYTES;
use super::notices::printable_error;
use super::open_file::OpenFile;
use super::row::error_at;
use super::syntax::{BYTE_ORDER_MARK, HEAD_BYTES, Parsed, Parser, Unended, Unparsed, extension};
use super::text::{Text, read_error};
use super::value::{Cells, Flaw};
use super::{Quoting, RowSource};
use resurge_core::Result;

const MAX_ROW_BYTES: usize = 64 << 20;

/// A file's rows, each with the text of one column. Compression, encoding, format, delimiter and
/// header are found as a [`RowSource`] finds them. A CSV row is only split, and not interpreted: its
/// bytes need not be text, and empty fields or a repeated header make a row like any other.
#[doc(hidden)]
pub struct WholeRows {
    file: OpenFile,
    text: Text,
    parser: Parser,
    cells: Cells<'static>,
    /// The text that has been read, and how much of it has been used.
    raw: Vec<u8>,
    used: usize,
    has_ended: bool,
    lines: u64,
    json_row: PackedRows,
}

impl fmt::Debug for WholeRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WholeRows").field("path", &self.file.path).finish_non_exhaustive()
    }
}

impl WholeRows {
    /// Fails if the file lacks the column. Quotes are text in a `.tsv` file.
    pub fn open(path: &Path, column: &str) -> Result<Self> {
        let quoting = if extension(path) == "tsv" { Quoting::None } else { Quoting::Double };
        let source = RowSource::new([path], [column]).quoting(quoting);
        let source = RowSource { takes_first_column: true, ..source };
        let open = || {
            source.check_columns([&Position::start_of_path(path)].into_iter())?;
            let file = OpenFile::open(path)?;
            let mut text = Text::open(&file, None)?;
            let mut raw = vec![0; HEAD_BYTES];
            let length = text.fill(&mut raw).map_err(|cause| read_error(path, cause))?;
            raw.truncate(length);
            let owned = Cow::Owned(source.clone());
            let mut cells = Cells::new(owned, path, text.is_encoding_known, &raw);
            let (parser, header) = Parser::for_file(path, &raw, &source, &mut cells)?;
            let (used, lines, has_ended) = (header.bytes, header.lines.into(), length < HEAD_BYTES);
            let json_row = PackedRows::default();
            Ok(Self { file, text, parser, cells, raw, used, has_ended, lines, json_row })
        };
        open().map_err(printable_error)
    }

    /// Puts the next row and its column in the buffers, unless the file has ended. A JSON row is its
    /// line, and a CSV row is its fields without their quotes, with the delimiter between them.
    pub fn read(&mut self, column: &mut Vec<u8>, row: &mut Vec<u8>) -> Result<bool> {
        while !(self.has_ended && self.used == self.raw.len()) {
            column.clear();
            row.clear();
            let (line, cause) = match self.parse(column, row) {
                Ok(true) => return Ok(true),
                Ok(false) => continue,
                Err(Unended::Broken { line, cause }) => (line, cause),
                Err(Unended::OpenQuote { line }) if self.has_ended => {
                    (line, "a quote is never closed".to_owned())
                }
                Err(_) if self.raw.len() - self.used >= MAX_ROW_BYTES => {
                    (0, format!("the row is longer than {} MiB", MAX_ROW_BYTES >> 20))
                }
                Err(_) => {
                    self.read_more().map_err(printable_error)?;
                    continue;
                }
            };
            let file = self.file.path.to_string_lossy();
            return Err(error_at(&file, self.lines + 1 + u64::from(line), &cause));
        }
        Ok(false)
    }

    fn read_more(&mut self) -> Result<()> {
        self.raw.drain(..std::mem::take(&mut self.used));
        let kept = self.raw.len();
        self.raw.resize(BATCH_BYTES.max(2 * kept), 0);
        let length = self.text.fill(&mut self.raw[kept..]);
        let length = kept + length.map_err(|cause| read_error(&self.file.path, cause))?;
        self.has_ended = length < self.raw.len();
        self.raw.truncate(length);
        Ok(())
    }

    /// Tells whether the next lines held a row, or were blank.
    fn parse(&mut self, column: &mut Vec<u8>, row: &mut Vec<u8>) -> Result<bool, Unended> {
        let input = &self.raw[self.used..];
        let broken = |cause| Unended::Broken { line: 0, cause };
        let (span, is_row) = if let Parser::Csv(parser) = &mut self.parser {
            let span = parser.splitter.split(input, self.has_ended)?;
            (span, parser.copy_row(input, column, row).map_err(broken)?)
        } else {
            self.json_row.clear();
            let (cells, json_row) = (&mut self.cells, &mut self.json_row);
            let unparsed = Unparsed { bytes: input, text: "" };
            let (span, parsed) = self.parser.parse(unparsed, self.has_ended, cells, json_row)?;
            if let Parsed::Flawed(Flaw::Bad(cause)) = parsed {
                return Err(broken(cause));
            }
            let line = &input[..span.bytes];
            row.extend(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii());
            column.extend(json_row.text().as_bytes());
            (span, !row.is_empty())
        };
        self.used += span.bytes;
        self.lines += u64::from(span.lines);
        Ok(is_row)
    }
}
