//! Decides what to compact next. Pure logic.
//!
//! Each key group has a stack of layers. Two rules bound its size and its depth:
//!
//! - When the upper layers weigh as much as the bottom one, the whole stack is merged. So a byte is
//!   written about twice, and the store holds about twice the state.
//! - When the stack is too deep, its newest layers of like size are merged.
//!
//! A stack that holds values of an earlier type is also merged whole, which rewrites them. So is one
//! whose bottom layer is half expired keys and deletions.
//!
//! A merge covers a range of groups of bounded size, and the ranges take turns, oldest first.

use crate::ids::GroupRange;
use crate::store::LayerLayout;

/// A miss asks the filter of each layer in its stack.
pub(super) const DEPTH_MAX: usize = 16;
/// A large state is merged in about this many ranges.
const RANGES: u64 = 16;

/// Merge the layers from index `first` on, within `groups`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub groups: GroupRange,
    pub first: usize,
}

pub(super) struct Limits {
    /// A range may always hold this much.
    pub range_bytes: u64,
    /// A merge holds its timers in memory until it ends.
    pub timers: u64,
    /// Whether only the rule on depth applies.
    pub depth_only: bool,
    /// The version of the state's type.
    pub version: u32,
    /// What was last written at or before this time may be dropped.
    pub expired_until: Option<i64>,
}

/// Oldest first, each with its live groups.
pub(super) type LayerList<'a> = [(&'a LayerLayout, GroupRange)];

/// Neighbouring groups that have the same layers.
struct Stack {
    groups: GroupRange,
    layers: Vec<usize>,
}

/// The most layers that any group has.
pub(super) fn depth(layers: &LayerList<'_>) -> usize {
    stacks(layers).iter().map(|stack| stack.layers.len()).max().unwrap_or(0)
}

pub(super) fn plan(layers: &LayerList<'_>, limits: &Limits) -> Option<Plan> {
    let stacks = stacks(layers);
    let is_outdated = |stack: &Stack| {
        let is_older = |&index: &usize| layers[index].0.is_older_than(limits.version);
        let is_dead = |&bottom: &usize| layers[bottom].0.is_mostly_dead(limits.expired_until);
        !limits.depth_only
            && (stack.layers.first().is_some_and(is_dead) || stack.layers.iter().any(is_older))
    };
    let is_due = |stack: &&Stack| {
        let is_heavy = !limits.depth_only && upper_share(layers, stack) >= 1.0;
        is_heavy || is_outdated(stack) || stack.layers.len() > DEPTH_MAX
    };
    let stack = stacks.iter().filter(is_due).min_by_key(|stack| stack.layers[0])?;
    // If merging the upper layers would rewrite half as much as the bottom holds, it goes too.
    let is_worth_merging_whole =
        |stack: &Stack| upper_share(layers, stack) >= 0.5 || is_outdated(stack);
    let (first, end) = if is_worth_merging_whole(stack) {
        let later = stacks.iter().filter(|later| later.groups.start >= stack.groups.start);
        let last = later.take_while(|later| is_worth_merging_whole(later)).last();
        (0, last.unwrap_or(stack).groups.end)
    } else {
        let first = first_of_like_size(layers, stack);
        (first, layers[first].1.end)
    };
    let start = stack.groups.start;
    Some(Plan { groups: bounded(layers, first, GroupRange { start, end }, limits), first })
}

fn stacks(layers: &LayerList<'_>) -> Vec<Stack> {
    let mut edges: Vec<_> = layers.iter().flat_map(|(_, live)| [live.start, live.end]).collect();
    edges.sort_unstable();
    edges.dedup();
    let stack = |edges: &[usize]| Stack {
        groups: GroupRange { start: edges[0], end: edges[1] },
        layers: (0..layers.len()).filter(|&index| layers[index].1.contains(edges[0])).collect(),
    };
    edges.windows(2).map(stack).collect()
}

fn per_group(layout: &LayerLayout, total: u64) -> f64 {
    total as f64 / layout.groups.count() as f64
}

/// The weight of a stack's upper layers, as a share of its bottom one's. A deletion weighs as much
/// as the record that it frees.
fn upper_share(layers: &LayerList<'_>, stack: &Stack) -> f64 {
    let Some((&bottom, upper)) = stack.layers.split_first() else { return 0.0 };
    let bottom = layers[bottom].0;
    let record_bytes = bottom.bytes / bottom.records;
    let weight = |&index: &usize| {
        let layout = layers[index].0;
        per_group(
            layout,
            layout.bytes.saturating_add(layout.deletions.saturating_mul(record_bytes)),
        )
    };
    upper.iter().map(weight).sum::<f64>() / per_group(bottom, bottom.bytes)
}

/// Takes the two newest layers, and then each older one that is at most twice all those taken.
fn first_of_like_size(layers: &LayerList<'_>, stack: &Stack) -> usize {
    let (mut first, mut taken) = (0, 0.0);
    for (count, &index) in stack.layers.iter().rev().enumerate() {
        let bytes = per_group(layers[index].0, layers[index].0.bytes);
        if count >= 2 && bytes > 2.0 * taken {
            break;
        }
        (first, taken) = (index, taken + bytes);
    }
    first
}

/// The first of `groups`, as many as the limits allow and at least one.
fn bounded(
    layers: &LayerList<'_>,
    first: usize,
    groups: GroupRange,
    limits: &Limits,
) -> GroupRange {
    let total: u64 = layers.iter().map(|(layout, live)| layout.share(layout.bytes, *live)).sum();
    let bytes_max = limits.range_bytes.max(total / RANGES) as f64;
    let (mut bytes, mut timers) = (0.0, 0.0);
    for group in groups.start..groups.end {
        for (layout, _) in layers[first..].iter().filter(|(_, live)| live.contains(group)) {
            bytes += per_group(layout, layout.bytes);
            timers += per_group(
                layout,
                layout.timers.0[0].count.saturating_add(layout.timers.0[1].count),
            );
        }
        if bytes >= bytes_max || timers >= limits.timers as f64 {
            return GroupRange { start: groups.start, end: group + 1 };
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::layout;

    const ALL: GroupRange = GroupRange { start: 0, end: 1024 };

    /// Rewrites a state of constant size in flushes of `flush_bytes`, compacting after each. Gives the
    /// bytes compacted for each byte flushed, and the most that was stored for each byte of state.
    fn amplification(flush_bytes: u64) -> (f64, f64) {
        const STATE_BYTES: u64 = 1 << 34;
        const FLUSHES: u64 = 1000;
        let limits = Limits {
            range_bytes: 1 << 26,
            timers: u64::MAX,
            depth_only: false,
            version: 0,
            expired_until: None,
        };
        let mut layers = vec![(layout(ALL, STATE_BYTES), ALL)];
        let (mut compacted, mut stored_max) = (0, 0);
        fn list(layers: &[(LayerLayout, GroupRange)]) -> Vec<(&LayerLayout, GroupRange)> {
            layers.iter().map(|(layout, live)| (layout, *live)).collect()
        }
        let bytes_in = |groups, layers: &[(LayerLayout, GroupRange)]| -> u64 {
            let within = |(layout, live): &(LayerLayout, GroupRange)| {
                Some(layout.share(layout.bytes, live.overlap(groups)?))
            };
            layers.iter().filter_map(within).sum()
        };
        for _ in 0..FLUSHES {
            layers.push((layout(ALL, flush_bytes), ALL));
            stored_max = stored_max.max(bytes_in(ALL, &layers));
            while let Some(Plan { groups, first }) = plan(&list(&layers), &limits) {
                let bytes = bytes_in(groups, &layers[first..])
                    .min(STATE_BYTES / 1024 * groups.count() as u64);
                for (layout, live) in layers.split_off(first) {
                    layers.extend(live.without(groups).map(|live| (layout.clone(), live)));
                }
                layers.push((layout(groups, bytes), groups));
                compacted += bytes;
            }
            assert!(depth(&list(&layers)) <= DEPTH_MAX && layers.len() < 300, "{}", layers.len());
        }
        (compacted as f64 / (FLUSHES * flush_bytes) as f64, stored_max as f64 / STATE_BYTES as f64)
    }

    #[test]
    fn writes_and_space_stay_bounded_whatever_the_size_of_the_flushes() {
        for (flush_bytes, writes_max) in [(1 << 12, 7.0), (1 << 26, 6.0), (1 << 30, 1.1)] {
            let (writes, space) = amplification(flush_bytes);
            assert!(
                writes > 0.5 && writes < writes_max && space < 2.1,
                "{flush_bytes}: {writes}, {space}"
            );
        }
    }
}
