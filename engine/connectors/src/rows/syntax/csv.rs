//! Splits CSV into fields, 32 bytes at a time.
//!
//! The usual crates accept anything, so an unclosed quote silently swallows the rows after it, and
//! in the vectorised crates so does a quote inside a field. This splitter reports the first case,
//! and reads the second as text.

use std::borrow::Cow;

use memchr::{memchr, memchr2_iter};

use super::mask::{self, Block};
use super::{BYTE_ORDER_MARK, MAX_FIELDS, Parsed, RowSpan, Unended};
use crate::rows::batch::PackedRows;
use crate::rows::value::{Cells, Flaw};

pub(crate) struct Splitter {
    pub delimiter: u8,
    /// Where each field of the last row ends.
    ends: Vec<u32>,
    has_text_after_quote: bool,
}

impl Splitter {
    pub(crate) fn new(delimiter: u8) -> Self {
        Self { delimiter, ends: Vec::new(), has_text_after_quote: false }
    }

    /// Finds the fields of the row at the start of `input`. LF, CRLF and CR all end a row.
    #[inline]
    pub(crate) fn split(&mut self, input: &[u8], ends_file: bool) -> Result<RowSpan, Unended> {
        self.ends.clear();
        self.has_text_after_quote = false;
        let (mut at, mut lines) = (0, 0);
        let terminator = loop {
            at = self.split_until_special(input, at)?;
            match input[at..] {
                [b'\n', ..] => break 1,
                [b'"', ..] if self.opens_field(input, at) => {
                    at = self.skip_quoted(input, at + 1, ends_file, &mut lines)?;
                }
                [b'"', ..] => at += 1,
                [b'\r', b'\n', ..] => break 2,
                [] | [b'\r'] if !ends_file => return Err(Unended::NeedsMore),
                [] => break 0,
                _ => break 1,
            }
        };
        self.ends.push(at as u32);
        Ok(RowSpan { bytes: at + terminator, lines: lines + 1 })
    }

    /// Notes each delimiter up to the next quote or line end, and returns where that is.
    #[inline]
    fn split_until_special(&mut self, input: &[u8], mut at: usize) -> Result<usize, Unended> {
        while at < input.len() {
            let block: Block = match input[at..].first_chunk() {
                Some(block) => *block,
                None => std::array::from_fn(|index| *input.get(at + index).unwrap_or(&0)),
            };
            let equal = |byte| mask::equal(&block, byte);
            let specials = equal(b'\n') | equal(b'\r') | equal(b'"');
            let before_specials = specials.wrapping_sub(1) & !specials;
            let mut delimiters = equal(self.delimiter) & before_specials;
            self.ends.extend((0..delimiters.count_ones()).map(|_| {
                let offset = delimiters.trailing_zeros();
                delimiters &= delimiters - 1;
                at as u32 + offset
            }));
            if self.ends.len() >= MAX_FIELDS {
                let cause = format!("the row has more than {MAX_FIELDS} fields");
                return Err(Unended::Broken { line: 0, cause });
            }
            if specials != 0 {
                return Ok(at + specials.trailing_zeros() as usize);
            }
            at += block.len();
        }
        Ok(input.len())
    }

    fn opens_field(&self, input: &[u8], quote: usize) -> bool {
        let start = self.ends.last().map_or(0, |&end| end as usize + 1);
        input[start..quote].iter().rev().all(|&byte| byte == b' ')
    }

    /// Skips from just inside a field's opening quote to just after its closing one.
    fn skip_quoted(
        &mut self,
        input: &[u8],
        start: usize,
        ends_file: bool,
        lines: &mut u32,
    ) -> Result<usize, Unended> {
        let mut at = start;
        loop {
            at += 1 + memchr(b'"', &input[at..]).ok_or(Unended::OpenQuote { line: *lines })?;
            match input.get(at) {
                Some(b'"') => at += 1,
                None if !ends_file => return Err(Unended::NeedsMore),
                _ => break,
            }
        }
        let line_ends = memchr2_iter(b'\n', b'\r', &input[start..at])
            .filter(|offset| !input[start + offset..].starts_with(b"\r\n"))
            .count() as u32;
        let next = input[at..].iter().find(|&&byte| byte != b' ');
        if next.is_some_and(|next| ![self.delimiter, b'\n', b'\r'].contains(next)) {
            // Most likely this field's quote was never closed, and we found a later row's opening
            // quote.
            if line_ends > 0 {
                let cause = "a quote opens here and is not closed at the end of a field".to_owned();
                return Err(Unended::Broken { line: *lines, cause });
            }
            self.has_text_after_quote = true;
        }
        *lines += line_ends;
        Ok(at)
    }

    pub(crate) fn width(&self) -> usize {
        self.ends.len()
    }

    /// The bytes of the last row, without its line end.
    #[inline]
    pub(crate) fn length(&self) -> usize {
        self.ends.last().map_or(0, |&end| end as usize)
    }

    /// A field of the last row, quotes and all.
    #[inline]
    pub(crate) fn field<'a>(&self, input: &'a [u8], index: usize) -> &'a [u8] {
        let start = self.ends[..index].last().map_or(0, |&end| end as usize + 1);
        &input[start..self.ends[index] as usize]
    }

    /// Whether the last row holds only delimiters and white space, as a spreadsheet's empty row does.
    #[inline]
    fn is_blank(&self, row: &[u8]) -> bool {
        let is_filler = |byte: &u8| *byte == self.delimiter || byte.is_ascii_whitespace();
        let is_empty = |index| matches!(self.field(row, index).trim_ascii(), b"" | b"\"\"");
        row.first().is_none_or(|byte| is_filler(byte) || *byte == b'"')
            && (0..self.width()).all(is_empty)
    }
}

/// A field's text without its quotes.
#[inline]
pub(super) fn unquote(field: &str) -> Cow<'_, str> {
    if !matches!(field.as_bytes(), [b'"' | b' ', ..]) {
        return field.into();
    }
    match field.trim_matches(' ').strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains('"') => inner.replace("\"\"", "\"").into(),
        inner => inner.unwrap_or(field).into(),
    }
}

pub(crate) struct CsvParser {
    pub splitter: Splitter,
    /// The header's own text, without its line end.
    pub header: Vec<u8>,
    pub width: usize,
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
        input: &[u8],
        cells: &mut Cells<'_>,
        rows: &mut PackedRows,
    ) -> Parsed {
        let row = &input[..self.splitter.length()];
        if self.splitter.is_blank(row) || self.repeats_header(row) {
            return Parsed::Blank;
        }
        self.pick(row, cells, rows).map_or_else(Parsed::Flawed, |()| Parsed::Row)
    }

    /// Whether the row is the header again, as in files joined by `cat`. With a single column, such
    /// a row could well be data.
    #[inline]
    fn repeats_header(&self, row: &[u8]) -> bool {
        self.width > 1 && row.strip_prefix(BYTE_ORDER_MARK).unwrap_or(row) == self.header
    }

    #[inline]
    fn pick(&self, row: &[u8], cells: &mut Cells<'_>, rows: &mut PackedRows) -> Result<(), Flaw> {
        let (found, wanted) = (self.splitter.width(), self.width);
        if self.splitter.has_text_after_quote {
            return Err("text follows a closing quote (write a quote inside quotes twice)".into());
        } else if found != wanted {
            let plural = if found == 1 { "" } else { "s" };
            return Err(
                format!("the row has {found} field{plural}, but the header has {wanted}").into()
            );
        }
        for (column, &place) in self.picks.iter().enumerate() {
            let field = cells.decode(self.splitter.field(row, place))?;
            let field = if self.is_padded { field.trim_start_matches(' ') } else { &field };
            cells.push(column, &unquote(field), rows)?;
        }
        Ok(())
    }
}
