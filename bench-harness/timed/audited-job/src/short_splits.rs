//! A source whose splits come and go without end.
//!
//! Split `n` belongs to slot `n % SLOTS`, as a file might to a folder. A slot opens its next split
//! when it has finished one and the limit, which here counts splits, allows it. A checkpoint holds
//! one position per slot, so it does not grow, and a rescale moves half-read splits whole.

use std::sync::Arc;

use resurge::{
    Context, Counter, MetricGroup, Out, Result, Source, SourceReader, SourceStatus, TaskInfo,
};
use resurge_workload::{RecordSpec, leak};

use crate::codec::Bytes;
use crate::source_limit::{Afterwards, SourceLimit};

type Record = Bytes<{ leak::RECORD_BYTES }>;
/// A slot's number, and the records that it has emitted from all its splits.
type Position = (u64, u64);

#[derive(Clone)]
pub struct ShortSplits {
    pub limit: Arc<SourceLimit>,
    pub seed: u64,
    /// Plants a leak: each finished split's metric group stays in its parent.
    pub plant: bool,
}

impl Source for ShortSplits {
    type Record = Record;
    type Split = Position;
    type Reader = Reader;

    fn splits(&self, restored: Option<Vec<Position>>) -> Result<Vec<Position>> {
        Ok(restored.unwrap_or_else(|| (0..leak::SLOTS).map(|slot| (slot, 0)).collect()))
    }

    fn open(&self, slots: Vec<Position>, task: &TaskInfo) -> Result<Reader> {
        let slots = slots.into_iter().map(|(number, emitted)| Slot { number, emitted, open: None });
        let (source, task) = (self.clone(), task.clone());
        Ok(Reader { source, task, slots: slots.collect(), turn: 0, is_subscribed: false })
    }
}

pub struct Reader {
    source: ShortSplits,
    task: TaskInfo,
    slots: Vec<Slot>,
    turn: usize,
    is_subscribed: bool,
}

struct Slot {
    number: u64,
    emitted: u64,
    open: Option<(Counter, MetricGroup)>,
}

impl SourceReader for Reader {
    type Record = Record;
    type Split = Position;

    fn poll(&mut self, out: &mut Out<'_, Record>, cx: &mut Context<'_>) -> Result<SourceStatus> {
        if !std::mem::replace(&mut self.is_subscribed, true) {
            self.source.limit.subscribe(cx.waker());
        }
        let (allowance, mut waiting) = (self.source.limit.allowance(), 0);
        while waiting < self.slots.len() {
            if !out.has_room() {
                return Ok(SourceStatus::Active);
            }
            self.turn = (self.turn + 1) % self.slots.len();
            let slot = &mut self.slots[self.turn];
            waiting += 1;
            if slot.split() < allowance.records {
                slot.emit(&self.source, &self.task, out)?;
                waiting = 0;
            }
        }
        let has_ended = matches!(allowance.then, Afterwards::End);
        Ok(if has_ended { SourceStatus::Finished } else { SourceStatus::Idle })
    }

    fn positions(&self) -> Vec<Position> {
        self.slots.iter().map(|slot| (slot.number, slot.emitted)).collect()
    }
}

impl Slot {
    /// The split that the next record is in.
    fn split(&self) -> u64 {
        self.emitted / leak::RECORDS_PER_SPLIT * leak::SLOTS + self.number
    }

    fn emit(
        &mut self,
        source: &ShortSplits,
        task: &TaskInfo,
        out: &mut Out<'_, Record>,
    ) -> Result<()> {
        let split = self.split();
        let (records, metrics) = self.open.take().map_or_else(|| open(split, task), Ok)?;
        let (seed, key, sequence) = (source.seed, self.number as u32, self.emitted);
        let spec = RecordSpec { seed, key, sequence, size: leak::RECORD_BYTES, row: None };
        Record::emit(spec, &mut Vec::new(), out);
        records.add(1);
        self.emitted += 1;
        if self.split() == split {
            self.open = Some((records, metrics));
        } else if source.plant {
            std::mem::forget(metrics);
        }
        Ok(())
    }
}

fn open(split: u64, task: &TaskInfo) -> Result<(Counter, MetricGroup)> {
    let metrics = task.split_metrics(&format!("split-{split}"));
    let records = metrics.counter("resurge_split_records_total", "Records read from the split.")?;
    Ok((records, metrics))
}

#[cfg(test)]
mod tests {
    use resurge::{Config, Job, Throttle};

    use super::*;
    use crate::leak_flow;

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
            let source = ShortSplits { limit: SourceLimit::new(), seed: 3, plant: false };
            let limit = source.limit.clone();
            limit.open_to(SPLITS);
            let (flow, results) = leak_flow(source, throttle.clone());
            let config = Config::default().parallelism(tasks).cores(2).checkpoint_every(None);
            let memory = flow.least_memory(&config) + (1 << 20);
            (flow.start(config.memory(memory).state_dir(dir.path())).unwrap(), limit, results)
        };
        let until = |reached: &dyn Fn() -> bool| {
            let mut polls =
                (0..60_000).map(|_| std::thread::sleep(std::time::Duration::from_millis(1)));
            assert!(polls.any(|()| reached()));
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
        let (job, limit, results) = start(5, &Throttle::unlimited());
        limit.end_at(SPLITS);
        job.wait_timeout(std::time::Duration::from_secs(120)).unwrap().unwrap();
        assert!(job.stats().source_records < SPLITS * leak::RECORDS_PER_SPLIT);
        assert!(open_splits(&job).is_empty());
        let audit = results.against(SPLITS * leak::RECORDS_PER_SPLIT).0;
        assert!(audit.is_clean(), "{audit}");
    }
}
