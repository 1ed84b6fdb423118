//! A seeded order of the numbers below a bound, which takes no memory and can be inverted.

const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
const ROUNDS: u64 = 2;

/// A Feistel network on a number's low bits and the rest. Its domain exceeds the bound by less than
/// the low half's range, so a result seldom has to be permuted again.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Permutation {
    bound: u64,
    low_bits: u32,
    high_bound: u64,
}

impl Permutation {
    /// `bound` is from 1 to `u32::MAX`.
    pub(crate) fn below(bound: u64) -> Self {
        let low_bits = bound.ilog2() / 2;
        Self { bound, low_bits, high_bound: bound.div_ceil(1 << low_bits) }
    }

    #[inline]
    pub(crate) fn apply(self, seed: u64, number: u64) -> u64 {
        self.walk(number, |mut high, mut low| {
            for round in 0..ROUNDS {
                high = self.wrap(high + self.high_step(seed, round, low));
                low ^= self.low_step(seed, round, high);
            }
            (high, low)
        })
    }

    pub(crate) fn invert(self, seed: u64, number: u64) -> u64 {
        self.walk(number, |mut high, mut low| {
            for round in (0..ROUNDS).rev() {
                low ^= self.low_step(seed, round, high);
                high = self.wrap(high + self.high_bound - self.high_step(seed, round, low));
            }
            (high, low)
        })
    }

    #[inline]
    fn walk(self, mut number: u64, step: impl Fn(u64, u64) -> (u64, u64)) -> u64 {
        loop {
            let (high, low) = step(number >> self.low_bits, number & self.low_mask());
            number = high << self.low_bits | low;
            if number < self.bound {
                return number;
            }
        }
    }

    #[inline]
    fn high_step(self, seed: u64, round: u64, low: u64) -> u64 {
        ((mix(seed, (2 * round) << 32 | low) >> 32) * self.high_bound) >> 32
    }

    #[inline]
    fn low_step(self, seed: u64, round: u64, high: u64) -> u64 {
        (mix(seed, (2 * round + 1) << 32 | high) >> 32) & self.low_mask()
    }

    #[inline]
    fn wrap(self, high: u64) -> u64 {
        if high < self.high_bound { high } else { high - self.high_bound }
    }

    #[inline]
    fn low_mask(self) -> u64 {
        (1 << self.low_bits) - 1
    }
}

/// A hash of two numbers, whose high bits are the best.
#[inline]
pub(crate) fn mix(seed: u64, value: u64) -> u64 {
    let product = (seed ^ value).wrapping_mul(GOLDEN);
    (product ^ product >> 32).wrapping_mul(GOLDEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_comes_once_and_can_be_traced_back() {
        for bound in [1, 2, 3, 17, 64, 1000] {
            let permutation = Permutation::below(bound);
            for number in 0..bound {
                let permuted = permutation.apply(bound, number);
                assert!(permuted < bound);
                assert_eq!(permutation.invert(bound, permuted), number);
            }
        }
    }

    #[test]
    fn neighbours_do_not_stay_near_each_other() {
        let order = Vec::from_iter((0..10_000).map(|n| Permutation::below(10_000).apply(1, n)));
        let near = order.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) <= 100).count();
        assert!((150..250).contains(&near), "{near}, where chance gives 200");
    }
}
