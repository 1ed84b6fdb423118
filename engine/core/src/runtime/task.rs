//! One task, and its step: mail, barriers, a batch of records, output. A step never blocks.

use std::rc::Rc;
use std::time::Duration;

use super::intake::{Gated, Intake, Took};
use super::messages::{Letter, Report, Reporter};
use super::snapshot::Snapshots;
use crate::channel::Exchange;
use crate::checkpoint::{Halt, Milestone};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Barrier, CheckpointId, Watermark};
use crate::mailbox::{Mail, Mailbox};
use crate::metrics::Rare;
use crate::operator::{Brake, Context, Tail};

/// How long a busy task lets a record wait in a part-filled segment.
const FLUSH_EVERY: Duration = Duration::from_millis(1);

pub struct Task {
    mailbox: Mailbox<Letter>,
    reporter: Reporter,
    intake: Intake,
    snapshots: Snapshots,
    brake: Rc<Brake>,
    reported: Option<Milestone>,
    completed: CheckpointId,
    halt: Halt,
    /// The latest watermark sent, and whether the output has been called idle since.
    announced: (i64, bool),
    flush_at: Duration,
    took: Took,
}

impl Task {
    pub fn new(
        mailbox: Mailbox<Letter>,
        reporter: Reporter,
        intake: Intake,
        snapshots: Snapshots,
        brake: Rc<Brake>,
    ) -> Self {
        let (reported, completed, halt, flush_at) = Default::default();
        let announced = (i64::MIN, false);
        Self {
            mailbox,
            reporter,
            intake,
            snapshots,
            brake,
            reported,
            completed,
            halt,
            announced,
            flush_at,
            took: Took::Nothing,
        }
    }

    /// Handles about `batch` records, and says whether anything moved. If nothing did, the task's
    /// core will be rung, or `cx` has been told when to wake. A cancelled task gives an error.
    pub fn step(&mut self, batch: usize, cx: &mut Context<'_>) -> Result<bool> {
        let mut moved = self.read_mail(cx.now())? | self.receive()?;
        if let Some(gated) = self.intake.gated() {
            moved |= gated.restore()?;
        }
        let reached = self.intake.gated().map_or(Milestone::Recovered, |gated| gated.reached);
        self.report_up_to(reached);
        moved |= self.pump()?;

        let ready = self.is_ready(cx)?;
        self.intake.counters().back_pressured.run_if(!ready && self.is_active(), cx.now());
        let took = if ready { self.intake.take(batch, cx)? } else { Took::Nothing };
        self.time_idleness(ready, took, cx.now());
        self.took = took;
        self.brake.release()?;
        moved |= took != Took::Nothing;
        if took == Took::End {
            self.each_exchange(Exchange::close)?;
            self.report_up_to(Milestone::Drained);
        } else if ready {
            self.announce_progress()?;
        }
        if took != Took::More || cx.now() >= self.flush_at {
            self.flush_at = cx.now() + FLUSH_EVERY;
            self.each_exchange(Exchange::flush_awaited)?;
        }
        Ok(moved | self.pump()? | self.save(cx)?)
    }

    /// Whether the last step left input for the next.
    pub fn has_more(&self) -> bool {
        self.took == Took::More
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
                Mail::Letter(Letter::Ping(reply)) => drop(reply.send(now)),
            }
        }
        Ok(any)
    }

    fn receive(&mut self) -> Result<bool> {
        let mut moved = false;
        while let Some(Gated { gate, .. }) = self.intake.gated()
            && let Some(barrier) =
                gate.receive(&mut moved, |id, lane, held| self.snapshots.save_late(id, lane, held))
        {
            Rare::CompletionLearntFromBarrier.reached_if(barrier.completed > self.completed);
            self.snapshot(barrier)?;
            moved = true;
        }
        Ok(moved)
    }

    fn snapshot(&mut self, barrier: Barrier) -> Result<()> {
        self.complete(barrier.completed)?;
        self.halt.snapshot(barrier);
        self.snapshots.begin(barrier, &mut self.intake)
    }

    fn complete(&mut self, id: CheckpointId) -> Result<()> {
        self.completed = self.completed.max(id);
        if let Some(Gated { keeper: Some(keeper), operator, .. }) = self.intake.gated() {
            operator.table().into_iter().for_each(|table| keeper.complete(id, table));
        }
        self.intake.tails(&mut |tail| {
            if let Tail::Sink(sink) = tail {
                sink.published(id);
            }
            Ok(())
        })
    }

    fn abort(&mut self, id: CheckpointId) {
        self.halt.abort(id);
        if self.snapshots.running_id().is_some_and(|running| running <= id) {
            self.snapshots.abandon(&mut self.intake);
        }
        if let Some(gated) = self.intake.gated() {
            gated.gate.abort(id);
        }
    }

    fn save(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let Some(id) = self.snapshots.running_id() else { return Ok(false) };
        let moved = match self.snapshots.poll_saving(&mut self.intake, cx.now()) {
            Err(error) if error.kind() == ErrorKind::Io => {
                self.snapshots.abandon(&mut self.intake);
                self.reporter.send(Report::Declined(id, error));
                true
            }
            other => other?,
        };
        if let Some(ack) = self.snapshots.poll_ack(&mut self.intake, cx)? {
            self.reporter.send(Report::Acknowledged(Box::new(ack)));
        }
        Ok(moved)
    }

    fn is_active(&self) -> bool {
        !self.halt.is_waiting() && self.reported < Some(Milestone::Drained)
    }

    /// Whether the operators may run: every output can take a batch.
    fn is_ready(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        let mut ready = self.is_active();
        self.intake.tails(&mut |tail| {
            ready = ready
                && match tail {
                    Tail::Exchange(exchange) => exchange.has_room(),
                    Tail::Sink(sink) => sink.poll_ready(cx)?,
                };
            Ok(())
        })?;
        Ok(ready)
    }

    /// Input that waits for a throttle or for state to load does not leave a task idle.
    fn time_idleness(&mut self, ready: bool, took: Took, now: Duration) {
        let starved = ready
            && took == Took::Nothing
            && self.intake.gated().is_none_or(|gated| !gated.gate.has_data());
        self.intake.counters().idle.run_if(starved || !self.is_active(), now);
    }

    fn pump(&mut self) -> Result<bool> {
        let mut moved = false;
        self.try_each_exchange(|exchange| exchange.pump().map(|pumped| moved |= pumped))?;
        Ok(moved)
    }

    fn announce_progress(&mut self) -> Result<()> {
        let ((time, idle), (announced, was_idle)) = (self.intake.progress(), self.announced);
        self.announced = (time.max(announced), idle);
        let moved_on = time > announced || (was_idle && !idle);
        if moved_on {
            self.try_each_exchange(|exchange| {
                exchange.announce(Watermark::At(time.max(announced)))
            })?;
        }
        if idle && (moved_on || !was_idle) {
            self.try_each_exchange(|exchange| exchange.announce(Watermark::Idle))?;
        }
        Ok(())
    }

    fn report_up_to(&mut self, reached: Milestone) {
        for milestone in Milestone::ALL {
            if self.reported < Some(milestone) && milestone <= reached {
                self.reported = Some(milestone);
                self.reporter.send(Report::Passed(milestone));
            }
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
        self.intake.tails(&mut |tail| match tail {
            Tail::Exchange(exchange) => action(exchange),
            Tail::Sink(_) => Ok(()),
        })
    }
}
