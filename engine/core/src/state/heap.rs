//! Estimates the heap that a table's entries hold, from a sample of them.

use std::collections::VecDeque;

use super::table::ErasedTable;

/// The estimate rests on the latest samples. It keeps fewer of them while the state changes fast.
const SAMPLES_MAX: usize = 512;
const SAMPLES_MIN: usize = 16;
const SAMPLES_PER_STEP: usize = 2;
/// A step pays for visiting this many parts of a value, and for one more for so many bytes of input.
const WORK_PER_STEP: usize = 32;
const BYTES_PER_WORK: usize = 32;
/// A small record can make a large value, so new entries are sampled whatever it costs.
const NEW_ENTRIES_PER_SAMPLE: usize = 32;

#[derive(Default)]
pub(super) struct HeapEstimate {
    /// The heap of an entry: the mean, and the largest in the sample.
    pub mean: usize,
    pub largest: usize,
    samples: VecDeque<Sample>,
    /// The work of earlier samples that has not been paid for.
    debt: usize,
    /// How many entries the table had when new ones were last sampled.
    entries: usize,
    /// The bytes of all input and of all new entries. It is the clock by which samples age.
    turnover: u64,
    unsummed: usize,
}

struct Sample {
    bytes: usize,
    turnover: u64,
}

impl HeapEstimate {
    #[inline]
    pub(super) fn count_input(&mut self, bytes: usize) {
        self.turnover += bytes as u64;
        self.debt = self.debt.saturating_sub(bytes / BYTES_PER_WORK);
    }

    /// Looks at a few more entries, after a step that has changed the table.
    pub(super) fn sample(&mut self, table: &mut dyn ErasedTable, limit: usize) {
        self.entries = self.entries.min(table.entries());
        let owed = (table.entries() - self.entries) / NEW_ENTRIES_PER_SAMPLE;
        self.entries += owed * NEW_ENTRIES_PER_SAMPLE;
        self.turnover += (owed * NEW_ENTRIES_PER_SAMPLE).saturating_mul(self.mean) as u64;
        self.debt = self.debt.saturating_sub(WORK_PER_STEP);
        for taken in 0..owed.clamp(SAMPLES_PER_STEP, SAMPLES_MAX) {
            let is_owed = taken < owed || self.samples.len() < SAMPLES_MIN;
            if !is_owed && self.debt >= WORK_PER_STEP {
                break;
            }
            let Some(estimate) = table.sample() else { break };
            self.samples.push_back(Sample { bytes: estimate.bytes, turnover: self.turnover });
            self.debt += if is_owed { 0 } else { estimate.work };
            self.unsummed += 1;
        }
        if self.unsummed > 0 {
            self.forget_old(limit);
            // Summing takes as long as a sample for every 32 that are kept.
            if 32 * self.unsummed >= self.samples.len() {
                self.sum(table.entries());
            }
        }
    }

    fn forget_old(&mut self, limit: usize) {
        let oldest = self.turnover.saturating_sub(limit as u64 / 4);
        while self.samples.len() > SAMPLES_MAX
            || (self.samples.len() > SAMPLES_MIN && self.samples[0].turnover < oldest)
        {
            self.samples.pop_front();
        }
    }

    fn sum(&mut self, entries: usize) {
        let (mut total, mut largest, mut second) = (0, 0, 0);
        for &Sample { bytes, .. } in &self.samples {
            (total, second, largest) =
                (total + bytes, second.max(largest.min(bytes)), largest.max(bytes));
        }
        // A sample stands for many entries, but one huge key must not pass for many huge keys.
        let stands_for = (entries / self.samples.len()).max(1);
        let total = total - largest + second.max(largest / stands_for);
        (self.mean, self.largest, self.unsummed) = (total / self.samples.len(), largest, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::GroupRange;
    use crate::record::hash_key;
    use crate::state::Table;

    const LIMIT: usize = 16 << 20;

    /// Adds keys in steps of 256, with `bytes(key)` each. Gives the estimate over the truth.
    fn estimate_after(steps: u64, bytes: impl Fn(u64) -> usize) -> f64 {
        let mut table = Table::<u64, Vec<u8>, ()>::new(GroupRange::of_task(0, 1));
        let mut heap = HeapEstimate::default();
        for key in 0..256 * steps {
            let hash = hash_key(&key).unwrap();
            let place = table.find(hash, &key);
            table
                .update(hash, place, |_, value, _| value.state = Some(vec![0; bytes(key)]))
                .unwrap();
            if key % 256 == 255 {
                heap.sample(&mut table, LIMIT);
            }
        }
        (heap.mean * table.entries()) as f64 / (0..256 * steps).map(bytes).sum::<usize>() as f64
    }

    #[test]
    fn large_values_count_from_the_first_step() {
        assert!((1.0..1.5).contains(&estimate_after(1, |_| 16 << 10)));
    }

    #[test]
    fn a_few_heavy_keys_count() {
        let ratio = estimate_after(64, |key| if key % 20 == 0 { 8 << 10 } else { 8 });
        assert!((0.8..2.0).contains(&ratio), "{ratio}");
    }
}
