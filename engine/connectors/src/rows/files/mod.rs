//! Which files there are, which task reads each, and how far each has been read.

mod choices;
mod listing;
mod plan;
mod position;
mod split;
mod watch;
mod writers;

pub use listing::FileId;
pub use plan::plan;
pub use position::Position;
pub use split::Split;
pub use watch::watch;

/// For each of the files that a task reads in turn, the least watermark of the files after it. The
/// task's event time must not pass that while it reads the file.
pub fn holds(watermarks: impl DoubleEndedIterator<Item = i64>) -> Vec<i64> {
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
