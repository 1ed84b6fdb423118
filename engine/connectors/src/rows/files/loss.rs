//! Whether a job may go on without a file that it knew.

use super::known::Known;
use super::listing::Listed;
use super::matching::Loss;
use super::position::Position;
use crate::rows::RowSource;
use crate::rows::notices::Topic;
use resurge_core::Result;

pub(super) const SKIP_MISSING: &str = "bring it back, or add --skip-missing to go on without it";

/// Fails unless `known` may be forgotten. A file that took its place then counts as new.
pub(super) fn allow(
    loss: Loss,
    known: &Known,
    files: &[Listed],
    source: &RowSource,
    is_followed: bool,
) -> Result<()> {
    let Known { position, identity } = known;
    let lines = position.read.lines;
    let warn = |position: &Position, what: &str| {
        source
            .notices
            .tell(Topic::Miscount, format!("warning: {} {what}", position.path().display()));
    };
    match loss {
        _ if is_followed && identity.head.is_none() => {}
        Loss::Rewritten(index) => {
            let position = position.at(&files[index]);
            let how = format!("has changed within the {lines} lines already read");
            if !is_followed {
                return Err(position.changed(&how));
            } else if !source.rereads_changed {
                let how = format!("{how}, and no copy of those is among the inputs");
                return Err(position.changed(&how).with_hint(
                    "bring the old text back under any name, or add --reread-changed if every row \
                     in the file is new",
                ));
            }
            warn(&position, &format!("{how}, and is read again from its start"));
        }
        Loss::Gone if is_followed && position.finished => {}
        Loss::Replaced(index) if is_followed && position.finished => warn(
            &position.at(&files[index]),
            "is a new file, and counts from its start. If it is the old one edited, rows count \
             twice; if that was rotated out of the inputs, the rows that it got last are missed",
        ),
        Loss::Gone | Loss::Replaced(_) => {
            let how = match position.finished || lines == 0 {
                true => "belongs to this job but is no longer there".to_owned(),
                false => format!("is no longer there, and only {lines} lines of it were read"),
            };
            if !source.skips_missing {
                return Err(position.changed(&how).with_hint(SKIP_MISSING));
            }
            warn(position, &how);
        }
    }
    Ok(())
}
