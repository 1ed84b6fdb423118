//! One open input file, read a batch at a time from a saved position.

mod parallel;
mod search;

use std::borrow::Cow;

use super::RowSource;
use super::batch::RowBatch;
use super::clock::FileClock;
use super::files::{Identity, Position, Prefix};
use super::notices::Topic;
use super::open_file::OpenFile;
use super::reader::{Obstacle, Pass, RowReader};
use super::row::error_at;
use super::syntax::{BYTE_ORDER_MARK, HEAD_BYTES, MAX_ROW_BYTES, Parser, QUOTE_HINT, Unended};
use super::text::{Text, read_error};
use super::value::Cells;
use crate::SourceBatch;
use resurge_core::Result;

/// The most text, after the header, by which a followed file's copies are recognised.
const IDENTITY_BYTES: usize = 4 << 10;
/// A growing file gets a note once a quote has stayed open for more lines than this.
const OPEN_LINES: usize = 2;
/// A batch's text is small enough to be parsed while it is still in the cache.
pub(super) const BATCH_BYTES: usize = 256 << 10;

/// Fails once the job has ended, so that long work can be cut short.
pub(super) type EndCheck<'a> = &'a dyn Fn() -> Result<()>;

pub(super) struct Input<'a> {
    pub source: &'a RowSource,
    end_check: EndCheck<'a>,
    file: OpenFile,
    text: Text,
    reader: RowReader<'a>,
    /// The start of the text, for the file's [`Identity`].
    head: Vec<u8>,
    /// The file's number and identity, if it is followed.
    pub followed: Option<(u64, Identity)>,
    /// The position just after the last batch.
    pub position: Position,
    /// The least watermark of the files that the task will read after this one.
    pub hold_ms: i64,
    /// The line of the last row so far, if that looks like a spreadsheet's totals.
    totals_line: Option<u64>,
}

impl<'a> Input<'a> {
    pub(super) fn open(
        mut position: Position,
        file: OpenFile,
        source: &'a RowSource,
        end_check: EndCheck<'a>,
    ) -> Result<Self> {
        let path = &*file.path;
        let mut text = Text::open(&file, source.encoding)?;
        let mut head = text.peek(HEAD_BYTES as u64).map_err(|cause| read_error(path, cause))?;
        if file.is_growing && head.len() < HEAD_BYTES {
            // A last CR may be half of a CRLF.
            let ended = head.strip_suffix(b"\r").unwrap_or(&head);
            head.truncate(memchr::memrchr2(b'\n', b'\r', ended).map_or(0, |at| at + 1));
        }
        let mut cells = Cells::new(Cow::Borrowed(source), path, text.is_encoding_known, &head);
        let (parser, header) = Parser::for_file(path, &head, source, &mut cells)?;
        if position.read.bytes < header.bytes as u64 {
            position.read = Default::default();
            position.read = position.read.extended(&head[..header.bytes], header.lines.into());
        }
        let is_blank = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&head).trim_ascii().is_empty();
        if is_blank && head.len() < HEAD_BYTES && !file.is_growing {
            source.notices.tell(Topic::Empty, format!("{} is empty", path.display()));
        }
        if text.leading_nuls > 0 {
            let text = format!("{} begins with NUL bytes, which are skipped", path.display());
            source.notices.tell(Topic::Nul, text);
        }
        if let Parser::Json(parser) = &parser
            && let Some(name) = parser.unseen_member()
        {
            let text = format!("no row at the start of {} has a column {name:?}", path.display());
            source.notices.tell(Topic::AbsentMember, text);
        }
        let mut left = position.read.bytes;
        while left > 0 {
            end_check()?;
            match text.skip_some(left).map_err(|cause| read_error(path, cause))? {
                0 => return Err(position.changed("has shrunk while it was being read")),
                skipped => left -= skipped,
            }
        }
        head.truncate(header.bytes + IDENTITY_BYTES);
        Ok(Self {
            source,
            end_check,
            file,
            text,
            reader: RowReader { parser, cells, keeps_bad_rows: source.keeps_bad_rows },
            head,
            followed: None,
            position,
            hold_ms: i64::MAX,
            totals_line: None,
        })
    }

    pub(super) fn is_json(&self) -> bool {
        matches!(self.reader.parser, Parser::Json(_))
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
            let (ends_file, lines) = (at_end && !self.file.is_growing, self.position.read.lines);
            let mut clock = FileClock::new(self.source, &self.file.path, self.position.newest_ms);
            let judge = |time_ms, line| clock.judge(time_ms, line);
            let mut pass = self.reader.parse(batch, length, ends_file, lines, judge);
            self.position.newest_ms = clock.newest_ms;
            self.text.put_back(&batch.raw[pass.bytes..length]);
            let awaits_rest = at_end
                && self.file.is_growing
                && matches!(
                    pass.obstacle,
                    Some(Obstacle::Unended(Unended::NeedsMore | Unended::OpenQuote { .. }))
                );
            if awaits_rest
                && let Some(Obstacle::Unended(Unended::OpenQuote { line })) = pass.obstacle
                && memchr::memchr_iter(b'\n', &batch.raw[pass.bytes..length]).count() > OPEN_LINES
            {
                let (file, line) = (&batch.file, pass.lines + 1 + u64::from(line));
                let text = format!("waiting for {file}: line {line} opens a quote{QUOTE_HINT}");
                self.source.notices.tell(Topic::Quote, text);
            }
            // If any rows were parsed, emit those first. The next batch meets the obstacle again.
            let unended = match pass.obstacle.take().filter(|_| pass.bytes == 0 && !awaits_rest) {
                Some(Obstacle::Unended(unended)) => unended,
                Some(Obstacle::Question(question)) => {
                    self.search(question)?;
                    continue;
                }
                None => {
                    self.position.finished = awaits_rest || at_end && pass.bytes == length;
                    if awaits_rest {
                        // A stamp would say that the file has nothing left to read.
                        self.position.stamp = None;
                    }
                    self.end_batch(batch, &pass);
                    return Ok(!self.position.finished);
                }
            };
            let limit = MAX_ROW_BYTES >> 20;
            let (line, cause) = match unended {
                Unended::Broken { line, cause } => (line, cause),
                Unended::OpenQuote { line } if at_end => {
                    (line, format!("a quote is never closed{QUOTE_HINT}"))
                }
                _ if room <= MAX_ROW_BYTES => {
                    // The byte after the longest row shows that the row has ended.
                    room = (4 * room).min(MAX_ROW_BYTES + 1);
                    continue;
                }
                Unended::OpenQuote { line } => {
                    (line, format!("a quote is not closed within {limit} MiB{QUOTE_HINT}"))
                }
                Unended::NeedsMore => (0, format!("the row is longer than {limit} MiB")),
            };
            return Err(error_at(&batch.file, lines + 1 + u64::from(line), &cause));
        }
    }

    /// Moves the position past the rows of `pass`.
    fn end_batch(&mut self, batch: &mut RowBatch, pass: &Pass) {
        let read = self.position.read.extended(&batch.raw[..pass.bytes], pass.lines);
        self.position.read = read;
        if let Some((_, Identity { head: head @ None, .. })) = &mut self.followed
            && batch.count() > 0
        {
            let text = &self.head[..self.head.len().min(read.bytes as usize)];
            *head = Some(Prefix::default().extended(text, 0));
        }
        let watermark_ms = self.position.watermark_ms(self.source).min(self.hold_ms);
        batch.end(&self.position, self.followed, watermark_ms);
        if let Some((line, is_totals)) = pass.last_row {
            self.totals_line = is_totals.then_some(line);
        }
        let totals = self.totals_line.filter(|_| self.position.finished);
        for (topic, line) in
            pass.remarks.iter().copied().chain(totals.map(|it| (Topic::Totals, it)))
        {
            let what = match topic {
                Topic::Nul => "begins with NUL bytes, as a power cut leaves; they are skipped",
                Topic::Quote => {
                    "opens a quote that takes in lines which look like rows; --quote none reads \
                     them as rows, and --quote double ends this note"
                }
                _ => {
                    "looks like a row of totals, and counts like any other row; delete it if it \
                     is not data"
                }
            };
            let text = format!("{}, line {line} {what}", self.file.path.display());
            self.source.notices.tell(topic, text);
        }
    }
}
