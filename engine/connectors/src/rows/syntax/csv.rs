//! Reads the chosen fields of a CSV row that has been split.

use std::borrow::Cow;

use super::splitter::Splitter;
use super::{BYTE_ORDER_MARK, Parsed, QUOTE_HINT, Unparsed};
use crate::rows::batch::PackedRows;
use crate::rows::value::{Cells, Flaw};

/// Whether a quoted field that spans lines is really two stray quotes with rows between them.
pub(crate) enum QuoteDoubt {
    /// Text rarely holds tabs, and many programs write TSV without regard to quotes.
    Likely,
    /// An address on two lines may well have a comma in the second.
    Possible,
}

/// A field's text without its quotes.
#[inline]
pub(super) fn unquote(field: &str, has_quotes: bool) -> Cow<'_, str> {
    if !has_quotes || !matches!(field.as_bytes(), [b'"' | b' ', ..]) {
        return field.into();
    }
    match field.trim_matches(' ').strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains('"') => inner.replace("\"\"", "\"").into(),
        inner => inner.unwrap_or(field).into(),
    }
}

#[derive(Clone)]
pub(crate) struct CsvParser {
    pub splitter: Splitter,
    /// The header's own text, without its line end.
    pub header: Vec<u8>,
    pub width: usize,
    /// The width of the rows, if they end with a delimiter and the header does not, or the reverse.
    pub other_width: Option<usize>,
    /// Whether the user has said what quotes mean.
    pub is_quoting_chosen: bool,
    /// Each chosen column's place in the row.
    pub picks: Vec<usize>,
    /// The header has a space after every delimiter, so such spaces are not part of the fields.
    pub is_padded: bool,
}

impl CsvParser {
    /// Reads the row that has just been split, at the start of `input`.
    #[inline]
    pub(crate) fn read(
        &self,
        input: Unparsed<'_>,
        cells: &mut Cells<'_>,
        rows: &mut PackedRows,
    ) -> Parsed {
        let row = &input.bytes[..self.splitter.length()];
        if self.splitter.is_blank(row) || self.repeats_header(row) {
            return Parsed::Blank;
        }
        self.pick(input, cells, rows).map_or_else(Parsed::Flawed, |()| Parsed::Row)
    }

    /// Whether the row is the header again, as in files joined by `cat`. With a single column, such
    /// a row could well be data.
    #[inline]
    fn repeats_header(&self, row: &[u8]) -> bool {
        self.width > 1 && row.strip_prefix(BYTE_ORDER_MARK).unwrap_or(row) == self.header
    }

    #[cold]
    pub(super) fn quote_doubt(&self, row: &[u8]) -> Option<QuoteDoubt> {
        let delimiter = self.splitter.delimiter;
        let is_row = |line: &[u8]| {
            let width = 1 + memchr::memchr_iter(delimiter, line).count();
            width == self.width || Some(width) == self.other_width
        };
        let mut lines = row.split(|byte| b"\r\n".contains(byte)).filter(|line| !line.is_empty());
        if self.is_quoting_chosen || self.width == 1 || !is_row(lines.next()?) {
            None
        } else if delimiter == b'\t' {
            lines.any(is_row).then_some(QuoteDoubt::Likely)
        } else {
            lines.next_back().is_some_and(is_row).then_some(QuoteDoubt::Possible)
        }
    }

    #[inline(always)]
    fn check_width(&self, row: &[u8]) -> Result<(), String> {
        let (found, wanted) = (self.splitter.width(), self.width);
        let is_extra_empty = || found < wanted || self.splitter.is_empty(row, wanted);
        if found == wanted || Some(found) == self.other_width && is_extra_empty() {
            return Ok(());
        }
        let plural = if found == 1 { "" } else { "s" };
        Err(format!("the row has {found} field{plural}, but the header has {wanted}"))
    }

    /// Copies all fields of the row that has just been split, and its first chosen one, unless the
    /// row is an empty line.
    pub(crate) fn copy_row(
        &self,
        input: &[u8],
        pick: &mut Vec<u8>,
        row: &mut Vec<u8>,
    ) -> Result<bool, String> {
        let splitter = &self.splitter;
        if let Err(cause) = self.check_width(input) {
            return if splitter.is_blank(input) { Ok(false) } else { Err(cause) };
        }
        for index in 0..splitter.width() {
            row.extend((index > 0).then_some(splitter.delimiter));
            let (start, mut rest) = (row.len(), splitter.field(input, index));
            // Each turn takes the text up to the next quote, which is the closing one unless it is
            // doubled.
            while let [b'"', quoted @ ..] = rest
                && splitter.has_quotes
                && let Some(end) = memchr::memchr(b'"', quoted)
            {
                rest = &quoted[end + 1..];
                row.extend(&quoted[..end + usize::from(rest.starts_with(b"\""))]);
            }
            row.extend(rest);
            if index == self.picks[0] {
                pick.extend(&row[start..]);
            }
        }
        Ok(splitter.length() > 0)
    }

    #[inline]
    fn pick(
        &self,
        row: Unparsed<'_>,
        cells: &mut Cells<'_>,
        rows: &mut PackedRows,
    ) -> Result<(), Flaw> {
        if self.splitter.has_text_after_quote {
            let cause = "text follows a closing quote; write a quote inside quotes twice";
            return Err(format!("{cause}{QUOTE_HINT}").into());
        }
        self.check_width(row.bytes)?;
        for (column, &place) in self.picks.iter().enumerate() {
            let range = self.splitter.range(place);
            let field = match row.text.get(range.clone()) {
                // Most fields need no decoding, trimming or unquoting.
                Some(text) if !text.starts_with(['"', ' ']) => {
                    cells.push(column, text, rows)?;
                    continue;
                }
                _ => cells.decode(&row.bytes[range])?,
            };
            let field = if self.is_padded { field.trim_start_matches(' ') } else { &field };
            cells.push(column, &unquote(field, self.splitter.has_quotes), rows)?;
        }
        Ok(())
    }
}
