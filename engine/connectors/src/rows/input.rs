//! One open input file, read a batch at a time from a saved position.

use std::borrow::Cow;

use super::RowSource;
use super::batch::{RowBatch, RowLocation};
use super::files::Position;
use super::notices::Topic;
use super::row::error_at;
use super::syntax::{BYTE_ORDER_MARK, HEAD_BYTES, MAX_ROW_BYTES, Parsed, Parser, Unended};
use super::text::{Text, read_error};
use super::value::{Cells, Flaw, Question};
use resurge_core::{ErrorKind, Result};

/// A batch's text is small enough to be parsed while it is still in the cache.
pub(super) const BATCH_BYTES: usize = 256 << 10;

/// Fails once the job has ended, so that long work can be cut short.
pub(super) type EndCheck<'a> = &'a dyn Fn() -> Result<()>;

pub(super) struct Input<'a> {
    source: &'a RowSource,
    end_check: EndCheck<'a>,
    length: Option<u64>,
    text: Text,
    parser: Parser,
    cells: Cells<'a>,
    keeps_bad_rows: bool,
    /// The position just after the last batch.
    pub position: Position,
    /// The least watermark of the files that the task will read after this one.
    pub hold_ms: i64,
    /// The line of the last row so far, if that looks like a spreadsheet's totals.
    totals_line: Option<u64>,
}

/// What a pass over a batch's text achieved.
struct Pass {
    bytes: usize,
    lines: u64,
    obstacle: Option<Obstacle>,
}

enum Obstacle {
    Unended(Unended),
    Question(Question),
}

impl<'a> Input<'a> {
    /// Reads no more than `length` of the file's own bytes, if that is given.
    pub(super) fn open(
        mut position: Position,
        source: &'a RowSource,
        length: Option<u64>,
        end_check: EndCheck<'a>,
    ) -> Result<Self> {
        let path = &position.path().to_owned();
        let mut text = Text::open(path, source.encoding, length)?;
        let head = text.peek(HEAD_BYTES as u64).map_err(|cause| read_error(path, cause))?;
        let mut cells = Cells::new(Cow::Borrowed(source), path, text.is_encoding_known, &head);
        let (parser, header) = Parser::for_file(path, &head, source, &mut cells)?;
        if position.read.bytes < header.bytes as u64 {
            position.read = Default::default();
            position.read = position.read.extended(&head[..header.bytes], header.lines.into());
        }
        let is_blank = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head).trim_ascii().is_empty();
        if is_blank && head.len() < HEAD_BYTES {
            source.notices.tell(Topic::Empty, format!("{} is empty", path.display()));
        }
        let mut left = position.read.bytes;
        while left > 0 {
            end_check()?;
            match text.skip_some(left).map_err(|cause| read_error(path, cause))? {
                0 => return Err(position.changed("has shrunk while it was being read")),
                skipped => left -= skipped,
            }
        }
        let (keeps_bad_rows, totals_line) = (source.keeps_bad_rows, None);
        Ok(Self {
            source,
            end_check,
            length,
            text,
            parser,
            cells,
            keeps_bad_rows,
            position,
            hold_ms: i64::MAX,
            totals_line,
        })
    }

    pub(super) fn is_json(&self) -> bool {
        matches!(self.parser, Parser::Json(_))
    }

    /// Replaces the contents of `batch` with the next rows, and tells whether more may follow.
    pub(super) fn fill(&mut self, batch: &mut RowBatch) -> Result<bool> {
        batch.begin(&self.position);
        let mut room = BATCH_BYTES;
        loop {
            batch.raw.resize(room, 0);
            batch.raw.shrink_to_fit();
            let length = self.text.fill(&mut batch.raw);
            let length = length.map_err(|cause| read_error(self.position.path(), cause))?;
            let at_end = length < room;
            let Pass { bytes, lines, obstacle } = self.parse(batch, length, at_end);
            self.text.put_back(&batch.raw[bytes..length]);
            // If any rows were parsed, emit those first. The next batch meets the obstacle again.
            let unended = match if bytes == 0 { obstacle } else { None } {
                Some(Obstacle::Unended(unended)) => unended,
                Some(Obstacle::Question(question)) => {
                    self.search(question)?;
                    continue;
                }
                None => {
                    self.position.read = self.position.read.extended(&batch.raw[..bytes], lines);
                    self.position.finished = at_end && bytes == length;
                    batch.end(
                        &self.position,
                        self.position.watermark_ms(self.source).min(self.hold_ms),
                    );
                    self.mention_totals();
                    return Ok(!self.position.finished);
                }
            };
            let limit = MAX_ROW_BYTES >> 20;
            let (line, cause) = match unended {
                Unended::Broken { line, cause } => (line, cause),
                Unended::OpenQuote { line } if at_end => (line, "a quote is never closed".into()),
                _ if room <= MAX_ROW_BYTES => {
                    // The byte after the longest row shows that the row has ended.
                    room = (4 * room).min(MAX_ROW_BYTES + 1);
                    continue;
                }
                Unended::OpenQuote { line } => {
                    (line, format!("a quote is not closed within {limit} MiB"))
                }
                Unended::NeedsMore => (0, format!("the row is longer than {limit} MiB")),
            };
            return Err(error_at(&batch.file, lines + 1 + u64::from(line), &cause));
        }
    }

    /// Parses whole rows from the first `length` raw bytes.
    fn parse(&mut self, batch: &mut RowBatch, length: usize, at_end: bool) -> Pass {
        let RowBatch { raw, rows, .. } = batch;
        rows.clear();
        let mut pass = Pass { bytes: 0, lines: self.position.read.lines, obstacle: None };
        let mut last_row = None;
        pass.obstacle = loop {
            if pass.bytes >= length.min(BATCH_BYTES) {
                break None;
            }
            let input = &raw[pass.bytes..length];
            let (span, parsed) = match self.parser.parse(input, at_end, &mut self.cells, rows) {
                Ok(row) => row,
                Err(unended) => break Some(Obstacle::Unended(unended)),
            };
            let raw_end = (pass.bytes + span.bytes) as u32;
            let place = RowLocation { first_line: pass.lines + 1, lines: span.lines, raw_end };
            match parsed {
                Parsed::Row => {
                    let time_ms = self.cells.time_ms;
                    let is_late = time_ms < self.position.watermark_ms(self.source);
                    self.position.newest_ms = self.position.newest_ms.max(time_ms);
                    rows.end_row(place, time_ms, is_late);
                    last_row = Some((place.first_line, &input[..span.bytes]));
                }
                Parsed::Blank => {}
                Parsed::Flawed(Flaw::Depends(question)) => {
                    break Some(Obstacle::Question(question));
                }
                Parsed::Flawed(Flaw::Bad(cause)) if self.keeps_bad_rows => {
                    rows.end_bad_row(place, &cause);
                }
                Parsed::Flawed(Flaw::Bad(cause)) => {
                    break Some(Obstacle::Unended(Unended::Broken { line: 0, cause }));
                }
            }
            pass.bytes += span.bytes;
            pass.lines += u64::from(span.lines);
        };
        if let Some((line, row)) = last_row {
            self.totals_line = self.parser.looks_like_totals(row).then_some(line);
        }
        pass
    }

    /// Finds the file's decimal mark or date order, from its first value that can be read only one
    /// way. The search starts at the top, so that the answer is the same wherever a job resumes.
    fn search(&mut self, question: Question) -> Result<()> {
        let start = self.position.rewound();
        let mut searcher = Self::open(start, self.source, self.length, self.end_check)?;
        searcher.keeps_bad_rows = true;
        searcher.cells.begin_search(question);
        let mut batch = RowBatch::default();
        let mut last_byte = u64::MAX;
        while searcher.cells.is_searching() && searcher.position.read.bytes < last_byte {
            (self.end_check)()?;
            match searcher.fill(&mut batch) {
                Ok(true) => {}
                Err(error) if error.kind() != ErrorKind::Input => return Err(error),
                // Reading will report a broken row when it gets there.
                Ok(false) | Err(_) => break,
            }
            // Limit the search, so that a file whose numbers all have three decimals is not read
            // twice.
            if searcher.cells.may_presume() {
                last_byte = last_byte.min(searcher.position.read.bytes + HEAD_BYTES as u64);
            }
        }
        self.cells.learn(question, &searcher.cells);
        Ok(())
    }

    fn mention_totals(&self) {
        if self.position.finished
            && let Some(line) = self.totals_line
        {
            let file = self.position.path().display();
            let text = format!(
                "{file}, line {line} looks like a row of totals, and counts like any other row; \
                 delete it if it is not data"
            );
            self.source.notices.tell(Topic::Totals, text);
        }
    }
}
