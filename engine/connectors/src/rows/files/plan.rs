//! Matches the files that exist with those that a checkpoint knows, before a job starts.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{Duration, SystemTime};

use super::choices::Choices;
use super::listing::{FileId, list};
use super::position::{Position, Stamp, age};
use super::split::{Piece, Share, Split};
use crate::rows::RowSource;
use resurge_core::{Error, ErrorKind, Result};

/// A file that changed more recently than this gets no stamp. File systems keep coarse times, so it
/// could change again and look the same.
const SETTLED: Duration = Duration::from_secs(3);
/// The most tasks that read followed files.
const SHARES: u16 = 64;

pub(crate) fn plan(source: &RowSource, saved: Option<Vec<Split>>) -> Result<Vec<Split>> {
    let choices = Choices::of(source);
    let pieces = || saved.iter().flatten().map(|split| &split.0);
    let may_have_read = pieces().any(|piece| match piece {
        Piece::File(file) => file.read.bytes > 0,
        Piece::Share(_) => true,
        Piece::Choices(_) => false,
    });
    for piece in pieces() {
        if may_have_read && let Piece::Choices(earlier) = piece {
            choices.check_against(earlier)?;
        }
    }
    let mut splits = match_files(source, saved)?;
    if !choices.is_empty() {
        splits.push(Split(Piece::Choices(choices)));
    }
    Ok(splits)
}

fn match_files(source: &RowSource, saved: Option<Vec<Split>>) -> Result<Vec<Split>> {
    let follows = source.settle.is_some();
    // A resumed job may have no files: those that it once followed may all have been deleted.
    let mut files = starts(source, !follows && saved.is_none())?;
    let mut is_known = vec![false; files.len()];
    if let Some(saved) = saved {
        let followed = saved.iter().any(|split| matches!(split.0, Piece::Share(_)));
        if follows && !followed {
            let message = "the job has run without following its inputs, and cannot follow now";
            return Err(Error::new(ErrorKind::Mismatch, message).with_hint(
                "leave out --follow, or start again with empty output and state folders",
            ));
        }
        if followed && !follows {
            refuse_repeats(&files)?;
        }
        let mut saved: Vec<&Position> = saved.iter().flat_map(Split::files).collect();
        let mut pairs = pair(&files, &mut saved, &[], |file| file.id);
        pairs.extend(pair(&files, &mut saved, &pairs, Position::id_as_given));
        for (index, old) in pairs {
            is_known[index] = true;
            files[index].continue_from(old, source, followed)?;
        }
        if !followed && let Some(new) = is_known.iter().position(|is_known| !is_known) {
            return Err(files[new].changed("was not among this job's inputs when it began"));
        }
        // A followed file may be deleted once it has been read.
        let missed = saved.into_iter().filter(|old| !(followed && old.finished));
        if let Some(gone) = missed.min_by_key(|old| old.path()) {
            return Err(gone.changed("belongs to this job but is no longer there"));
        }
    }
    if !follows {
        return Ok(files.into_iter().map(Piece::File).map(Split).collect());
    }
    // With a time column one task reads everything. Several tasks would notice files at different
    // moments, and make each other's rows late.
    let of = if source.has_time() { 1 } else { SHARES };
    let share = |index| Split(Piece::Share(Share { index, of, files: Default::default() }));
    let mut splits: Vec<_> = (0..of).map(share).collect();
    for (file, _) in files.into_iter().zip(is_known).filter(|(_, is_known)| *is_known) {
        splits[usize::from(file.id.share(of))].update(file);
    }
    Ok(splits)
}

/// Refuses inputs that overlap, in a job that stops following. Following reads such a file once,
/// but a job that does not follow would read it each time that it is named.
fn refuse_repeats(files: &[Position]) -> Result<()> {
    let mut seen = HashSet::new();
    let Some(repeat) = files.iter().find(|file| !seen.insert(file.id)) else { return Ok(()) };
    let error = repeat.changed("is named twice, and would count twice without --follow");
    Err(error.with_hint("inputs that do not overlap"))
}

/// A position at the start of each input file.
fn starts(source: &RowSource, is_file_needed: bool) -> Result<Vec<Position>> {
    let now = SystemTime::now();
    let mut files = Vec::new();
    for file in list(source, is_file_needed, |_| true)? {
        match fs::metadata(&file.path) {
            Ok(metadata) => {
                let stamp = (age(&metadata, now) >= SETTLED).then(|| Stamp::of(&metadata, source));
                files.push(Position::start_of(file, stamp));
            }
            Err(cause)
                if cause.kind() == std::io::ErrorKind::NotFound && source.settle.is_some() => {}
            Err(cause) => return Err(Error::io("open", &file.path, cause)),
        }
    }
    Ok(files)
}

/// Pairs the indices of files that are not yet `paired` with saved positions of the same name, and
/// takes those out of `saved`.
fn pair<'a>(
    files: &[Position],
    saved: &mut Vec<&'a Position>,
    paired: &[(usize, &Position)],
    name_of: impl Fn(&Position) -> FileId,
) -> Vec<(usize, &'a Position)> {
    // Each name has a list of positions, because a file may be given more than once.
    let mut by_name: HashMap<FileId, Vec<&Position>> = HashMap::new();
    for old in saved.drain(..) {
        by_name.entry(name_of(old)).or_default().push(old);
    }
    let is_free = |index: &usize| paired.binary_search_by_key(index, |pair| pair.0).is_err();
    let partner = |index| Some((index, by_name.get_mut(&name_of(&files[index]))?.pop()?));
    let pairs = (0..files.len()).filter(is_free).filter_map(partner).collect();
    saved.extend(by_name.into_values().flatten());
    pairs
}
