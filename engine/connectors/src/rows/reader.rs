//! Parses the whole rows in a stretch of a file's text.

use memchr::{memchr, memmem};

use super::batch::{RowBatch, RowLocation};
use super::input::BATCH_BYTES;
use super::notices::Topic;
use super::syntax::{Parsed, Parser, QuoteDoubt, Unended, Unparsed};
use super::value::{Cells, Flaw, Question};

const LOST_TEXT: &str = "the row has a run of NUL bytes in place of text, as a power cut leaves";
const STRAY_QUOTE: &str = "a quote opens here and closes on a later line, yet each line looks like \
                           a row; settle it with --quote none or --quote double";

#[derive(Clone)]
pub(super) struct RowReader<'a> {
    pub parser: Parser,
    pub cells: Cells<'a>,
    pub keeps_bad_rows: bool,
}

/// What a pass over a batch's text achieved.
#[derive(Default)]
pub(super) struct Pass {
    pub bytes: usize,
    pub lines: u64,
    pub obstacle: Option<Obstacle>,
    /// The line of the last good row, and whether that looks like a spreadsheet's totals.
    pub last_row: Option<(u64, bool)>,
    /// The first line for each topic that the user should hear of.
    pub remarks: Vec<(Topic, u64)>,
}

pub(super) enum Obstacle {
    Unended(Unended),
    Question(Question),
}

impl Pass {
    fn remark(&mut self, topic: Topic) {
        if self.remarks.iter().all(|(known, _)| *known != topic) {
            self.remarks.push((topic, self.lines + 1));
        }
    }

    /// Puts `lines` before a pass that counted its lines from 0.
    pub(super) fn shift(&mut self, lines: u64) {
        self.lines += lines;
        self.last_row.iter_mut().for_each(|(line, _)| *line += lines);
        self.remarks.iter_mut().for_each(|(_, line)| *line += lines);
    }
}

fn broken(cause: String) -> Option<Obstacle> {
    Some(Obstacle::Unended(Unended::Broken { line: 0, cause }))
}

impl RowReader<'_> {
    /// Parses the batch's first `length` raw bytes, which follow `lines` lines. Given a row's time
    /// and line, `judge` tells whether the row is late, or why it is bad.
    pub(super) fn parse(
        &mut self,
        batch: &mut RowBatch,
        length: usize,
        ends_file: bool,
        lines: u64,
        mut judge: impl FnMut(i64, u64) -> Result<bool, String>,
    ) -> Pass {
        let RowBatch { raw, rows, .. } = batch;
        rows.clear();
        let has_nul = memchr(0, &raw[..length]).is_some();
        let text = match self.parser {
            Parser::Csv(_) => simdutf8::basic::from_utf8(&raw[..length]).unwrap_or(""),
            Parser::Json(_) => "",
        };
        let (mut pass, mut last_row) = (Pass { lines, ..Pass::default() }, None);
        pass.obstacle = loop {
            if pass.bytes >= length.min(BATCH_BYTES) {
                break None;
            }
            let input = &raw[pass.bytes..length];
            if has_nul && input[0] == 0 {
                pass.remark(Topic::Nul);
                pass.bytes += input.iter().take_while(|&&byte| byte == 0).count();
                continue;
            }
            let unparsed = Unparsed { bytes: input, text: text.get(pass.bytes..).unwrap_or("") };
            let (span, mut parsed) =
                match self.parser.parse(unparsed, ends_file, &mut self.cells, rows) {
                    Ok(row) => row,
                    Err(unended) => break Some(Obstacle::Unended(unended)),
                };
            let row = &input[..span.bytes];
            if span.lines > 1 {
                match self.parser.quote_doubt(row) {
                    Some(QuoteDoubt::Likely) => break broken(STRAY_QUOTE.to_owned()),
                    Some(QuoteDoubt::Possible) => pass.remark(Topic::Quote),
                    None => {}
                }
            }
            if has_nul && memmem::find(row, &[0; 4]).is_some() {
                parsed = Parsed::Flawed(LOST_TEXT.into());
            }
            let raw_end = (pass.bytes + span.bytes) as u32;
            let place = RowLocation { first_line: pass.lines + 1, lines: span.lines, raw_end };
            let outcome = match parsed {
                Parsed::Row => judge(self.cells.time_ms, place.first_line).map(|is_late| {
                    rows.end_row(place, self.cells.time_ms, is_late);
                    last_row = Some((place.first_line, row));
                }),
                Parsed::Blank => Ok(()),
                Parsed::Flawed(Flaw::Depends(question)) => {
                    break Some(Obstacle::Question(question));
                }
                Parsed::Flawed(Flaw::Bad(cause)) => Err(cause),
            };
            match outcome {
                Ok(()) => {}
                Err(cause) if self.keeps_bad_rows => rows.end_bad_row(place, &cause),
                Err(cause) => break broken(cause),
            }
            pass.bytes += span.bytes;
            pass.lines += u64::from(span.lines);
        };
        pass.last_row = last_row.map(|(line, row)| (line, self.parser.looks_like_totals(row)));
        pass
    }
}
