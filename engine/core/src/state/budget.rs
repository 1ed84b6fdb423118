//! Shares one process's memory for keyed state among its tasks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A task reports its use only when that has moved by this part of its fair share, since every
/// report takes a cache line from the other cores.
const REPORT_SHARE: usize = 64;

/// One task's side of the budget. It can always have its fair share, and may borrow what the others
/// leave unused.
pub(crate) struct StateBudget {
    bytes: usize,
    tasks: usize,
    fair_bytes: usize,
    used_by_all: Arc<AtomicUsize>,
    reported: usize,
}

impl StateBudget {
    pub(crate) fn new(bytes: u64, tasks: usize) -> Self {
        let bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
        Self {
            bytes,
            tasks,
            fair_bytes: bytes / tasks.max(1),
            used_by_all: Arc::default(),
            reported: 0,
        }
    }

    pub(crate) fn tasks(&self) -> usize {
        self.tasks
    }

    pub(crate) fn for_another_task(&self) -> Self {
        Self { used_by_all: self.used_by_all.clone(), reported: 0, ..*self }
    }

    /// Notes what the task uses, and gives the most that it may.
    pub(super) fn limit(&mut self, used: usize) -> usize {
        if used.abs_diff(self.reported) > self.fair_bytes / REPORT_SHARE {
            self.used_by_all.fetch_add(used.wrapping_sub(self.reported), Relaxed);
            self.reported = used;
        }
        let others = self.used_by_all.load(Relaxed).saturating_sub(self.reported);
        self.fair_bytes.max(self.bytes.saturating_sub(others))
    }

    pub(super) fn is_borrowing(&self) -> bool {
        self.reported > self.fair_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_borrows_what_is_unused_until_its_owner_wants_it() {
        let mut large = StateBudget::new(6400, 2);
        let mut small = large.for_another_task();
        assert_eq!((small.limit(400), large.limit(6000), large.is_borrowing()), (6400, 6000, true));
        assert_eq!((small.limit(3200), large.limit(6000)), (3200, 3200));
    }
}
