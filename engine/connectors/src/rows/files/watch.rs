//! Follows the inputs: lists them again and again, and reads what is ready.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::known::{Changes, Identity, Known};
use super::listing::{Listed, Missing, list, without_repeats};
use super::matching::{Loss, Matcher, Matches};
use super::position::{Position, Stamp};
use super::readiness::{Readiness, Verdict};
use super::register::Register;
use super::split::Split;
use super::{holds, loss};
use crate::Feed;
use crate::rows::RowSource;
use crate::rows::batch::RowBatch;
use crate::rows::input::{EndCheck, Input};
use crate::rows::notices::Topic;
use crate::rows::open_file::OpenFile;
use crate::rows::progress::read_to_end;
use resurge_core::{Error, ErrorKind, Result};

const LEAST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Within those limits, the pause is this many times as long as a listing took. That keeps listing
/// to a twentieth of the thread's time.
const PAUSE_PER_LOOK: u32 = 19;
/// A file is given up only after two listings this far apart lack it, since a listing can miss a
/// file that is being renamed.
const LOST_AFTER: Duration = Duration::from_secs(2);
/// So many files that have left the inputs are remembered, in case they are moved back.
const MOST_LEFT: usize = 1000;
const UNREADABLE_HINT: &str =
    "a CSV log needs its header again after each rotation, and --exclude leaves a file out";

struct Watcher<'a> {
    source: &'a RowSource,
    settle: Duration,
    end_check: EndCheck<'a>,
    register: Register<'a>,
    matcher: Matcher<'a>,
    readiness: Readiness<'a>,
    lost_since: HashMap<u64, Instant>,
    /// The growing files whose last row was incomplete, each as it was then.
    unended: HashMap<u64, Stamp>,
    /// The files that were last seen with text that had to wait, by their names then.
    unread: HashMap<u64, PathBuf>,
    /// The highest watermark of any file so far.
    furthest_ms: i64,
    /// The watermark that was held back by files that were still settling, and since when.
    deferred: Option<(i64, Instant)>,
}

/// A file with something to read, as it was when that was decided.
struct Ready<'a> {
    file: &'a Listed,
    number: Option<u64>,
    is_growing: bool,
}

pub(crate) fn watch(
    source: &RowSource,
    settle: Duration,
    splits: &[Split],
    feed: &mut Feed<RowBatch>,
) -> Result<()> {
    let followed = splits.iter().enumerate().find_map(|(at, it)| Some((at, it.followed()?)));
    let Some((split, saved)) = followed else { return Ok(()) };
    let end_check = &feed.end_check();
    let mut watcher = Watcher {
        source,
        settle,
        end_check,
        register: Register::load(source, split, saved)?,
        matcher: Matcher::new(source, end_check),
        readiness: Readiness::new(source, settle, end_check),
        lost_since: HashMap::new(),
        unended: HashMap::new(),
        unread: HashMap::new(),
        furthest_ms: i64::MIN,
        deferred: None,
    };
    // A log that is named as an input is missing for a moment at each rotation. A missing folder is
    // an error, since its files would be forgotten, and count again when it came back.
    let folders: Vec<_> = source.inputs.iter().filter(|it| it.is_dir()).cloned().collect();
    loop {
        let start = Instant::now();
        let listed = list(source, Missing::AllowedExcept(&folders), end_check)?;
        let files = without_repeats(listed, source);
        let next_look = (start.elapsed() * PAUSE_PER_LOOK).clamp(LEAST_PAUSE, LONGEST_PAUSE);
        let matches = watcher.matcher.pair(&files, &watcher.register.known)?;
        let in_doubt = watcher.take_stock(&matches, start, feed)?;
        let (ready, has_fresh_file) = watcher.choose(&matches, &in_doubt)?;
        let watermark_of = |ready: &Ready<'_>| {
            let known = ready.number.map(|number| &watcher.register.known[&number]);
            known.map_or(i64::MIN, |known| known.position.watermark_ms(source))
        };
        let holds = holds(ready.iter().map(watermark_of));
        for (file, hold_ms) in ready.into_iter().zip(holds) {
            watcher.read(file, if has_fresh_file { i64::MIN } else { hold_ms }, feed)?;
        }
        watcher.catch_up(has_fresh_file.then_some(start), feed)?;
        feed.pause(next_look.saturating_sub(start.elapsed()))?;
    }
}

impl Watcher<'_> {
    /// Notes which files have moved, and forgets those that are lost for good. Gives the indices of
    /// the files that stand where a lost one was, and cannot be read until that is decided.
    fn take_stock(
        &mut self,
        matches: &Matches<'_>,
        listed_at: Instant,
        feed: &mut Feed<RowBatch>,
    ) -> Result<HashSet<usize>> {
        let (known, mut changes, mut in_doubt) =
            (&self.register.known, Changes::new(), HashSet::new());
        for (index, number) in matches.numbers.iter().enumerate() {
            let moved = number.and_then(|it| Some((it, matches.moved(index, it, &known[&it])?)));
            changes.extend(moved.map(|(number, file)| (number, Some(file))));
        }
        self.lost_since.retain(|number, _| matches.lost.contains(number));
        for (number, loss) in self.matcher.losses(matches, known)? {
            let since = *self.lost_since.entry(number).or_insert_with(Instant::now);
            let (place, is_settled) = match loss {
                Loss::Gone => (None, true),
                // A program may be writing the same text again.
                Loss::Replaced(index) | Loss::Rewritten(index) => {
                    (Some(index), self.source.tails || matches.files[index].age >= self.settle)
                }
            };
            let is_final = is_settled && listed_at.saturating_duration_since(since) >= LOST_AFTER;
            if is_final || known[&number].identity.head.is_none() {
                loss::allow(loss, &known[&number], matches.files, self.source, true)?;
                if let (Loss::Gone, Some(path)) = (loss, self.unread.remove(&number)) {
                    let path = path.display();
                    let text = format!("warning: {path} has left the inputs with rows unread");
                    self.source.notices.tell(Topic::Miscount, text);
                }
                let mut file = known[&number].clone();
                file.identity.has_left = true;
                let may_return = file.position.finished
                    && file.identity.head.is_some()
                    && !matches!(loss, Loss::Rewritten(_));
                changes.insert(number, may_return.then_some(file));
                self.lost_since.remove(&number);
                self.unended.remove(&number);
                self.matcher.samples.remove(&number);
            } else {
                in_doubt.extend(place);
            }
        }
        if !changes.is_empty() {
            let has_left = |number: &u64| {
                let file = changes.get(number).map_or(known.get(number), Option::as_ref);
                file.is_some_and(|file| file.identity.has_left)
            };
            if changes.keys().filter(|number| has_left(number)).count() > MOST_LEFT {
                let text = format!(
                    "warning: over {MOST_LEFT} files have left the inputs at once; if they come \
                     back, the rest count again"
                );
                self.source.notices.tell(Topic::Miscount, text);
            }
            let oldest =
                Vec::from_iter(known.keys().rev().copied().filter(has_left).skip(MOST_LEFT));
            changes.extend(oldest.into_iter().map(|number| (number, None)));
            self.register.change(changes, feed)?;
        }
        Ok(in_doubt)
    }

    /// The files to read, and whether another was passed over for being too fresh.
    fn choose<'f>(
        &mut self,
        matches: &Matches<'f>,
        in_doubt: &HashSet<usize>,
    ) -> Result<(Vec<Ready<'f>>, bool)> {
        self.readiness.begin_listing();
        let (known, mut ready, mut has_fresh_file) = (&self.register.known, Vec::new(), false);
        for (index, (file, &number)) in matches.files.iter().zip(&matches.numbers).enumerate() {
            let position = number.map(|number| &known[&number].position);
            if position.is_some_and(|it| it.finished && it.stamp == Some(file.stamp)) {
                continue;
            }
            (self.end_check)()?;
            if let Some((number, position)) = number.zip(position)
                && position.finished
                && file.length > position.read.bytes
            {
                self.unread.insert(number, file.path.clone());
            }
            let verdict = match in_doubt.contains(&index) {
                true => Verdict::Settling,
                false => self.readiness.judge(file)?,
            };
            let is_growing = verdict == Verdict::Growing;
            match (verdict, number) {
                (Verdict::Unfinished, _) => {}
                (Verdict::Settling, _) => has_fresh_file = true,
                (Verdict::Growing, Some(it)) if self.unended.get(&it) == Some(&file.stamp) => {}
                (_, None) if self.readiness.awaits_original(file, known, &self.matcher)? => {
                    has_fresh_file = true;
                }
                _ => ready.push(Ready { file, number, is_growing }),
            }
        }
        let new = Vec::from_iter(ready.iter().filter(|it| it.number.is_none()).map(|it| it.file));
        let held = self.readiness.await_each_other(&new)?;
        ready.retain(|it| !held.contains(&it.file.inode));
        has_fresh_file |= !held.is_empty();
        // The rest of a rotated log is older than its successor's rows.
        ready.sort_by_key(|file| file.number.is_none());
        Ok((ready, has_fresh_file))
    }

    fn read(&mut self, ready: Ready<'_>, hold_ms: i64, feed: &mut Feed<RowBatch>) -> Result<()> {
        let Some(mut open) = ready.file.open()? else { return Ok(()) };
        open.is_growing = ready.is_growing;
        // Reading the earlier files took time. If this one has changed meanwhile, it must settle
        // again.
        let now = open.metadata().map_err(|cause| Error::io("read", &open.path, cause))?;
        if !ready.is_growing && Stamp::of(&now, self.source) != ready.file.stamp {
            return Ok(());
        }
        match self.read_open(&ready, &open, hold_ms, feed) {
            // The next listing finds the copy, and reading goes on there.
            Err(error) if error.kind() == ErrorKind::Input && open.was_truncated() => Ok(()),
            outcome => outcome,
        }
    }

    fn read_open(
        &mut self,
        &Ready { file, number, is_growing }: &Ready<'_>,
        open: &OpenFile,
        hold_ms: i64,
        feed: &mut Feed<RowBatch>,
    ) -> Result<()> {
        let mut start = Position::start_of(file, Some(file.stamp));
        let mut identity = Identity { inode: Some(file.inode), head: None, has_left: false };
        if number.is_none() {
            self.readiness.mention_return(file, &self.register.known, &self.matcher)?;
        }
        if let Some(number) = number {
            let known = &self.register.known[&number];
            let is_unchanged = known.position.stamp == start.stamp;
            let (read, may_sample) = (known.position.read, self.source.tails);
            if !is_unchanged && !self.matcher.has_text(open, number, read, may_sample)? {
                return Ok(());
            }
            self.unread.remove(&number);
            identity.head = known.identity.head;
            start.continue_from(&known.position, open, self.source, true)?;
            if start.finished {
                let known = Known { position: start.shortened(), identity };
                return self.register.change(Changes::from([(number, Some(known))]), feed);
            }
        }
        let mut input = match Input::open(start, open.clone(), self.source, self.end_check) {
            Ok(input) => input,
            Err(error) if error.kind() != ErrorKind::Input => return Err(error),
            // The header may be still to come, below a title.
            Err(_) if is_growing && file.age < self.settle => return Ok(()),
            Err(error) => {
                let hint = error.hint().map(|hint| format!("{hint}; ")).unwrap_or_default();
                return Err(error.with_hint(hint + UNREADABLE_HINT));
            }
        };
        let number = number.unwrap_or_else(|| self.register.unused_number());
        (input.hold_ms, input.followed) = (hold_ms, Some((number, identity)));
        let outcome = read_to_end(&mut input, self.register.split, feed);
        let Input { position, followed, .. } = input;
        match position.stamp {
            None => self.unended.insert(number, file.stamp),
            Some(_) => self.unended.remove(&number),
        };
        self.matcher.samples.remove(&number);
        self.matcher.samples.extend(open.guard().filter(|_| is_growing).map(|it| (number, it)));
        let identity = followed.map_or(identity, |(_, identity)| identity);
        let known = Known { position: position.shortened(), identity };
        outcome.and(self.register.advance(number, known, feed))
    }

    /// With nothing left to read, moves event time on to the file that is furthest ahead. So event
    /// time does not depend on the order in which files were read, or on a restart.
    ///
    /// `fresh_at` is the start of the last listing, if that found a file that had not settled. Such
    /// a file holds event time back only until it could have settled, since otherwise a busy folder
    /// would stop event time.
    fn catch_up(&mut self, fresh_at: Option<Instant>, feed: &mut Feed<RowBatch>) -> Result<()> {
        let watermarks =
            self.register.known.values().map(|file| file.position.watermark_ms(self.source));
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
        let is_all_read = self.register.known.values().all(|file| file.position.finished);
        let Some(due) = due.filter(|&time| is_all_read && time > self.register.watermark_ms) else {
            return Ok(());
        };
        self.register.watermark_ms = due;
        self.register.change(Changes::new(), feed)
    }
}
