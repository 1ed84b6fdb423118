//! A source whose splits come and go without end.
//!
//! Split `n` belongs to lane `n % LANES`, as a file might to a folder. A lane discovers its next
//! split when it has finished one and the valve, which here counts splits, allows it. A checkpoint
//! holds one position per lane, so it does not grow, and a rescale moves half-read splits whole.

use std::sync::Arc;

use resurge::{
    Context, Counter, MetricGroup, Out, Result, Source, SourceReader, SourceStatus, TaskInfo,
};

use crate::native::valve::{Then, Valve};
use crate::native::wire::Bytes;
use crate::scenario::Leak;
use crate::workload::Draft;

type Record = Bytes<{ Leak::RECORD_BYTES }>;
/// A lane's number, and the records that it has emitted from all its splits.
type Position = (u64, u64);

#[derive(Clone)]
pub struct Churn {
    pub valve: Arc<Valve>,
    pub seed: u64,
    /// Leaves each finished split's group in its parent.
    pub plant: bool,
}

impl Source for Churn {
    type Record = Record;
    type Split = Position;
    type Reader = Reader;

    fn splits(&self, restored: Option<Vec<Position>>) -> Result<Vec<Position>> {
        Ok(restored.unwrap_or_else(|| (0..Leak::LANES).map(|lane| (lane, 0)).collect()))
    }

    fn open(&self, lanes: Vec<Position>, task: &TaskInfo) -> Result<Reader> {
        let lanes = lanes.into_iter().map(|(number, emitted)| Lane { number, emitted, open: None });
        let (churn, task) = (self.clone(), task.clone());
        Ok(Reader { churn, task, lanes: lanes.collect(), turn: 0, is_subscribed: false })
    }
}

pub struct Reader {
    churn: Churn,
    task: TaskInfo,
    lanes: Vec<Lane>,
    turn: usize,
    is_subscribed: bool,
}

struct Lane {
    number: u64,
    emitted: u64,
    open: Option<(Counter, MetricGroup)>,
}

impl SourceReader for Reader {
    type Record = Record;
    type Split = Position;

    fn poll(&mut self, out: &mut Out<'_, Record>, cx: &mut Context<'_>) -> Result<SourceStatus> {
        if !std::mem::replace(&mut self.is_subscribed, true) {
            self.churn.valve.subscribe(cx.waker());
        }
        let (allowance, mut waiting) = (self.churn.valve.allowance(), 0);
        while waiting < self.lanes.len() {
            if !out.has_room() {
                return Ok(SourceStatus::Active);
            }
            self.turn = (self.turn + 1) % self.lanes.len();
            let lane = &mut self.lanes[self.turn];
            waiting += 1;
            if lane.split() < allowance.records {
                lane.emit(&self.churn, &self.task, out)?;
                waiting = 0;
            }
        }
        let has_ended = matches!(allowance.then, Then::End);
        Ok(if has_ended { SourceStatus::Finished } else { SourceStatus::Idle })
    }

    fn positions(&self) -> Vec<Position> {
        self.lanes.iter().map(|lane| (lane.number, lane.emitted)).collect()
    }
}

impl Lane {
    /// The split that the next record is in.
    fn split(&self) -> u64 {
        self.emitted / Leak::RECORDS_PER_SPLIT * Leak::LANES + self.number
    }

    fn emit(&mut self, churn: &Churn, task: &TaskInfo, out: &mut Out<'_, Record>) -> Result<()> {
        let split = self.split();
        let (records, group) = self.open.take().map_or_else(|| open(split, task), Ok)?;
        let (seed, key, sequence) = (churn.seed, self.number as u32, self.emitted);
        let draft = Draft { seed, key, sequence, size: Leak::RECORD_BYTES, row: None };
        Record::emit(draft, &mut Vec::new(), out);
        records.add(1);
        self.emitted += 1;
        if self.split() == split {
            self.open = Some((records, group));
        } else if churn.plant {
            std::mem::forget(group);
        }
        Ok(())
    }
}

fn open(split: u64, task: &TaskInfo) -> Result<(Counter, MetricGroup)> {
    let group = task.split_metrics(&format!("split-{split}"));
    let records = group.counter("resurge_split_records_total", "Records read from the split.")?;
    Ok((records, group))
}

#[cfg(test)]
mod tests {
    use resurge::{Config, Job, Throttle};

    use super::super::audited;
    use super::*;

    /// The numbers of the splits whose series are shown.
    fn open_splits(job: &Job) -> Vec<u64> {
        let page = job.metrics().render();
        let names = page.split("split=\"split-").skip(1).filter_map(|rest| rest.split_once('"'));
        names.map(|(number, _)| number.parse().unwrap()).collect()
    }

    #[test]
    fn half_read_splits_go_on_exactly_once_through_crashes_and_rescales() {
        const SPLITS: u64 = 150_000;
        let dir = tempfile::tempdir().unwrap();
        let start = |tasks, throttle: &Throttle| {
            let churn = Churn { valve: Valve::new(), seed: 3, plant: false };
            let valve = churn.valve.clone();
            valve.open_to(SPLITS);
            let (flow, findings) = audited(churn, throttle.clone());
            let config = Config::default().parallelism(tasks).cores(2).checkpoint_every(None);
            let memory = flow.least_memory(&config) + (1 << 20);
            (flow.start(config.memory(memory).state_dir(dir.path())).unwrap(), valve, findings)
        };
        let until = |reached: &dyn Fn() -> bool| {
            let mut looks =
                (0..60_000).map(|_| std::thread::sleep(std::time::Duration::from_millis(1)));
            assert!(looks.any(|()| reached()));
        };
        for tasks in [2, 3] {
            let throttle = Throttle::per_second(0);
            let (job, ..) = start(tasks, &throttle);
            // A restored job's sources get little room until its backlog has gone.
            let is_under_way =
                || job.stats().source_records > 2_000 && !open_splits(&job).is_empty();
            until(&|| tasks > 2 || is_under_way());
            assert!(job.checkpoint().unwrap().in_flight_bytes > 0);
            // What follows the checkpoint is lost in the crash, and must come again.
            let emitted = job.stats().source_records;
            throttle.set(Some(500_000));
            until(&|| job.stats().source_records > emitted);
        }
        let (job, valve, findings) = start(5, &Throttle::unlimited());
        valve.end_at(SPLITS);
        job.wait_timeout(std::time::Duration::from_secs(120)).unwrap().unwrap();
        assert!(job.stats().source_records < SPLITS * Leak::RECORDS_PER_SPLIT);
        assert!(open_splits(&job).is_empty());
        let audit = findings.against(SPLITS * Leak::RECORDS_PER_SPLIT).0;
        assert!(audit.is_clean(), "{audit}");
    }
}
