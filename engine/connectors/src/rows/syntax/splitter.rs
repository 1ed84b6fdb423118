//! Splits CSV into fields, 32 bytes at a time.
//!
//! The usual crates accept anything, so an unclosed quote silently swallows the rows after it, and
//! in the vectorised crates so does a quote inside a field. This splitter reports the first case,
//! and reads the second as text.

use std::ops::Range;

use memchr::{memchr, memchr2_iter};

use super::mask::{self, Block};
use super::{MAX_FIELDS, QUOTE_HINT, RowSpan, Unended};

#[derive(Clone)]
pub(crate) struct Splitter {
    pub delimiter: u8,
    pub has_quotes: bool,
    /// Where each field of the last row ends.
    ends: Vec<u32>,
    pub has_text_after_quote: bool,
}

impl Splitter {
    pub(crate) fn new(delimiter: u8, has_quotes: bool) -> Self {
        Self { delimiter, has_quotes, ends: Vec::new(), has_text_after_quote: false }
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
                [b'"', ..] if self.has_quotes && self.opens_field(input, at) => {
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
                let cause = format!(
                    "a quote opens here and is not closed at the end of a field{QUOTE_HINT}"
                );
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
        &input[self.range(index)]
    }

    #[inline]
    pub(crate) fn range(&self, index: usize) -> Range<usize> {
        self.ends[..index].last().map_or(0, |&end| end as usize + 1)..self.ends[index] as usize
    }

    #[inline]
    pub(crate) fn is_empty(&self, input: &[u8], index: usize) -> bool {
        let field = self.field(input, index).trim_ascii();
        field.is_empty() || self.has_quotes && field == b"\"\""
    }

    /// Whether the last row holds only delimiters and white space, as a spreadsheet's empty row does.
    #[inline]
    pub(crate) fn is_blank(&self, row: &[u8]) -> bool {
        let is_filler = |byte: &u8| *byte == self.delimiter || byte.is_ascii_whitespace();
        let is_empty = |index| self.is_empty(row, index);
        row.first().is_none_or(|byte| is_filler(byte) || *byte == b'"')
            && (0..self.width()).all(is_empty)
    }
}
