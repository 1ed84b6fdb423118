//! Copies a checkpoint's data from one folder to another, for savepoints.

use std::collections::BTreeMap;
use std::ops::Range;

use super::folder::Folder;
use super::manifest::Manifest;
use super::names::FileId;
use crate::error::Result;

/// Copies just the blocks that `manifest` refers to, as files of run number `run`, verifying each.
/// Afterwards the manifest refers to the copies.
pub fn copy_files(manifest: &mut Manifest, from: &Folder, to: &Folder, run: u64) -> Result<()> {
    let mut extents = BTreeMap::<FileId, Vec<Range<u64>>>::new();
    for used in manifest.runs() {
        extents.entry(used.file).or_default().push(used.slots.clone());
    }
    for (&file, extents) in &mut extents {
        merge(extents);
        to.write_blocks(FileId { run, ..file }, |put| {
            extents.iter().try_for_each(|slots| from.scan(file, slots.clone(), &mut *put))
        })?;
    }
    for used in manifest.runs_mut() {
        let before =
            |slots: &Range<u64>| slots.end.min(used.slots.start).saturating_sub(slots.start);
        let start: u64 = extents[&used.file].iter().map(before).sum();
        used.slots = start..start + (used.slots.end - used.slots.start);
        used.file.run = run;
    }
    Ok(())
}

fn merge(extents: &mut Vec<Range<u64>>) {
    extents.sort_unstable_by_key(|slots| slots.start);
    extents.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
}
