//! Warming: loads all stored state in the order of its files, until the table is complete.
//!
//! Nothing is evicted meanwhile. So whatever has changed since the layers were listed is resident,
//! and the older value that the scan finds for it is passed over.

use std::task::Poll;

use super::item::survey;
use super::layer::{Layers, Merge};
use super::table::ErasedTable;
use super::timer_index::TimerIndexes;
use crate::error::Result;
use crate::ids::GroupRange;

/// Decoding a key takes about as long as reading this many bytes more.
const KEY_WORK: usize = 128;

pub(super) struct Warmer {
    merge: Merge,
    /// About how many keys each group has.
    pub group_entries: usize,
    group: Option<usize>,
    /// How many buckets it has loaded, and their size.
    pub loaded: usize,
    pub loaded_bytes: u64,
}

/// At least how many keys the layers hold for `groups`, and their size. It is the most that any one
/// layer has for each group, if keys are spread evenly.
pub(super) fn least_size(layers: &Layers, groups: GroupRange) -> (u64, u64) {
    let (mut keys, mut bytes) = (vec![0.0_f64; groups.count()], vec![0.0_f64; groups.count()]);
    for layer in layers.iter() {
        let layout = &layer.file.layout;
        let each = |total: u64| total as f64 / layout.groups.count() as f64;
        for index in layer.live.start - groups.start..layer.live.end - groups.start {
            keys[index] = keys[index].max(each(layout.records.saturating_sub(layout.deletions)));
            bytes[index] = bytes[index].max(each(layout.bytes));
        }
    }
    (keys.iter().sum::<f64>() as u64, bytes.iter().sum::<f64>() as u64)
}

impl Warmer {
    /// With `group_entries` above 0, it makes room for that many keys in each group.
    pub(super) fn new(layers: &Layers, group_entries: usize) -> Self {
        Self {
            merge: Merge::new(layers.to_vec()),
            group_entries,
            group: None,
            loaded: 0,
            loaded_bytes: 0,
        }
    }

    pub(super) fn work(&self) -> usize {
        self.merge.work() + KEY_WORK * self.loaded
    }

    /// Does about `budget` bytes of work, and is ready after the last bucket. Sets `moved` if it got
    /// anywhere.
    pub(super) fn poll(
        &mut self,
        table: &mut dyn ErasedTable,
        timers: &mut TimerIndexes,
        budget: usize,
        moved: &mut bool,
    ) -> Result<Poll<()>> {
        let end = self.work() + budget;
        while self.work() < end {
            let Poll::Ready(next) = self.merge.poll_next()? else { break };
            *moved = true;
            let Some((hash, body)) = next else { return Ok(Poll::Ready(())) };
            if body.is_empty() {
                continue;
            }
            if self.group.replace(hash.group()) != Some(hash.group()) {
                table.reserve(hash.group(), self.group_entries);
            }
            table.load(hash, body)?;
            // Also for a bucket that a lookup has loaded, since a lookup gives no hints.
            survey(body, |domain, time| timers[domain].add(time, hash))?;
            (self.loaded, self.loaded_bytes) =
                (self.loaded + 1, self.loaded_bytes + body.len() as u64);
        }
        Ok(Poll::Pending)
    }
}
