//! Compaction: keeps a chain of deltas short by saving a moving window of key groups whole.
//!
//! With a window twice as large as the share of entries that changed, a checkpoint writes three
//! times what changed, and a restore reads about a quarter more than the state itself.

use crate::ids::GroupRange;
use crate::metrics::Rare;
use crate::store::Extent;

/// However little changes, a group is saved whole once in this many deltas.
const DELTAS_MAX: usize = 128;

/// The groups to save whole on top of `base`, given how many of the `entries` have `changed`.
pub(super) fn window(
    base: &[Extent],
    groups: GroupRange,
    changed: usize,
    entries: usize,
) -> GroupRange {
    let Some(oldest) = base.first().filter(|_| changed * 3 < entries) else { return groups };
    let count = (groups.count() * 2 * changed / entries).max(groups.count().div_ceil(DELTAS_MAX));
    Rare::StateCompacted.reached();
    GroupRange { start: oldest.live.start, end: groups.end.min(oldest.live.start + count) }
}

/// The chain after a snapshot that saved `window` whole and wrote `added`.
pub(super) fn extend(base: &[Extent], window: GroupRange, added: Vec<Extent>) -> Vec<Extent> {
    let outside = |extent: &Extent| {
        extent.live.without(window).map(|live| extent.narrowed(live)).collect::<Vec<_>>()
    };
    base.iter().flat_map(outside).chain(added).collect()
}
