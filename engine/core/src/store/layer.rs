//! Layers: how a manifest refers to stored keyed state.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::names::FileId;
use super::page::PageRef;
use crate::error::Error;
use crate::ids::{ByDomain, GroupRange, KEY_GROUPS, KeyHash};

/// An immutable, indexed set of keys' state in hash order, and the key groups in it that still count.
///
/// Layers come in lists, oldest first. The newest layer that has a hash says what is stored for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    pub file: FileId,
    /// Where in the file it begins. This is 0 unless it came inline.
    pub offset: u64,
    pub layout: LayerLayout,
    /// The part of the stored groups that counts. The rest is another task's, or has been compacted.
    pub live: GroupRange,
    /// None of its timers before this time is still set. With `None`, none is at all.
    pub timers_from: ByDomain<Option<i64>>,
}

/// What is known of a layer without reading it. Offsets count from the layer's start.
///
/// ```text
/// records and leaves | branches | for each clock: timers | their branches
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LayerLayout {
    pub salt: u32,
    /// Every record is of one of these groups.
    pub groups: GroupRange,
    pub records: u64,
    /// How many of the records say that their keys are gone.
    pub deletions: u64,
    pub root: PageRef,
    pub branches_offset: u64,
    pub bytes: u64,
    pub timers: ByDomain<TimerList>,
    /// The oldest version of the state's type that any value has, if there is a value.
    pub oldest_version: Option<u32>,
    /// How many of the records can expire whole, and the latest write to any of them.
    pub expiring: u64,
    pub last_written: Option<i64>,
}

/// The timers of one clock in a layer, in order of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimerList {
    pub start: u64,
    pub end: u64,
    /// The root of a tree over the timers, by their [places](Self::place).
    pub root: PageRef,
    pub count: u64,
    /// The times of the first timer and the last, if there are any.
    pub span: Option<(i64, i64)>,
}

impl TimerList {
    /// Scales a time in the span to 32 bits, so that it can stand in a fence.
    pub fn place(&self, time: i64) -> KeyHash {
        let (first, last) = self.span.unwrap_or_default();
        let shift = 32_u32.saturating_sub(last.abs_diff(first).leading_zeros());
        KeyHash((time.min(last).max(first).abs_diff(first) >> shift) as u32)
    }

    /// The time of the first timer that may lie at `time` or later, if any does.
    pub fn first_from(&self, time: i64) -> Option<i64> {
        let (first, last) = self.span?;
        (time <= last).then(|| time.max(first))
    }
}

impl LayerLayout {
    pub fn empty(salt: u32, groups: GroupRange) -> Self {
        let (records, deletions, root, branches_offset, bytes, timers) = Default::default();
        Self {
            salt,
            groups,
            records,
            deletions,
            root,
            branches_offset,
            bytes,
            timers,
            oldest_version: None,
            expiring: 0,
            last_written: None,
        }
    }

    /// The part of `total` that falls to `groups`, if keys are spread evenly.
    pub fn share(&self, total: u64, groups: GroupRange) -> u64 {
        (u128::from(total) * groups.count() as u128 / self.groups.count() as u128) as u64
    }

    /// Whether a merge with nothing below it would drop half of the records.
    pub fn is_mostly_dead(&self, expired_until: Option<i64>) -> bool {
        let expired = if self.last_written <= expired_until { self.expiring } else { 0 };
        self.deletions.saturating_add(expired) >= self.records.div_ceil(2)
    }

    /// Whether some value is of an earlier version of the state's type than this.
    pub fn is_older_than(&self, version: u32) -> bool {
        self.oldest_version.is_some_and(|oldest| oldest < version)
    }
}

impl Layer {
    /// The share of `layers` that belongs to the owner of `groups`.
    pub fn share(layers: &[Self], groups: GroupRange) -> Vec<Self> {
        let narrow =
            |layer: &Self| Some(Self { live: layer.live.overlap(groups)?, ..layer.clone() });
        layers.iter().filter_map(narrow).collect()
    }

    pub fn live_bytes(&self) -> u64 {
        self.layout.share(self.layout.bytes, self.live)
    }

    pub(super) fn is_well_formed(&self) -> bool {
        let LayerLayout { groups, root, branches_offset, bytes, timers, .. } = self.layout;
        let end = |page: PageRef| page.offset.saturating_add(page.bytes.into());
        let [event, wall] = timers.0;
        [branches_offset, end(root), event.start, event.end, wall.start, wall.end, bytes, 1 << 60]
            .is_sorted()
            && timers.0.iter().all(|list| end(list.root) <= list.end)
            && root.bytes > 0
            && self.offset < 1 << 60
            && self.layout.records > 0
            && groups.end <= KEY_GROUPS
            && self.live.overlap(groups) == Some(self.live)
    }
}

/// `offset` counts from the start of the file.
#[cold]
pub(crate) fn damaged_page(path: &Path, offset: u64, fault: &str) -> Error {
    Error::damaged(path, format!("the page at byte {offset} {fault}"))
}
