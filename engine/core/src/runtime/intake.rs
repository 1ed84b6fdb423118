//! How a task gets its input: from a source, or through a gate that may first have to recover.

use std::sync::Arc;

use super::throttle::Pacer;
use crate::channel::Gate;
use crate::checkpoint::Milestone;
use crate::error::Result;
use crate::ids::Watermark;
use crate::metrics::TaskCounters;
use crate::operator::{Context, Process, Pull, SourceStatus, Visit};
use crate::recovery::Fetcher;
use crate::state::Keeper;

/// A source's batch is this share of a gate's, so that queues stay short and in cache.
const SOURCE_BATCH_SHARE: usize = 4;
/// Gathering this many bytes counts as much towards a batch as one record.
const RECORD_WORTH_BYTES: usize = 256;

pub enum Intake {
    Source(Box<dyn Pull>, Arc<TaskCounters>),
    Gate(Box<Gated>),
}

pub struct Gated {
    pub gate: Gate,
    pub operator: Box<dyn Process>,
    /// Only with keyed state and a state folder.
    pub keeper: Option<Keeper>,
    /// Only during recovery.
    pub fetcher: Option<Fetcher>,
    pub pacer: Option<Pacer>,
    pub counters: Arc<TaskCounters>,
    pub reached: Milestone,
    /// All timers up to this time have fired.
    pub time: i64,
}

/// What came of a batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Took {
    Nothing,
    /// Something, but there is no more for now.
    Last,
    More,
    /// The input has ended, and everything has been emitted.
    End,
}

impl Intake {
    pub fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        match self {
            Self::Source(source, _) => source.tails(visit),
            Self::Gate(gated) => gated.operator.tails(visit),
        }
    }

    pub fn gated(&mut self) -> Option<&mut Gated> {
        match self {
            Self::Source(..) => None,
            Self::Gate(gated) => Some(gated),
        }
    }

    pub fn counters(&self) -> &TaskCounters {
        match self {
            Self::Source(_, counters) => counters,
            Self::Gate(gated) => &gated.counters,
        }
    }

    /// Runs the operators on about `limit` records.
    pub fn take(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<Took> {
        let (source, counters) = match self {
            Self::Source(source, counters) => (source, counters),
            Self::Gate(gated) => return gated.take(limit, cx),
        };
        let (status, records) = source.poll(limit.div_ceil(SOURCE_BATCH_SHARE), cx)?;
        counters.source_records.add(records as u64);
        Ok(match status {
            SourceStatus::Active => Took::More,
            SourceStatus::Idle if records > 0 => Took::Last,
            SourceStatus::Idle => Took::Nothing,
            SourceStatus::Finished => Took::End,
        })
    }

    /// How far event time has come in the output, and whether the output is idle.
    pub fn progress(&self) -> (i64, bool) {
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

impl Gated {
    /// Loads state and fetches restored records, whether or not the task can process any.
    pub fn restore(&mut self) -> Result<bool> {
        let mut moved = false;
        if let (Some(fetcher), Some(queue)) = (&mut self.fetcher, self.gate.recovery_queue()) {
            moved |= fetcher.poll(queue)?;
        }
        if self.reached == Milestone::Running {
            if let (Some(keeper), Some(table)) = (&mut self.keeper, self.operator.table()) {
                moved |= keeper.load(table)?;
            }
            if self.keeper.as_ref().is_none_or(Keeper::is_loaded) {
                self.operator.restored();
                (self.reached, moved) = (Milestone::StateRestored, true);
            }
        }
        if self.reached == Milestone::StateRestored && self.gate.consume_sentinel()? {
            self.counters.backlog_bytes.set(0);
            (self.reached, self.fetcher, moved) = (Milestone::Recovered, None, true);
        }
        Ok(moved)
    }

    fn take(&mut self, limit: usize, cx: &mut Context<'_>) -> Result<Took> {
        if self.reached == Milestone::Running {
            return Ok(Took::Nothing);
        }
        if self.gate.has_ended() {
            return Ok(if self.operator.finish(limit)? { Took::End } else { Took::More });
        }
        let (mut left, time_before) = (limit, self.time);
        while left > 0 && self.fire_timers(limit)? && !self.operator.is_braked() {
            let allowed = match &mut self.pacer {
                Some(pacer) if self.gate.has_data() => pacer.allowance(cx).min(left),
                _ => left,
            };
            let fed =
                if allowed > 0 { self.gate.feed(&mut *self.operator, allowed)? } else { None };
            let Some(fed) = fed else {
                return Ok(if left < limit || self.time > time_before {
                    Took::Last
                } else {
                    Took::Nothing
                });
            };
            self.pacer.iter_mut().for_each(|pacer| pacer.spend(fed.records));
            self.counters.processed_records.add(fed.records as u64);
            self.counters.processed_bytes.add(fed.bytes as u64);
            if self.reached < Milestone::Recovered {
                let backlog = &self.counters.backlog_bytes;
                backlog.set(backlog.get().saturating_sub(fed.bytes as u64));
            }
            left = left.saturating_sub(fed.records.max(fed.bytes.div_ceil(RECORD_WORTH_BYTES)));
        }
        Ok(Took::More)
    }

    /// Says whether all that are due have fired. No record is taken before that.
    fn fire_timers(&mut self, limit: usize) -> Result<bool> {
        let time = match self.gate.watermark() {
            Watermark::At(time) => time.max(self.time),
            Watermark::Idle => self.time,
        };
        let fired = self.operator.advance(time, limit)?;
        if fired {
            self.time = time;
        }
        Ok(fired)
    }
}
