//! Which files there are, which task reads each, and how far each has been read.

mod choices;
mod listing;
mod plan;
mod position;
mod split;
mod watch;
mod writers;

pub(super) use listing::FileId;
pub(super) use plan::plan;
pub(super) use position::Position;
pub(super) use split::Split;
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
