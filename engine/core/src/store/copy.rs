//! Copies a checkpoint's data from one folder to another, for savepoints.

use std::collections::BTreeMap;
use std::ops::Range;

use super::folder::Folder;
use super::manifest::Manifest;
use super::names::FileId;
use crate::error::Result;

/// Copies just the blocks that `manifest` refers to, verifying each, into files named for
/// `attempt`. Afterwards the manifest refers to the copies.
pub(crate) fn copy_files(
    manifest: &mut Manifest,
    from: &Folder,
    to: &Folder,
    attempt: u64,
) -> Result<()> {
    let mut ranges = BTreeMap::<FileId, Vec<Range<u64>>>::new();
    for used in manifest.extents() {
        ranges.entry(used.file).or_default().push(used.slots.clone());
    }
    for (&file, ranges) in &mut ranges {
        merge(ranges);
        to.write_blocks(FileId { attempt, ..file }, |put| {
            ranges.iter().try_for_each(|slots| from.scan(file, slots.clone(), &mut *put))
        })?;
    }
    for used in manifest.extents_mut() {
        let before =
            |slots: &Range<u64>| slots.end.min(used.slots.start).saturating_sub(slots.start);
        let start: u64 = ranges[&used.file].iter().map(before).sum();
        used.slots = start..start + (used.slots.end - used.slots.start);
        used.file.attempt = attempt;
    }
    Ok(())
}

fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|slots| slots.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}
