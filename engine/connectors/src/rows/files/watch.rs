//! Follows a task's shares of the inputs: lists them again and again, and reads what has settled.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use super::holds;
use super::listing::{FileId, Listed, list};
use super::position::{Position, Stamp, age, is_line_end};
use super::split::{Piece, Split};
use super::writers::Writers;
use crate::Feed;
use crate::rows::RowSource;
use crate::rows::batch::RowBatch;
use crate::rows::input::{EndCheck, Input};
use crate::rows::notices::Topic;
use crate::rows::progress::read_to_end;
use crate::rows::text::Text;
use resurge_core::{Error, Result};

const LEAST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Within those limits, the pause is this many times as long as a listing took. That keeps listing
/// to a twentieth of the thread's time.
const PAUSE_PER_LOOK: u32 = 19;
/// A file that ends in the middle of a line must settle for this many times as long.
const UNENDED_FACTOR: u32 = 10;

struct Watcher<'a> {
    source: &'a RowSource,
    settle: Duration,
    end_check: EndCheck<'a>,
    /// How many shares there are in all tasks.
    of: u16,
    /// The task's shares, and the number of each among its splits.
    splits: HashMap<u16, usize>,
    known: HashMap<FileId, Position>,
    /// The task's watermark, as of the last time that all known files had been read.
    watermark_ms: i64,
    /// The highest watermark of any file so far.
    furthest_ms: i64,
    /// The watermark that was held back by files that were still settling, and since when.
    deferred: Option<(i64, Instant)>,
}

/// A file with something to read, as it was when that was decided.
struct Ready {
    start: Position,
    length: u64,
}

pub(crate) fn watch(
    source: &RowSource,
    settle: Duration,
    splits: Vec<Split>,
    feed: &mut Feed<RowBatch>,
) -> Result<()> {
    let end_check = &feed.end_check();
    let mut watcher = Watcher {
        source,
        settle,
        end_check,
        of: 1,
        splits: HashMap::new(),
        known: HashMap::new(),
        watermark_ms: i64::MIN,
        furthest_ms: i64::MIN,
        deferred: None,
    };
    for (number, split) in splits.into_iter().enumerate() {
        if let Piece::Share(share) = split.0 {
            watcher.of = share.of;
            watcher.splits.insert(share.index, number);
            watcher.known.extend(share.files);
        }
    }
    while !watcher.splits.is_empty() {
        let start = Instant::now();
        let listed = list(source, false, |id| watcher.splits.contains_key(&id.share(watcher.of)))?;
        watcher.forget_all_but(&listed, feed)?;
        let (ready, has_fresh_file) = watcher.choose(listed)?;
        let next_look = (start.elapsed() * PAUSE_PER_LOOK).clamp(LEAST_PAUSE, LONGEST_PAUSE);
        let watermark_of = |file: &Ready| {
            watcher.known.get(&file.start.id).unwrap_or(&file.start).watermark_ms(source)
        };
        let holds = holds(ready.iter().map(watermark_of));
        for (file, hold_ms) in ready.into_iter().zip(holds) {
            watcher.read(file, if has_fresh_file { i64::MIN } else { hold_ms }, feed)?;
        }
        watcher.catch_up(has_fresh_file.then_some(start), feed)?;
        feed.pause(next_look.saturating_sub(start.elapsed()))?;
    }
    Ok(())
}

impl Watcher<'_> {
    fn split_of(&self, id: FileId) -> usize {
        self.splits[&id.share(self.of)]
    }

    fn forget_all_but(&mut self, listed: &[Listed], feed: &mut Feed<RowBatch>) -> Result<()> {
        let present: HashSet<FileId> = listed.iter().map(|file| file.id).collect();
        let gone: Vec<_> = self.known.extract_if(|id, _| !present.contains(id)).collect();
        let mut by_split: HashMap<usize, Vec<FileId>> = HashMap::new();
        for (id, file) in gone {
            if !file.finished {
                return Err(file.changed("is gone, and was only partly read"));
            }
            by_split.entry(self.split_of(id)).or_default().push(id);
        }
        by_split.into_iter().try_for_each(|(split, gone)| {
            feed.fill(split, |batch| {
                batch.forget(gone, self.watermark_ms);
                Ok(())
            })
        })
    }

    /// With nothing left to read, moves event time on to the file that is furthest ahead. So event
    /// time does not depend on the order in which files were read, or on a restart.
    ///
    /// `fresh_at` is the start of the last listing, if that found a file that had not settled. Such
    /// a file holds event time back only until it could have settled, since otherwise a busy folder
    /// would stop event time.
    fn catch_up(&mut self, fresh_at: Option<Instant>, feed: &mut Feed<RowBatch>) -> Result<()> {
        let watermarks = self.known.values().map(|file| file.watermark_ms(self.source));
        self.furthest_ms = watermarks.fold(self.furthest_ms, i64::max);
        let due = match fresh_at {
            Some(at) => {
                self.deferred.take_if(|(_, since)| at - *since >= self.settle).map(|it| it.0)
            }
            None => Some(self.furthest_ms),
        };
        if fresh_at.is_none() {
            self.deferred = None;
        } else if self.deferred.is_none() {
            self.deferred = Some((self.furthest_ms, Instant::now()));
        }
        let is_all_read = self.known.values().all(|file| file.finished);
        let Some(due) = due.filter(|&time| is_all_read && time > self.watermark_ms) else {
            return Ok(());
        };
        self.watermark_ms = due;
        feed.fill(0, |batch| {
            batch.forget(Vec::new(), due);
            Ok(())
        })
    }

    /// The files to read, and whether another was passed over for being too fresh.
    fn choose(&self, listed: Vec<Listed>) -> Result<(Vec<Ready>, bool)> {
        let (now, writers) = (SystemTime::now(), OnceCell::new());
        let (mut ready, mut chosen, mut has_fresh_file) = (Vec::new(), HashSet::new(), false);
        for file in listed {
            (self.end_check)()?;
            let Some(metadata) = metadata_if_there(&file.path)? else { continue };
            let stamp = Some(Stamp::of(&metadata, self.source));
            let is_read =
                self.known.get(&file.id).is_some_and(|it| it.finished && it.stamp == stamp);
            let age = age(&metadata, now);
            has_fresh_file |= !is_read && age < self.settle;
            // Inputs may overlap, and list a file twice.
            if is_read || age < self.settle || !chosen.insert(file.id) {
                continue;
            }
            let reason = if writers.get_or_init(Writers::now).include(&file.path) {
                "a process has it open for writing"
            } else if age / UNENDED_FACTOR < self.settle
                && !self.ends_a_line(&file.path, &metadata)?
            {
                "it ends in the middle of a line, so it may be unfinished"
            } else {
                ready
                    .push(Ready { start: Position::start_of(file, stamp), length: metadata.len() });
                continue;
            };
            let text = format!("waiting for {}: {reason}", file.path.display());
            self.source.notices.tell(Topic::Unfinished, text);
        }
        Ok((ready, has_fresh_file))
    }

    /// Whether the file ends with a line end. Text that cannot be read to its end, such as half of
    /// a gzip file, does not.
    fn ends_a_line(&self, path: &Path, metadata: &Metadata) -> Result<bool> {
        let Ok(mut text) = Text::open(path, self.source.encoding, Some(metadata.len())) else {
            return Ok(false);
        };
        let mut before_last = if text.is_plain() { metadata.len().saturating_sub(1) } else { 0 };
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

    fn read(
        &mut self,
        Ready { mut start, length }: Ready,
        hold_ms: i64,
        feed: &mut Feed<RowBatch>,
    ) -> Result<()> {
        // Reading the earlier files took time. If this one has changed meanwhile, it must settle
        // again.
        if metadata_if_there(start.path())?.map(|it| Stamp::of(&it, self.source)) != start.stamp {
            return Ok(());
        }
        if let Some(known) = self.known.get(&start.id) {
            start.continue_from(known, self.source, true)?;
        }
        let split = self.split_of(start.id);
        let mut input = Input::open(start, self.source, Some(length), self.end_check)?;
        input.hold_ms = hold_ms;
        read_to_end(&mut input, split, feed)?;
        self.known.insert(input.position.id, input.position.shortened());
        Ok(())
    }
}

fn metadata_if_there(path: &Path) -> Result<Option<Metadata>> {
    match fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|cause| Error::io("open", path, cause)),
    }
}
