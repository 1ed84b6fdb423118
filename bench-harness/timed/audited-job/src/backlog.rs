//! Tells restored records from live ones, without relying on what the engine reports.

use std::sync::{Arc, Mutex};

use resurge_workload::{Moment, is_intact};
use serde::{Deserialize, Serialize};

use crate::audit::RecordCheck;
use crate::per_task::PerTask;

/// The seed that a restored job's sources write with.
pub fn live_seed(seed: u64) -> u64 {
    !seed
}

/// Tells the backlog from live records by the seed that each was written with. The clock is read
/// only when the seed changes.
pub struct BacklogTracker {
    seed: u64,
    progress: PerTask<TaskProgress>,
    first_records: Arc<FirstRecords>,
}

/// When each task that has begun had its first record.
type FirstRecords = Mutex<Vec<Moment>>;

#[derive(Default, Serialize, Deserialize)]
pub struct TaskProgress {
    pub first_record: Option<Moment>,
    pub restored_bytes: u64,
    /// When the first live record since the last restored one came.
    live_since: Option<Moment>,
}

impl BacklogTracker {
    pub fn new(seed: u64) -> Self {
        Self { seed, progress: PerTask::default(), first_records: Arc::default() }
    }

    /// How many tasks had a record before `moment`. The job may still run.
    pub fn tasks_begun_before(&self, moment: Moment) -> usize {
        let first_records = self.first_records.lock().expect("no holder panics");
        first_records.iter().filter(|&&first| first < moment).count()
    }

    /// Each task's progress, once the job has ended.
    pub fn collect(self) -> Vec<TaskProgress> {
        self.progress.collect()
    }

    pub(crate) fn check(&self) -> impl RecordCheck + use<> {
        let (seed, mut progress) = (self.seed, self.progress.clone());
        let first_records = Arc::clone(&self.first_records);
        #[inline(always)]
        move |record: &[u8]| {
            let progress = progress.own();
            progress.first_record.get_or_insert_with(|| note_first_record(&first_records));
            progress.check(record, seed)
        }
    }
}

#[cold]
fn note_first_record(first_records: &FirstRecords) -> Moment {
    let now = Moment::now();
    first_records.lock().expect("no holder panics").push(now);
    now
}

impl TaskProgress {
    #[inline(always)]
    fn check(&mut self, record: &[u8], seed: u64) -> bool {
        let expected = if self.live_since.is_some() { live_seed(seed) } else { seed };
        let is_intact = is_intact(record, expected) || self.try_other_seed(record, expected);
        if self.live_since.is_none() {
            self.restored_bytes += record.len() as u64;
        }
        is_intact
    }

    #[cold]
    fn try_other_seed(&mut self, record: &[u8], expected: u64) -> bool {
        let is_other = is_intact(record, live_seed(expected));
        if is_other {
            self.live_since = self.live_since.is_none().then(Moment::now);
        }
        is_other
    }

    /// When the task had processed its backlog: at its next live record, or when the job reported
    /// recovery, whichever came first. `None` if it had no backlog.
    pub fn drained(&self, recovered: Moment) -> Option<Moment> {
        (self.restored_bytes > 0).then(|| self.live_since.unwrap_or(recovered).min(recovered))
    }
}

#[cfg(test)]
mod tests {
    use resurge_workload::RecordSpec;

    use super::*;

    #[test]
    fn only_the_backlog_counts_as_restored_in_whatever_order_it_comes() {
        let mut progress = TaskProgress::default();
        let mut check = |seed| {
            let mut record = [0; 20];
            RecordSpec { seed, key: 1, sequence: 2, size: 20, row: None }.write(&mut record);
            (progress.check(&record, 5), progress.restored_bytes, progress.live_since.is_some())
        };
        assert_eq!(check(5), (true, 20, false));
        assert_eq!(check(live_seed(5)), (true, 20, true));
        assert_eq!(check(6), (false, 20, true));
        assert_eq!(check(5), (true, 40, false));
    }
}
