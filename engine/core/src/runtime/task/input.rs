//! How a task gets its input: from a source, or through a gate that may first have to recover.

use std::sync::Arc;

use super::stall::StallWatch;
use crate::channel::Gate;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{CheckpointId, Watermark};
use crate::metrics::TaskCounters;
use crate::operator::{
    Context, GateOperator, Pacer, Progress, SourceOperator, SourceStatus, StateQuery, Visit,
};
use crate::recovery::TaskRecovery;
use crate::runtime::messages::JobEvent;
use crate::state::{ErasedTable, StateStore};

/// A source's batch size is divided by this, so that queues stay short and in cache.
const SOURCE_BATCH_SHARE: usize = 4;
/// This many bytes count as one record towards a batch, so that large records make short batches.
const RECORD_WORTH_BYTES: usize = 256;

pub(crate) enum TaskInput {
    Source(Box<dyn SourceOperator>, Arc<TaskCounters>),
    Gate(Box<GateInput>),
}

pub(crate) struct GateInput {
    pub gate: Gate,
    pub operator: Box<dyn GateOperator>,
    pub recovery: TaskRecovery,
    pub pacer: Option<Pacer>,
    pub counters: Arc<TaskCounters>,
    /// All timers up to this time have fired.
    pub time: i64,
    /// Those whose keys are being read.
    pub queries: Vec<StateQuery>,
    pub stall: StallWatch,
}

/// What came of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchOutcome {
    Nothing,
    /// The batch did some work, and left no input waiting.
    Last,
    More,
    /// The input has ended, and everything has been emitted.
    End,
}

impl TaskInput {
    pub(crate) fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        match self {
            Self::Source(source, _) => source.tails(visit),
            Self::Gate(gated) => gated.operator.tails(visit),
        }
    }

    pub(crate) fn gated(&mut self) -> Option<&mut GateInput> {
        match self {
            Self::Source(..) => None,
            Self::Gate(gated) => Some(gated),
        }
    }

    pub(crate) fn state(&mut self) -> Option<(&mut StateStore, &mut dyn ErasedTable)> {
        self.gated()?.operator.state()
    }

    pub(crate) fn counters(&self) -> &TaskCounters {
        match self {
            Self::Source(_, counters) => counters,
            Self::Gate(gated) => &gated.counters,
        }
    }

    pub(crate) fn end_checkpoint(&mut self, id: CheckpointId) {
        if let Self::Source(source, _) = self {
            source.end_checkpoint(id);
        }
    }

    /// Runs the operators on about `limit` records.
    pub(crate) fn take(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<BatchOutcome> {
        let (source, counters) = match self {
            Self::Source(source, counters) => (source, counters),
            Self::Gate(gated) => return gated.take(limit, cx),
        };
        let (status, records) = source.poll(limit.div_ceil(SOURCE_BATCH_SHARE), cx)?;
        counters.source_records.add(records as u64);
        Ok(match status {
            SourceStatus::Active => BatchOutcome::More,
            SourceStatus::Idle if records > 0 => BatchOutcome::Last,
            SourceStatus::Idle => BatchOutcome::Nothing,
            SourceStatus::Finished => BatchOutcome::End,
        })
    }

    /// How far event time has come in the output, and whether the output is idle.
    pub(crate) fn progress(&self) -> (i64, bool) {
        match self {
            Self::Source(source, _) => match source.watermark() {
                Watermark::At(time) => (time, false),
                Watermark::Idle => (i64::MIN, true),
            },
            Self::Gate(gated) => {
                let may_emit = gated.gate.has_ended() || gated.operator.has_timers();
                (gated.time, !may_emit && gated.gate.watermark() == Watermark::Idle)
            }
        }
    }
}

impl GateInput {
    pub(crate) fn restore(&mut self) -> Result<bool> {
        self.recovery.poll(&mut self.gate, &mut *self.operator)
    }

    pub(crate) fn answer_queries(&mut self) -> Result<()> {
        for query in std::mem::take(&mut self.queries) {
            // A key that was loaded while the last ones are emitted could be emitted twice.
            if self.gate.has_ended() {
                query.answer(Err(Error::new(ErrorKind::Other, "the operator's input has ended")));
            } else {
                self.queries.extend(self.operator.answer(query)?);
            }
        }
        Ok(())
    }

    pub(crate) fn watch_time(&mut self, cx: &mut Context<'_>) -> Option<JobEvent> {
        self.stall.poll(&self.gate, (self.time, self.operator.awaited_time()), cx)
    }

    /// Wall-clock timers and records take turns, so that neither can starve the other.
    fn take(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<BatchOutcome> {
        let has_room = self.operator.state().is_none_or(|(store, _)| store.admits_input());
        if !(self.recovery.may_process() && has_room) {
            return Ok(BatchOutcome::Nothing);
        }
        if self.gate.has_ended() {
            return Ok(match self.operator.finish(limit)? {
                Progress::Done => BatchOutcome::End,
                Progress::More => BatchOutcome::More,
                Progress::Waiting => BatchOutcome::Nothing,
            });
        }
        match self.operator.tick(self.recovery.has_ended(), limit, cx)? {
            Progress::Waiting => Ok(BatchOutcome::Nothing),
            Progress::More => self.take_records(limit, cx).map(|_| BatchOutcome::More),
            Progress::Done => self.take_records(limit, cx),
        }
    }

    fn take_records(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<BatchOutcome> {
        let (mut left, time_before) = (limit, self.time);
        while left > 0 {
            let timers = self.fire_timers(limit)?;
            if timers == Progress::More || self.operator.is_interrupted() {
                break;
            }
            let allowed = match &mut self.pacer {
                _ if timers == Progress::Waiting => 0,
                Some(pacer) if self.gate.has_data() => pacer.allowance(cx).min(left),
                _ => left,
            };
            let fed = match self.recovery.converter(&mut *self.operator) {
                _ if allowed == 0 => None,
                Some(mut converter) => self.gate.feed(&mut converter, allowed)?,
                None => self.gate.feed(&mut *self.operator, allowed)?,
            };
            let Some(fed) = fed else {
                let is_idle = self.gate.watermark() == Watermark::Idle;
                let has_checked = is_idle && self.operator.check_timers(limit)?;
                return Ok(if left < limit || self.time > time_before || has_checked {
                    BatchOutcome::Last
                } else {
                    BatchOutcome::Nothing
                });
            };
            if let Some(pacer) = &mut self.pacer {
                pacer.spend(fed.records);
            }
            self.counters.processed_records.add(fed.records as u64);
            self.counters.processed_bytes.add(fed.bytes as u64);
            self.recovery.count_processed(fed.bytes);
            if let Some((store, _)) = self.operator.state() {
                store.count_input(fed.records, fed.bytes);
            }
            let records = fed.records.max(fed.started_calls);
            left = left.saturating_sub(records.max(fed.bytes.div_ceil(RECORD_WORTH_BYTES)));
        }
        Ok(BatchOutcome::More)
    }

    /// Fires up to `limit` timers. The task takes no record until every due timer has fired.
    fn fire_timers(&mut self, limit: usize) -> Result<Progress> {
        let time = self.gate.time().max(self.time);
        let fired = self.operator.advance(time, limit)?;
        if fired == Progress::Done {
            self.time = time;
        }
        Ok(fired)
    }
}
