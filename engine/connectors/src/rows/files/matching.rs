//! Decides which of the files that exist are files that the job knows.
//!
//! No one sign is enough. Names change at each rotation, inode numbers are reused and survive a
//! truncation, and different files begin alike. So a name or an inode only proposes a pair, and the
//! checksum of all the text that has been read confirms it. A known file pairs with one file at
//! most, which keeps a copy apart from an original that is still there.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use super::known::{Identity, Known, KnownFiles};
use super::listing::{FileId, Listed};
use super::position::Prefix;
use super::prefixes::{Found, Prefixes};
use crate::rows::RowSource;
use crate::rows::input::EndCheck;
use crate::rows::notices::Topic;
use crate::rows::open_file::{OpenFile, Sample};
use resurge_core::Result;

pub(super) struct Matcher<'a> {
    source: &'a RowSource,
    end_check: EndCheck<'a>,
    /// For files whose text this run has checked in full. While the sample is there, a growing log
    /// is not read again from its start.
    pub samples: HashMap<u64, Sample>,
}

pub(super) struct Matches<'a> {
    pub files: &'a [Listed],
    /// For each of `files`, the known file that it is.
    pub numbers: Vec<Option<u64>>,
    /// The known files that are none of `files`.
    pub lost: HashSet<u64>,
    /// The text of each copy that lacks the last rows that were read from its original.
    short_copies: HashMap<u64, Prefix>,
}

/// What became of a lost file. A number is an index into the files that exist.
#[derive(Clone, Copy)]
pub(super) enum Loss {
    Gone,
    /// An unrelated file has its name.
    Replaced(usize),
    /// It is still there, with other text.
    Rewritten(usize),
}

impl Matches<'_> {
    fn unmatched(&self) -> Vec<usize> {
        (0..self.files.len()).filter(|&index| self.numbers[index].is_none()).collect()
    }

    fn pair(&mut self, index: usize, number: u64) {
        self.numbers[index] = Some(number);
        self.lost.remove(&number);
    }

    fn pair_by<K: Hash + Eq>(
        &mut self,
        known: &KnownFiles,
        key_of_known: impl Fn(&Known) -> Option<K>,
        key_of_file: impl Fn(&Listed) -> K,
        mut confirm: impl FnMut(&Listed, u64) -> Result<bool>,
    ) -> Result<()> {
        // A key may have several files, since the first release read a file once for each mention.
        let mut by_key: HashMap<K, Vec<u64>> = HashMap::new();
        for &number in &self.lost {
            if let Some(key) = key_of_known(&known[&number]) {
                by_key.entry(key).or_default().push(number);
            }
        }
        for index in self.unmatched() {
            let file = &self.files[index];
            let Some(numbers) = by_key.get_mut(&key_of_file(file)) else { continue };
            for place in 0..numbers.len() {
                if confirm(file, numbers[place])? {
                    self.pair(index, numbers.swap_remove(place));
                    break;
                }
            }
        }
        Ok(())
    }

    /// What is known of the file at `index`, with its present name and inode. It is `None` if that
    /// is what was known before.
    pub(super) fn moved(&self, index: usize, number: u64, known: &Known) -> Option<Known> {
        let (file, short_text) = (&self.files[index], self.short_copies.get(&number));
        let Identity { inode, has_left, .. } = known.identity;
        if inode == Some(file.inode) && known.position.id == file.id && !has_left {
            return None;
        }
        let mut known = Known { position: known.position.at(file), identity: known.identity };
        (known.identity.inode, known.identity.has_left) = (Some(file.inode), false);
        if let Some(&text) = short_text {
            (known.position.read, known.position.finished) = (text, true);
        }
        Some(Known { position: known.position.shortened(), ..known })
    }
}

impl<'a> Matcher<'a> {
    pub(super) fn new(source: &'a RowSource, end_check: EndCheck<'a>) -> Self {
        Self { source, end_check, samples: HashMap::new() }
    }

    pub(super) fn pair<'f>(
        &mut self,
        files: &'f [Listed],
        known: &KnownFiles,
    ) -> Result<Matches<'f>> {
        let mut matches = Matches {
            files,
            numbers: vec![None; files.len()],
            lost: known.keys().copied().collect(),
            short_copies: HashMap::new(),
        };
        matches.pair_by(known, |it| it.position.stamp, |it| it.stamp, |_, _| Ok(true))?;
        let source = self.source;
        let mut confirm = |file: &Listed, number| {
            let known = &known[&number];
            let Identity { inode, head, has_left } = known.identity;
            // A followed file without rows is new again once it changes. It may have been a copy
            // that had only just been created.
            if inode.is_some() && head.is_none() || has_left && !file.has_birth {
                return Ok(false);
            }
            let Some(open) = file.open()? else { return Ok(false) };
            let (read, is_same_inode) = (known.position.read, inode == Some(file.inode));
            let has_text = self.has_text(&open, number, read, is_same_inode)?;
            if has_text && inode.is_some() && !is_same_inode {
                mention_copy(source, file, read.lines);
            }
            Ok(has_text)
        };
        matches.pair_by(known, |it| it.identity.inode, |it| it.inode, &mut confirm)?;
        matches.lost.retain(|number| !known[number].identity.has_left);
        matches.pair_by(known, |it| Some(it.position.id), |it| it.id, &mut confirm)?;
        let as_given = |known: &Known| Some(known.position.id_as_given());
        matches.pair_by(known, as_given, |it| FileId::of(&it.path), &mut confirm)?;
        self.pair_by_text(&mut matches, known)?;
        self.pair_short_copies(&mut matches, known)?;
        Ok(matches)
    }

    /// Whether `file` begins with `read`, which is what has been read of the file `number`.
    pub(super) fn has_text(
        &mut self,
        file: &OpenFile,
        number: u64,
        read: Prefix,
        may_sample: bool,
    ) -> Result<bool> {
        let sample = self.samples.get(&number).filter(|_| may_sample);
        if sample.is_some_and(|&sample| file.still_has(sample).unwrap_or(false)) {
            return Ok(true);
        }
        let found = Prefixes::new([(read, number)]).find_in(file, self.source, self.end_check)?;
        let has_text = read.bytes == 0 || !found.numbers.is_empty();
        match file.guard().filter(|_| has_text) {
            Some(sample) => self.samples.insert(number, sample),
            None => self.samples.remove(&number),
        };
        Ok(has_text)
    }

    pub(super) fn find(&self, prefixes: &Prefixes, file: &Listed) -> Result<Found> {
        let open = if prefixes.is_empty() { None } else { file.open()? };
        open.map_or(Ok(Found::default()), |it| prefixes.find_in(&it, self.source, self.end_check))
    }

    /// Pairs a lost file with a copy or a compressed form of it.
    fn pair_by_text(&mut self, matches: &mut Matches<'_>, known: &KnownFiles) -> Result<()> {
        let with_rows = matches.lost.iter().filter(|it| known[it].identity.head.is_some());
        let prefixes = Prefixes::new(with_rows.map(|&it| (known[&it].position.read, it)));
        for index in matches.unmatched() {
            let file = &matches.files[index];
            let numbers = self.find(&prefixes, file)?.numbers;
            if let Some(number) = numbers.into_iter().rfind(|it| matches.lost.contains(it)) {
                matches.pair(index, number);
                self.samples.remove(&number);
                mention_copy(self.source, file, known[&number].position.read.lines);
            }
        }
        Ok(())
    }

    /// A log may get rows between its copying and its truncation. If those were read, the copy is
    /// shorter than the text read.
    fn pair_short_copies(&mut self, matches: &mut Matches<'_>, known: &KnownFiles) -> Result<()> {
        for (number, loss) in self.losses(matches, known)? {
            let Known { position, identity } = &known[&number];
            let (Loss::Rewritten(original), Some(head)) = (loss, identity.head) else { continue };
            if identity.inode != Some(matches.files[original].inode) {
                continue;
            }
            let (heads, whole) = (Prefixes::new([(head, 0)]), Prefixes::new([(position.read, 0)]));
            for index in matches.unmatched().into_iter().filter(|&index| index != original) {
                let file = &matches.files[index];
                if !self.find(&heads, file)?.numbers.is_empty()
                    && let Some(text) = self.find(&whole, file)?.short_text
                {
                    matches.pair(index, number);
                    matches.short_copies.insert(number, text);
                    let (copy, log) = (file.path.display(), matches.files[original].path.display());
                    let text = format!("{copy} is taken for a copy of {log}, which was truncated");
                    self.source.notices.tell(Topic::Moved, text);
                    break;
                }
            }
        }
        Ok(())
    }

    /// What became of each lost file, in the order of their numbers.
    pub(super) fn losses(
        &self,
        matches: &Matches<'_>,
        known: &KnownFiles,
    ) -> Result<Vec<(u64, Loss)>> {
        let (mut by_inode, mut by_name) = (HashMap::new(), HashMap::new());
        for index in if matches.lost.is_empty() { Vec::new() } else { matches.unmatched() } {
            let file = &matches.files[index];
            by_inode.insert(file.inode, index);
            by_name.extend([(file.id, index), (FileId::of(&file.path), index)]);
        }
        let mut losses = Vec::new();
        for &number in &matches.lost {
            let Known { position, identity } = &known[&number];
            let named = by_name.get(&position.id).or(by_name.get(&position.id_as_given())).copied();
            let same_inode = identity.inode.and_then(|inode| by_inode.get(&inode)).copied();
            // Without a time of birth, the same inode under another name is most likely reused.
            let is_same = |&index: &usize| named == Some(index) || matches.files[index].has_birth;
            let begins_alike = |index: usize| -> Result<bool> {
                let heads = Prefixes::new(identity.head.map(|head| (head, number)));
                Ok(!self.find(&heads, &matches.files[index])?.numbers.is_empty())
            };
            let loss = match (same_inode.filter(is_same), named) {
                (Some(index), _) => Loss::Rewritten(index),
                // An editor saves a changed file as a new one.
                (_, Some(index)) if identity.inode.is_none() || begins_alike(index)? => {
                    Loss::Rewritten(index)
                }
                (_, Some(index)) => Loss::Replaced(index),
                (_, None) => Loss::Gone,
            };
            losses.push((number, loss));
        }
        losses.sort_unstable_by_key(|(number, _)| *number);
        Ok(losses)
    }
}

fn mention_copy(source: &RowSource, file: &Listed, lines: u64) {
    let text = format!(
        "{} begins with the {lines} lines that were read from a file that has gone or been \
         truncated, so they do not count again",
        file.path.display()
    );
    source.notices.tell(Topic::Moved, text);
}
