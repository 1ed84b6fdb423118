//! Whether a core's helper can read for it without taking the CPU from any core.

use std::sync::Arc;

use crate::sync::Doorbell;

#[derive(Default)]
pub(crate) struct SpareCpu {
    /// Whether the machine has a second CPU for each core.
    pub is_permanent: bool,
    /// The doorbells of the process's cores, and this core's place among them.
    pub cores: Arc<[Arc<Doorbell>]>,
    pub own: usize,
}

impl SpareCpu {
    /// The CPUs of parked cores go to the first cores that are awake, one each. So a core that has
    /// restored its share lends its CPU to one that has more tasks. The answer is only a hint, and
    /// may be out of date: a helper's read is right wherever it runs.
    pub(super) fn is_available(&self) -> bool {
        if self.is_permanent {
            return true;
        }
        let others = self.cores.iter().enumerate().filter(|&(index, _)| index != self.own);
        let parked = others.filter(|(_, core)| core.is_parked()).count();
        let awake_before = self.cores[..self.own].iter().filter(|core| !core.is_parked());
        parked > awake_before.count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::doorbell;

    #[test]
    fn each_parked_core_lends_its_cpu_to_one_other() {
        let cores: Arc<[_]> = (0..4).map(|_| doorbell()).collect();
        let is_helped =
            |own| SpareCpu { is_permanent: false, cores: cores.clone(), own }.is_available();
        assert_eq!([0, 1, 2, 3].map(is_helped), [false; 4]);
        cores[0].prepare_to_park();
        assert_eq!([1, 2, 3].map(is_helped), [true, false, false]);
        cores[2].prepare_to_park();
        assert_eq!([1, 3].map(is_helped), [true, true]);
    }
}
