//! Decides when a followed file may be read, and tells the user why one is waiting.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::time::{Duration, Instant};

use super::known::{Inode, KnownFiles};
use super::listing::Listed;
use super::matching::Matcher;
use super::position::is_line_end;
use super::prefixes::Prefixes;
use super::writers::Writers;
use crate::rows::RowSource;
use crate::rows::input::EndCheck;
use crate::rows::notices::Topic;
use crate::rows::text::Text;
use resurge_core::Result;

/// A file that ends in the middle of a line must settle for this many times as long.
const UNENDED_FACTOR: u32 = 10;
/// A file gets a note once it has kept changing for this much longer than it takes to settle.
const BUSY_AFTER: Duration = Duration::from_secs(2);
/// How much longer than others a copy waits, in case its original is truncated or deleted.
const COPY_WAIT: Duration = Duration::from_secs(5);
/// So much of two new files is compared.
const COMPARED_BYTES: u64 = 4 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Complete,
    /// Its whole rows may be read.
    Growing,
    /// It will soon be read, so it holds event time back.
    Settling,
    Unfinished,
}

pub(super) struct Readiness<'a> {
    source: &'a RowSource,
    settle: Duration,
    end_check: EndCheck<'a>,
    /// Since when each file of this listing and of the last has been waiting.
    waiting: HashMap<Inode, Instant>,
    waited: HashMap<Inode, Instant>,
    /// These are costly, so they are found once for a listing, and only if a file needs them.
    writers: OnceCell<Writers>,
    heads: OnceCell<Prefixes>,
    heads_that_left: OnceCell<Prefixes>,
}

impl<'a> Readiness<'a> {
    pub(super) fn new(source: &'a RowSource, settle: Duration, end_check: EndCheck<'a>) -> Self {
        let (waiting, waited, writers, heads, heads_that_left) = Default::default();
        Self { source, settle, end_check, waiting, waited, writers, heads, heads_that_left }
    }

    pub(super) fn begin_listing(&mut self) {
        self.waited = std::mem::take(&mut self.waiting);
        (self.writers, self.heads, self.heads_that_left) = Default::default();
    }

    /// Counts the file as waiting, and tells for how long it has been.
    fn wait(&mut self, file: &Listed) -> Duration {
        let since = self.waited.get(&file.inode).copied().unwrap_or_else(Instant::now);
        self.waiting.insert(file.inode, since);
        since.elapsed()
    }

    fn tell(&self, topic: Topic, file: &Listed, reason: &str) {
        self.source.notices.tell(topic, format!("waiting for {}: {reason}", file.path.display()));
    }

    pub(super) fn judge(&mut self, file: &Listed) -> Result<Verdict> {
        let is_long_settled = file.age / UNENDED_FACTOR >= self.settle;
        let has_writer = || self.writers.get_or_init(Writers::now).include(&file.path);
        if self.source.tails && self.text(file)?.is_some_and(|text| !text.is_gzipped) {
            let is_complete = is_long_settled && !has_writer();
            return Ok(if is_complete { Verdict::Complete } else { Verdict::Growing });
        }
        let remedy = if self.source.tails { "" } else { "; --tail reads lines as they arrive" };
        if file.age < self.settle {
            if self.wait(file) > self.settle.saturating_add(BUSY_AFTER) {
                self.tell(Topic::Busy, file, &format!("it keeps changing{remedy}"));
            }
            return Ok(Verdict::Settling);
        }
        if has_writer() {
            let reason = format!("a process has it open for writing{remedy}");
            self.tell(Topic::Unfinished, file, &reason);
        } else if !is_long_settled && !self.ends_a_line(file)? {
            let reason = "it ends in the middle of a line, so it may be unfinished";
            self.tell(Topic::Unfinished, file, reason);
        } else {
            return Ok(Verdict::Complete);
        }
        Ok(Verdict::Unfinished)
    }

    /// Whether a new file must wait because it may be about to replace a known one. Rotation makes
    /// its copy first, and truncates or deletes the original only afterwards.
    pub(super) fn awaits_original(
        &mut self,
        file: &Listed,
        known: &KnownFiles,
        matcher: &Matcher<'_>,
    ) -> Result<bool> {
        let patience = self.settle.saturating_add(COPY_WAIT);
        if file.age >= patience && !self.waited.contains_key(&file.inode) {
            return Ok(false);
        }
        let found = matcher.find(self.heads.get_or_init(|| heads(known, false)), file)?;
        let Some(original) = found.numbers.last().map(|number| &known[number]) else {
            return Ok(false);
        };
        // A file that has outgrown the other is no copy in the making, however long it grows.
        let may_be_copying = file.length <= original.position.read.bytes;
        if file.age < patience && (self.wait(file) < patience || may_be_copying) {
            return Ok(true);
        }
        let text = format!(
            "{} begins like a file that has been read and is still there, and counts as another",
            file.path.display()
        );
        self.source.notices.tell(Topic::Alike, text);
        Ok(false)
    }

    /// Tells the user if a new file may be a late copy of one that has left the inputs.
    pub(super) fn mention_return(
        &self,
        file: &Listed,
        known: &KnownFiles,
        matcher: &Matcher<'_>,
    ) -> Result<()> {
        let heads = self.heads_that_left.get_or_init(|| heads(known, true));
        if !matcher.find(heads, file)?.numbers.is_empty() {
            let text = format!(
                "{} begins like a file that was read and has left the inputs, and counts as another",
                file.path.display()
            );
            self.source.notices.tell(Topic::Alike, text);
        }
        Ok(())
    }

    /// The new files that must wait because one may be the other's copy, made by a rotation that has
    /// yet to truncate the original.
    pub(super) fn await_each_other(&mut self, new: &[&Listed]) -> Result<HashSet<Inode>> {
        let patience = self.settle.saturating_add(COPY_WAIT);
        let (mut starts, mut held) = (Vec::new(), HashSet::new());
        for &file in new.iter().filter(|file| new.len() > 1 && file.age < patience) {
            (self.end_check)()?;
            let start = self.text(file)?.and_then(|mut text| text.peek(COMPARED_BYTES).ok());
            starts.extend(start.filter(|start| has_row(start)).map(|start| (start, file)));
        }
        // Sorted, a text comes just before those that begin with it.
        starts.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        for pair in starts.windows(2).filter(|pair| pair[1].0.starts_with(&pair[0].0)) {
            let files = pair.iter().map(|(_, file)| file);
            held.extend(files.filter(|file| self.wait(file) < patience).map(|file| file.inode));
        }
        Ok(held)
    }

    fn text(&self, file: &Listed) -> Result<Option<Text>> {
        Ok(file.open()?.and_then(|open| Text::open(&open, self.source.encoding).ok()))
    }

    /// Text that cannot be read to its end, such as half of a gzip file, does not end a line.
    fn ends_a_line(&self, file: &Listed) -> Result<bool> {
        let Some(mut text) = self.text(file)? else { return Ok(false) };
        let length = file.length.saturating_sub(text.leading_nuls);
        let mut before_last = if text.is_plain() { length.saturating_sub(1) } else { 0 };
        while before_last > 0
            && let Ok(skipped @ 1..) = text.skip_some(before_last)
        {
            before_last -= skipped;
        }
        let (mut buffer, mut last_byte) = ([0; 8 << 10], b'\n');
        loop {
            (self.end_check)()?;
            match text.read(&mut buffer) {
                Ok(0) => return Ok(is_line_end(last_byte)),
                Ok(length) => last_byte = buffer[length - 1],
                Err(_) => return Ok(false),
            }
        }
    }
}

fn heads(known: &KnownFiles, has_left: bool) -> Prefixes {
    let files = known.iter().filter(|(_, file)| file.identity.has_left == has_left);
    Prefixes::new(files.filter_map(|(&number, file)| Some((file.identity.head?, number))))
}

/// Whether a file's start has more than a header, which unrelated files would share.
fn has_row(start: &[u8]) -> bool {
    let lines = start.split(|&byte| is_line_end(byte)).filter(|line| !line.is_empty());
    start.starts_with(b"{") || lines.count() > 1
}
