//! The input of a simulated job, and its shape. Both are fixed for all attempts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::world::World;

pub(super) struct Script {
    pub segment_bytes: usize,
    pub splits: Vec<Vec<Item>>,
    /// The most items that one operator call emits. A large burst makes output outrun the pool.
    pub burst: usize,
    /// Whether the odd splits come through a source of their own.
    pub two_sources: bool,
    pub steps: Vec<Step>,
    /// The step before which a copy of the stream leaves for a window operator, and its windows.
    pub windows: Option<(usize, Shape)>,
    /// What a copy of the stream goes through, straight from the sources.
    pub branch: Option<Branch>,
}

#[derive(Clone, Copy)]
pub(super) enum Branch {
    WallTimers,
    Expiry { lifetime: u64 },
    WallExpiry,
    SideInput,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Checks each key's order against its state. This holds only while the path has been keyed by
    /// that key.
    Ordered,
    Rebalance,
    /// Counts by another key, and emits the counts at the end.
    Tally,
    /// Holds each item in a `List` until later ones push it out, or the input ends.
    Queue,
    /// Holds each item in a `Map` until a timer lets it go.
    Timers,
    /// Makes an async call for each item, by the key that `Ordered` checks.
    Calls,
    /// Like `Queue`, with types that change between attempts, and with poison records.
    Evolving,
}

#[derive(Clone, Copy)]
pub(super) enum Shape {
    Sliding { size: u64, slide: u64, by_pane: bool },
    Session { gap: u64 },
}

/// A record that carries what is needed to check its order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Item {
    pub split: usize,
    pub position: usize,
    pub key: u64,
    /// Its place in an episode: a series of items of one key and split, whose last clears the
    /// state.
    pub rank: u32,
    pub ends_episode: bool,
    pub time: i64,
    pub padding_bytes: usize,
}

/// No item's time is further behind its position than this.
pub(super) const DISORDER: i64 = 8;

/// The size of the windows that add up the first windows' counts.
pub(super) const TOTAL_MILLISECONDS: i64 = 16;

impl Item {
    pub(super) fn padding(&self) -> Vec<u8> {
        (self.position..).take(self.padding_bytes).map(|byte| byte as u8).collect()
    }

    /// Where a sequence ends adds nothing to a hash, so the lowest keys share theirs in pairs.
    pub(super) fn colliding_key(&self) -> (Vec<u8>, Vec<u8>) {
        let (shared, cut) = if self.key < 4 { (self.key / 2, self.key % 2) } else { (self.key, 0) };
        let bytes = (shared as u16).to_le_bytes();
        (bytes[..cut as usize].to_vec(), bytes[cut as usize..].to_vec())
    }

    /// Whether [`Step::Evolving`] is also sent a copy that makes it panic.
    pub(super) fn has_poison_copy(&self) -> bool {
        self.position % 29 == 7
    }

    pub(super) fn other_key(&self) -> u64 {
        self.position as u64 % 37
    }
}

impl Script {
    pub(super) fn random(world: &World) -> Self {
        let segment_bytes = world.choose(&[128, 256, 256, 1024]);
        let mut steps = vec![Step::Ordered; world.choose(&[0, 1, 1, 1, 2])];
        let extra = world.index(3).max(usize::from(steps.is_empty()));
        steps.extend((0..extra).map(|_| {
            world.choose(&[
                Step::Rebalance,
                Step::Rebalance,
                Step::Tally,
                Step::Queue,
                Step::Timers,
                Step::Evolving,
            ])
        }));
        if world.one_in(8) {
            steps.insert(0, Step::Calls);
        }
        let expiry = Branch::Expiry { lifetime: world.choose(&[5, 30, 100]) };
        let branches = [Branch::WallTimers, expiry, expiry, Branch::WallExpiry, Branch::SideInput];
        let shape = match world.pick(0..3) {
            0 => Shape::Session { gap: world.pick(1..30) },
            overlap => Shape::Sliding {
                size: overlap * 40 + world.choose(&[0, 0, 16]),
                slide: 40,
                by_pane: world.one_in(2),
            },
        };
        let (keys, items, large) = (
            world.choose(&[1, 5, 40, 300]),
            world.choose(&[20, 200, 600]),
            world.choose(&[0, 0, 15, 60]),
        );
        Self {
            segment_bytes,
            splits: Self::splits(
                world,
                world.index(5) + 1,
                items,
                keys,
                large * segment_bytes / 128,
                segment_bytes,
            ),
            burst: world.choose(&[1, 1, 3, 60]),
            two_sources: world.one_in(4),
            windows: world.one_in(3).then(|| (world.index(steps.len()), shape)),
            branch: world.one_in(4).then(|| world.choose(&branches)),
            steps,
        }
    }

    /// Makes `count` splits with about `items` in all, of which one in `large` is a large record.
    pub(super) fn splits(
        world: &World,
        count: usize,
        items: usize,
        keys: u64,
        large: usize,
        segment_bytes: usize,
    ) -> Vec<Vec<Item>> {
        let padding_bytes = || match world.one_in(large as u64) {
            true if world.one_in(40) => segment_bytes * 161,
            true => segment_bytes / 2 + world.index(segment_bytes * 5),
            false => world.index(24),
        };
        let split = |split| {
            let mut ranks = BTreeMap::new();
            let item = |position| {
                let (key, ends_episode) = (world.pick(0..keys), world.one_in(5));
                let rank = ranks.remove(&key).unwrap_or(0);
                if !ends_episode {
                    ranks.insert(key, rank + 1);
                }
                let time = position as i64 - world.pick(0..DISORDER as u64) as i64;
                Item {
                    split,
                    position,
                    key,
                    rank,
                    ends_episode,
                    time,
                    padding_bytes: padding_bytes(),
                }
            };
            (0..items / count / 2 + world.index(items / count + 1)).map(item).collect()
        };
        (0..count).map(split).collect()
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &Item> {
        self.splits.iter().flatten()
    }
}
