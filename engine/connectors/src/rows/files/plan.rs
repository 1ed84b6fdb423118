//! Matches the files that exist with those that a checkpoint knows, before a job starts.

use std::time::Duration;

use super::choices::{Choices, changed_choice};
use super::known::{Known, KnownFiles};
use super::listing::{Listed, Missing, list, mention_repeat, without_repeats};
use super::loss;
use super::matching::Matcher;
use super::position::Position;
use super::split::{Followed, Piece, Split};
use crate::rows::open_file::OpenFile;
use crate::rows::{Quoting, RowSource};
use resurge_core::{Error, ErrorKind, Result};

/// A file that changed more recently than this gets no stamp. File systems keep coarse times, so it
/// could change again and look the same.
const SETTLED: Duration = Duration::from_secs(3);

pub(crate) fn plan(source: &RowSource, saved: Option<Vec<Split>>) -> Result<Vec<Split>> {
    let choices = Choices::of(source);
    let pieces = || saved.iter().flatten().map(|split| &split.0);
    let may_have_read = pieces().any(|piece| match piece {
        Piece::File(file) => file.read.bytes > 0,
        Piece::Share(_) | Piece::Followed(_) => true,
        Piece::Choices(_) | Piece::Unquoted => false,
    });
    let is_unquoted = source.quoting == Some(Quoting::None);
    for piece in pieces().filter(|_| may_have_read) {
        match piece {
            Piece::Choices(earlier) => choices.check_against(earlier)?,
            Piece::Unquoted if !is_unquoted => return Err(changed_choice("--quote", "none")),
            _ => {}
        }
    }
    let mut splits = match (source.settle, saved) {
        (Some(_), saved) => vec![Split(Piece::Followed(follow(source, saved)?))],
        (None, saved) => {
            let files = saved.map_or_else(|| begin(source), |saved| resume(source, &saved))?;
            files.into_iter().map(Piece::File).map(Split).collect()
        }
    };
    if !choices.is_empty() {
        splits.push(Split(Piece::Choices(choices)));
    }
    splits.extend(is_unquoted.then_some(Split(Piece::Unquoted)));
    Ok(splits)
}

fn has_followed(saved: &[Split]) -> bool {
    saved.iter().any(|split| matches!(split.0, Piece::Share(_) | Piece::Followed(_)))
}

fn numbered(saved: &[Split]) -> impl Iterator<Item = (u64, Known)> {
    (0..).zip(saved.iter().flat_map(Split::files).cloned().map(Known::from))
}

fn start_of(file: &Listed) -> Position {
    Position::start_of(file, (file.age >= SETTLED).then_some(file.stamp))
}

/// The files are matched as the job runs, in the same way at its start as later.
fn follow(source: &RowSource, saved: Option<Vec<Split>>) -> Result<Followed> {
    for input in source.inputs.iter().filter(|_| saved.is_none() || !source.skips_missing) {
        Missing::of(source, saved.is_some()).check(input)?;
    }
    let Some(saved) = saved else { return Ok(Followed::default()) };
    if !has_followed(&saved) {
        let message = "the job has run without following its inputs, and cannot follow now";
        return Err(Error::new(ErrorKind::Mismatch, message)
            .with_hint("leave out --follow, or start again with empty output and state folders"));
    }
    match saved.iter().find_map(Split::followed) {
        // Refuse a damaged ledger before anything is written.
        Some(followed) => followed.load(source).map(|_| followed.clone()),
        None => {
            let changes = numbered(&saved).map(|(number, file)| (number, Some(file))).collect();
            Ok(Followed { ledger: None, changes })
        }
    }
}

fn begin(source: &RowSource) -> Result<Vec<Position>> {
    let files = list(source, Missing::of(source, false), &|| Ok(()))?;
    Ok(without_repeats(files, source).iter().map(start_of).collect())
}

/// The positions of a job that does not follow, though it may have until now.
fn resume(source: &RowSource, saved: &[Split]) -> Result<Vec<Position>> {
    let known: KnownFiles = match saved.iter().find_map(Split::followed) {
        Some(followed) => followed.load(source)?,
        None => numbered(saved).collect(),
    };
    let has_followed = has_followed(saved);
    let mut files = list(source, Missing::of(source, true), &|| Ok(()))?;
    // Otherwise a repeat may have a position, since the first release read a file for each mention.
    if has_followed {
        files = without_repeats(files, source);
    }
    let mut matcher = Matcher::new(source, &|| Ok(()));
    let matches = matcher.pair(&files, &known)?;
    for (number, loss) in matcher.losses(&matches, &known)? {
        loss::allow(loss, &known[&number], &files, source, has_followed)?;
    }
    let mut positions = Vec::new();
    for (index, (file, &number)) in files.iter().zip(&matches.numbers).enumerate() {
        let mut position = start_of(file);
        match number {
            Some(number) => {
                let moved = matches.moved(index, number, &known[&number]);
                let saved = &moved.as_ref().unwrap_or(&known[&number]).position;
                if saved.stamp == Some(file.stamp) {
                    position = saved.at(file);
                } else {
                    let open = OpenFile::open(&file.path)?;
                    position.continue_from(saved, &open, source, has_followed)?;
                }
            }
            None if file.is_repeat => {
                mention_repeat(file, source);
                continue;
            }
            None if has_followed => {}
            None => return Err(position.changed("was not among this job's inputs when it began")),
        }
        positions.push(position);
    }
    Ok(positions)
}
