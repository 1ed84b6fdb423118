//! One task, and its step: mail, barriers, a batch of records, output. A step never blocks.

pub(super) mod input;
mod sink_hold;
pub(super) mod snapshot;
pub(super) mod stall;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use self::input::{BatchOutcome, GateInput, TaskInput};
use self::sink_hold::SinkHold;
use self::snapshot::Snapshots;
use crate::channel::Exchange;
use crate::checkpoint::{Halt, Milestone};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Barrier, CheckpointId, Watermark};
use crate::mailbox::{Mail, Mailbox};
use crate::metrics::Rare;
use crate::operator::{BatchInterrupt, Context, SideInputLatch, Tail};
use crate::runtime::messages::{Report, Reporter, TaskMessage};
use crate::state::Workload;

const LOG_TARGET: &str = "resurge::runtime";

/// How long a busy task lets a record wait in a part-filled segment.
const FLUSH_EVERY: Duration = Duration::from_millis(1);

pub(crate) struct Task {
    mailbox: Mailbox<TaskMessage>,
    reporter: Reporter,
    input: TaskInput,
    snapshots: Snapshots,
    interrupt: Rc<BatchInterrupt>,
    /// Present until the job's side inputs are ready.
    awaited: Option<Arc<SideInputLatch>>,
    is_side_input: bool,
    /// Whether the input has ended, and everything has been emitted.
    has_ended: bool,
    reported: [bool; Milestone::COUNT],
    completed: CheckpointId,
    sink_hold: SinkHold,
    halt: Halt,
    /// The latest watermark sent, and whether `Watermark::Idle` has been sent since.
    announced: (i64, bool),
    flush_at: Duration,
    /// What came of the latest batch.
    outcome: BatchOutcome,
}

impl Task {
    /// A task that awaits no side inputs is one itself.
    pub(crate) fn new(
        mailbox: Mailbox<TaskMessage>,
        reporter: Reporter,
        input: TaskInput,
        snapshots: Snapshots,
        interrupt: Rc<BatchInterrupt>,
        awaited: Option<Arc<SideInputLatch>>,
    ) -> Self {
        let (reported, completed, sink_hold, halt, flush_at) = Default::default();
        let announced = (i64::MIN, false);
        Self {
            mailbox,
            reporter,
            input,
            snapshots,
            interrupt,
            is_side_input: awaited.is_none(),
            awaited,
            has_ended: false,
            reported,
            completed,
            sink_hold,
            halt,
            announced,
            flush_at,
            outcome: BatchOutcome::Nothing,
        }
    }

    /// Handles about `batch` records, and says whether anything moved. If nothing did, the task's
    /// core will be rung, or `cx` has been told when to wake. A cancelled task gives an error.
    ///
    /// The order matters:
    ///
    /// 1. Mail goes first, so that a cancel or a trigger never waits for a batch (I2).
    /// 2. The gate empties its channels before any record is processed. So a barrier is seen even
    ///    by a stalled task, and the snapshot comes before every record sent after it (I7).
    /// 3. Recovery refills the gate, so that this step has restored records to take. It runs even
    ///    when the operators cannot, since a checkpoint must be possible then too (I11).
    /// 4. Queued output moves on before the task asks whether there is room for more.
    /// 5. The operators run on one batch. An error in it ends the task here, before any of the
    ///    batch's output is sent and before a checkpoint can cover it.
    /// 6. The watermark follows the batch's records, so that it never overtakes them.
    /// 7. Output moves on again, so that another core can start on it while this one saves.
    /// 8. Queries, warnings and saving go last: nobody downstream is waiting for them.
    pub(crate) fn step(&mut self, batch: usize, cx: &mut Context<'_>) -> Result<bool> {
        let mut moved = self.read_mail(cx.now())?;
        moved |= self.receive()?;
        self.awaited.take_if(|side_inputs| side_inputs.is_open(cx.waker()));
        moved |= self.recover()?;
        moved |= self.send_output()?;

        let ready = self.is_ready(cx)?;
        let progress = self.process(ready, batch, cx)?;
        moved |= self.outcome != BatchOutcome::Nothing;
        if self.outcome == BatchOutcome::End {
            self.each_exchange(Exchange::close)?;
            self.has_ended = true;
            self.report(Milestone::Verified);
            self.report(Milestone::Drained);
        } else if let Some(progress) = progress {
            self.announce(progress)?;
        }
        if !self.has_more() || cx.now() >= self.flush_at {
            self.flush_at = cx.now() + FLUSH_EVERY;
            self.each_exchange(Exchange::flush_awaited)?;
        }

        moved |= self.send_output()?;
        if let Some(gated) = self.input.gated() {
            gated.answer_queries()?;
            gated.watch_time(cx).into_iter().for_each(|it| self.reporter.send(Report::Event(it)));
        }
        Ok(moved | self.save(cx)?)
    }

    /// Lets the store load, flush, evict and compact, and says whether anything moved. This is apart
    /// from [`Self::step`], so that its time does not shrink the batches.
    pub(crate) fn upkeep(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let Some(GateInput { operator, recovery, .. }) = self.input.gated() else {
            return Ok(false);
        };
        let Some((store, table)) = operator.state() else { return Ok(false) };
        let workload = Workload {
            is_busy: self.outcome != BatchOutcome::Nothing,
            backlog_records: recovery.backlog_records(),
            is_drained: self.has_ended,
        };
        let upkeep = store.upkeep(table, workload, cx.now())?;
        if let Some(time) = upkeep.wake_at {
            cx.wake_at(time);
        }
        Ok(upkeep.moved)
    }

    /// Whether the last step left input for the next.
    pub(crate) fn has_more(&self) -> bool {
        self.outcome == BatchOutcome::More
    }

    fn read_mail(&mut self, now: Duration) -> Result<bool> {
        let mut any = false;
        while let Some(mail) = self.mailbox.receive() {
            any = true;
            match mail {
                Mail::Cancel => return Err(Error::cancelled()),
                Mail::Completed(id) => self.complete(id)?,
                Mail::Aborted(id) => self.abort(id),
                Mail::Trigger(barrier) => self.snapshot(barrier)?,
                Mail::TaskMessage(TaskMessage::Ping(reply)) => drop(reply.send(now)),
                Mail::TaskMessage(TaskMessage::Hold(id)) => self.sink_hold.hold_for(id),
                Mail::TaskMessage(TaskMessage::Query(query)) => {
                    self.input.gated().expect("it is keyed").queries.push(*query);
                }
            }
        }
        Ok(any)
    }

    fn receive(&mut self) -> Result<bool> {
        let mut moved = false;
        while let Some(GateInput { gate, .. }) = self.input.gated()
            && let Some(barrier) = gate.receive(&mut moved, |id, position, records| {
                self.snapshots.save_late(id, position, records)
            })
        {
            Rare::CompletionLearntFromBarrier.reached_if(barrier.completed > self.completed);
            self.snapshot(barrier)?;
            moved = true;
        }
        Ok(moved)
    }

    fn recover(&mut self) -> Result<bool> {
        let (moved, is_recovered) = match self.input.gated() {
            Some(gated) => (gated.restore()?, gated.recovery.has_ended()),
            None => (false, true),
        };
        let state = self.input.state().map(|(store, _)| (store.is_loaded(), store.is_verified()));
        let (is_loaded, is_verified) = state.unwrap_or((true, true));
        for (milestone, is_passed) in [
            // Before `Running`, so that it delays no alignment in a job without side inputs.
            (Milestone::SideInputsReady, self.awaited.is_none()),
            (Milestone::Running, true),
            (Milestone::StateRestored, is_loaded),
            (Milestone::Recovered, is_recovered),
            (Milestone::Verified, is_recovered && is_verified),
            // The job's end does not wait for a side input's.
            (Milestone::Drained, self.is_side_input),
        ] {
            if is_passed {
                self.report(milestone);
            }
        }
        Ok(moved)
    }

    /// If the operators ran, gives how far event time has come in their output, and whether it is idle.
    fn process(
        &mut self,
        ready: bool,
        batch: usize,
        cx: &mut Context<'_>,
    ) -> Result<Option<(i64, bool)>> {
        self.input.counters().back_pressured.run_if(!ready && self.is_active(), cx.now());
        self.outcome = if ready { self.input.take(batch, cx)? } else { BatchOutcome::Nothing };
        self.time_idleness(ready, cx.now());
        if !ready {
            return Ok(None);
        }
        let progress = (self.outcome != BatchOutcome::End).then(|| self.input.progress());
        // An output that has ended, or is idle, no longer holds time back downstream.
        self.release(if let Some((time, false)) = progress { time } else { i64::MAX })?;
        Ok(progress)
    }

    /// Brings all that has been emitted to the outputs, apart from panes that end after `time`.
    /// Gives the error of any operator.
    fn release(&mut self, time: i64) -> Result<()> {
        self.input.tails(&mut |tail| {
            if let Tail::Combiner(combiner) = tail {
                combiner.release(time);
            }
            Ok(())
        })?;
        self.interrupt.clear()
    }

    fn snapshot(&mut self, barrier: Barrier) -> Result<()> {
        tracing::debug!(
            target: LOG_TARGET,
            task = ?self.snapshots.task,
            ?barrier,
            "the task takes its snapshot"
        );
        self.complete(barrier.completed)?;
        self.release(i64::MAX)?;
        self.halt.snapshot(barrier);
        self.sink_hold.snapshot(barrier.id);
        self.snapshots.begin(barrier, &mut self.input, self.has_ended)
    }

    fn complete(&mut self, id: CheckpointId) -> Result<()> {
        self.completed = self.completed.max(id);
        self.sink_hold.end(id);
        self.input.end_checkpoint(id);
        if let Some((store, _)) = self.input.state() {
            store.complete(id);
        }
        self.input.tails(&mut |tail| {
            if let Tail::Sink(sink) = tail {
                sink.published(id);
            }
            Ok(())
        })
    }

    fn abort(&mut self, id: CheckpointId) {
        self.halt.abort(id);
        self.sink_hold.end(id);
        self.input.end_checkpoint(id);
        if self.snapshots.running_id().is_some_and(|running| running <= id) {
            tracing::debug!(
                target: LOG_TARGET,
                task = ?self.snapshots.task,
                id = id.0,
                "the task drops an aborted snapshot"
            );
            self.snapshots.abandon(&mut self.input);
        }
        if let Some(gated) = self.input.gated() {
            gated.gate.abort(id);
        }
    }

    fn save(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let Some(id) = self.snapshots.running_id() else { return Ok(false) };
        let moved = match self.snapshots.poll_saving(&mut self.input) {
            Err(error) if error.kind() == ErrorKind::Io => {
                self.snapshots.abandon(&mut self.input);
                tracing::debug!(
                    target: LOG_TARGET,
                    task = ?self.snapshots.task,
                    id = id.0,
                    %error,
                    "the task declines"
                );
                self.reporter.send(Report::Declined(id, error));
                true
            }
            other => other?,
        };
        if let Some(ack) = self.snapshots.poll_ack(&mut self.input, cx)? {
            tracing::debug!(
                target: LOG_TARGET,
                task = ?ack.task,
                id = id.0,
                ack.written_bytes,
                "the task acknowledges"
            );
            self.reporter.send(Report::Acknowledged(Box::new(ack)));
        }
        Ok(moved)
    }

    fn is_active(&self) -> bool {
        !self.halt.is_waiting() && !self.has_ended
    }

    /// Whether the operators may run: every output can take a batch.
    fn is_ready(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let mut ready = self.is_active() && self.awaited.is_none();
        let mut waits_for_commit = false;
        self.input.tails(&mut |tail| {
            if matches!(&tail, Tail::Sink(sink) if sink.is_full())
                && let Some(snapshot) = self.sink_hold.fill()
            {
                Rare::FullSinkHeld.reached_if(self.sink_hold.is_held());
                self.reporter.send(Report::SinkFull(snapshot));
            }
            ready = ready
                && match tail {
                    Tail::Combiner(_) => true,
                    Tail::Exchange(exchange) => exchange.has_room(),
                    Tail::Sink(_) if self.sink_hold.is_held() => {
                        Rare::SinkHeldForCommit.reached();
                        waits_for_commit = true;
                        false
                    }
                    Tail::Sink(sink) => sink.poll_ready(cx)?,
                };
            Ok(())
        })?;
        self.input.counters().held_for_commit.run_if(waits_for_commit, cx.now());
        Ok(ready)
    }

    /// Updates the idle-time metric. A task whose input waits for a throttle, or for state to load,
    /// does not count as idle.
    fn time_idleness(&mut self, ready: bool, now: Duration) {
        let starved = ready
            && self.outcome == BatchOutcome::Nothing
            && self.input.gated().is_none_or(|gated| !gated.gate.has_data());
        self.input.counters().idle.run_if(starved || !self.is_active(), now);
    }

    fn send_output(&mut self) -> Result<bool> {
        let mut moved = false;
        self.try_each_exchange(|exchange| exchange.pump().map(|pumped| moved |= pumped))?;
        Ok(moved)
    }

    fn announce(&mut self, (time, idle): (i64, bool)) -> Result<()> {
        let (announced, was_idle) = self.announced;
        self.announced = (time.max(announced), idle);
        let moved_on = time > announced || (was_idle && !idle);
        if moved_on {
            self.input.counters().watermark.set(time.max(announced));
            self.try_each_exchange(|exchange| {
                exchange.announce(Watermark::At(time.max(announced)))
            })?;
        }
        if idle && (moved_on || !was_idle) {
            self.try_each_exchange(|exchange| exchange.announce(Watermark::Idle))?;
        }
        Ok(())
    }

    fn report(&mut self, milestone: Milestone) {
        if !std::mem::replace(&mut self.reported[milestone as usize], true) {
            self.reporter.send(Report::MilestoneReached(milestone));
        }
    }

    fn each_exchange(&mut self, action: fn(&mut Exchange)) -> Result<()> {
        self.try_each_exchange(|exchange| {
            action(exchange);
            Ok(())
        })
    }

    fn try_each_exchange(
        &mut self,
        mut action: impl FnMut(&mut Exchange) -> Result<()>,
    ) -> Result<()> {
        self.input.tails(&mut |tail| match tail {
            Tail::Exchange(exchange) => action(exchange),
            Tail::Combiner(_) | Tail::Sink(_) => Ok(()),
        })
    }
}
