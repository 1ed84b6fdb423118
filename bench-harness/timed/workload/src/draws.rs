//! Keys in a random order, with each record's sequence number, and with no counter for each key.
//!
//! Keys of about equal weight that belong to one split form a *set*. A short, shuffled schedule,
//! which repeats, says which set each record draws from. A set gives out all its keys in a random
//! order, and then again in another. So a record's sequence number is the count of its set's
//! finished rounds, and everything follows from the record's place in the stream.
//!
//! The Flink peer's Java job makes the same draws from the same sets.

use serde::{Deserialize, Serialize};

use crate::permutation::{Permutation, mix};

const ZIPF_EXPONENT: f64 = 0.99;
/// A set's ranks differ by at most one part in this many. The commonest keys have a set each.
const RANK_TOLERANCE: u64 = 8;
const SCHEDULE_PER_SPLIT: usize = 8192;
const LONGEST_SCHEDULE: usize = 1 << 20;

/// `keys` keys from `first` on, as far apart as there are splits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeySet {
    first: u64,
    keys: u64,
    /// How often the set is in the schedule.
    draws: u64,
}

impl KeySet {
    pub(crate) fn uniform(keys: u64, splits: usize) -> Vec<Self> {
        Self::weighted(&[0, keys], splits, |_| 1.0)
    }

    /// Key 0 is the commonest.
    pub(crate) fn zipf(keys: u64, splits: usize) -> Vec<Self> {
        let next = |&start: &u64| {
            (start < keys).then(|| keys.min(start + (start / RANK_TOLERANCE).max(1)))
        };
        let bounds = Vec::from_iter(std::iter::successors(Some(0), next));
        Self::weighted(&bounds, splits, |key| (key + 1.0).powf(-ZIPF_EXPONENT))
    }

    /// One set for each split between each two `bounds`, with the weight of its middle key.
    fn weighted(bounds: &[u64], splits: usize, weight_of: impl Fn(f64) -> f64) -> Vec<Self> {
        let (step, mut sets) = (splits as u64, Vec::new());
        for (&start, &end) in bounds.iter().zip(&bounds[1..]) {
            for first in start..end.min(start + step) {
                let keys = (end - first).div_ceil(step);
                let middle = first as f64 + ((keys - 1) * step) as f64 / 2.0;
                sets.push((first, keys, keys as f64 * weight_of(middle)));
            }
        }
        let length = LONGEST_SCHEDULE.min(splits * SCHEDULE_PER_SPLIT) as f64;
        let scale = length / sets.iter().map(|(.., weight)| weight).sum::<f64>();
        let draws = |weight: f64| ((weight * scale).round() as u64).max(1);
        sets.into_iter().map(|(first, keys, it)| Self { first, keys, draws: draws(it) }).collect()
    }
}

#[derive(Debug)]
pub(crate) struct Schedule {
    seed: u64,
    length: u64,
    sets: Vec<ScheduledSet>,
    /// Each split's entries, in order.
    splits: Vec<Vec<Entry>>,
}

#[derive(Debug)]
struct ScheduledSet {
    set: KeySet,
    order: Permutation,
    /// Where in the schedule the set is drawn from.
    places: Vec<u32>,
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    place: u32,
    set: u32,
    /// The schedule's earlier draws from this set.
    earlier: u32,
}

impl Schedule {
    pub(crate) fn new(sets: &[KeySet], splits: usize, seed: u64) -> Self {
        let mut shuffled = Vec::new();
        for (index, set) in sets.iter().enumerate() {
            shuffled.resize(shuffled.len() + set.draws as usize, index as u32);
        }
        for last in 1..shuffled.len() {
            let other = ((mix(seed, last as u64) >> 32) * (last as u64 + 1)) >> 32;
            shuffled.swap(last, other as usize);
        }
        let unplaced = |&set: &KeySet| ScheduledSet {
            set,
            order: Permutation::below(set.keys),
            places: Vec::new(),
        };
        let mut sets = Vec::from_iter(sets.iter().map(unplaced));
        let mut entries = vec![Vec::new(); splits];
        for (place, &set) in (0..).zip(&shuffled) {
            let ScheduledSet { set: KeySet { first, .. }, places, .. } = &mut sets[set as usize];
            let earlier = places.len() as u32;
            entries[*first as usize % splits].push(Entry { place, set, earlier });
            places.push(place);
        }
        Self { seed, length: shuffled.len() as u64, sets, splits: entries }
    }

    /// The key of this draw of `split`, and how often that key was drawn before.
    #[inline]
    pub(crate) fn draw(&self, split: usize, draw: u64) -> (u64, u64) {
        let entries = &self.splits[split];
        let (repeats, index) = (draw / entries.len() as u64, draw % entries.len() as u64);
        let entry = entries[index as usize];
        let ScheduledSet { set, order, .. } = &self.sets[entry.set as usize];
        let earlier = repeats * set.draws + u64::from(entry.earlier);
        let round = earlier / set.keys;
        let member = order.apply(self.round_seed(set, round), earlier % set.keys);
        (set.first + member * self.splits.len() as u64, round)
    }

    /// The inverse of [`draw`](Self::draw): the number of draws before this one, in all splits.
    pub(crate) fn number_of(&self, key: u64, round: u64) -> u64 {
        let step = self.splits.len() as u64;
        let begun = &self.sets[..self.sets.partition_point(|it| it.set.first <= key)];
        let own = begun.iter().rfind(|it| it.set.first % step == key % step);
        let ScheduledSet { set, order, places } = own.expect("every key is in a set");
        let within = order.invert(self.round_seed(set, round), (key - set.first) / step);
        let earlier = round * set.keys + within;
        earlier / set.draws * self.length + u64::from(places[(earlier % set.draws) as usize])
    }

    /// How many of the first `draws` draws belong to `split`.
    pub(crate) fn share(&self, split: usize, draws: u64) -> u64 {
        let (entries, rest) = (&self.splits[split], draws % self.length);
        let in_rest = entries.partition_point(|entry| u64::from(entry.place) < rest);
        draws / self.length * entries.len() as u64 + in_rest as u64
    }

    #[inline]
    fn round_seed(&self, set: &KeySet, round: u64) -> u64 {
        mix(mix(self.seed, set.first), round)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zipf_keys_come_as_often_as_the_law_says() {
        const KEYS: usize = 10_000;
        let schedule = Schedule::new(&KeySet::zipf(KEYS as u64, 3), 3, 1);
        let (draws, mut counts) = (8 * schedule.length, vec![0.0; KEYS]);
        for split in 0..3 {
            for draw in 0..schedule.share(split, draws) {
                counts[schedule.draw(split, draw).0 as usize] += 1.0;
            }
        }
        let weights = Vec::from_iter((1..=KEYS).map(|rank| (rank as f64).powf(-0.99)));
        let scale = draws as f64 / weights.iter().sum::<f64>();
        for keys in [0..1, 1..2, 9..10, 10..100, 100..1000, 1000..KEYS] {
            let expected = scale * weights[keys.clone()].iter().sum::<f64>();
            let found: f64 = counts[keys.clone()].iter().sum();
            assert!((found / expected - 1.0).abs() < 0.02, "{keys:?}: {found}, not {expected}");
        }
    }

    #[test]
    fn the_schedule_is_short_however_many_keys_there_are() {
        for sets in [KeySet::uniform, KeySet::zipf] {
            assert!(Schedule::new(&sets(u32::MAX.into(), 2), 2, 0).length < 17_000);
        }
    }
}
