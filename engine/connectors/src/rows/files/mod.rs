//! Which files there are, which task reads each, and how far each has been read.

mod choices;
mod globs;
mod known;
mod ledger;
mod listing;
mod loss;
mod matching;
mod plan;
mod planned;
mod position;
mod prefixes;
mod readiness;
mod register;
mod split;
mod watch;
mod writers;

pub(super) use globs::Globs;
pub(super) use known::Identity;
pub(super) use ledger::Ledger;
pub(super) use plan::plan;
pub(super) use planned::Planned;
pub(super) use position::{Position, Prefix};
pub(super) use split::{Amendment, Split};
pub(super) use watch::watch;

/// For each of the files that a task reads in turn, the least watermark of the files after it. The
/// task's event time must not pass that while it reads the file.
pub(super) fn holds(watermarks: impl DoubleEndedIterator<Item = i64>) -> Vec<i64> {
    let mut least = i64::MAX;
    let hold = |watermark: i64| {
        let of_later = least;
        least = least.min(watermark);
        of_later
    };
    let mut holds: Vec<_> = watermarks.rev().map(hold).collect();
    holds.reverse();
    holds
}
