//! Decides when a checkpoint starts and when it is over. Pure logic: events and the time come in,
//! and decisions go out.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::ack::Ack;
use super::reminder::Reminder;
use crate::ids::{Barrier, CheckpointId};
use crate::metrics::Rare;

/// How many failed checkpoints in a row a job survives. A full disk should stop a job, but one bad
/// write should not.
const FAILURES_IN_A_ROW_MAX: u32 = 2;

/// How a checkpoint treats records that are queued between tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CheckpointMode {
    /// It overtakes and saves them, so back-pressure does not delay it.
    #[default]
    Unaligned,
    /// It waits until they are processed. During recovery, or while a side input is awaited, a
    /// checkpoint is unaligned regardless.
    Aligned,
}

/// What a checkpoint does about restored records that are still unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RecoveryCheckpoints {
    /// It refers to the files that they are in.
    #[default]
    Refer,
    /// It copies them, as Flink does when it checkpoints during recovery.
    Copy,
    /// It waits until they are processed, as Flink does by default. A stop does not wait.
    Wait,
}

pub(crate) struct Policy {
    pub every: Option<Duration>,
    /// The least time from the end of one checkpoint to the start of a periodic one.
    pub pause: Duration,
    pub timeout: Duration,
    pub mode: CheckpointMode,
    pub recovery: RecoveryCheckpoints,
}

/// What a task reports once each. It is running, recovered and drained in that order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    Running,
    /// All of its keyed state is in memory. One that does not fit never is.
    StateRestored,
    Recovered,
    /// Every restored page has passed its checksum, or will never be read.
    Verified,
    /// No side input holds it back.
    SideInputsReady,
    /// It has seen the end of its input and emitted everything.
    Drained,
}

impl Milestone {
    pub(crate) const COUNT: usize = Self::Drained as usize + 1;
}

/// A checkpoint that somebody has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct CheckpointRequest {
    pub savepoint: bool,
    pub stop: bool,
}

/// A checkpoint that is under way.
pub(crate) struct Round {
    pub barrier: Barrier,
    /// Whether it answers a [`CheckpointRequest`].
    pub requested: bool,
    /// Whether all tasks had drained, which makes it the job's last.
    pub finished: bool,
    during_recovery: bool,
    pub started: Duration,
    pub acks: Vec<Ack>,
}

pub(crate) struct Coordinator {
    policy: Policy,
    tasks: usize,
    /// How many tasks have passed each milestone.
    passed: [usize; Milestone::COUNT],
    latest: CheckpointId,
    completed: CheckpointId,
    due: Option<Duration>,
    /// Whether periodic checkpoints are put off for now.
    is_deferring: bool,
    running: Option<Round>,
    /// Whether every task has acknowledged a round that is not yet [over](Self::round_over).
    is_completing: bool,
    failures: u32,
    /// An aborted checkpoint that may still be halting tasks.
    halting: Reminder,
    /// A completed checkpoint for whose commit sinks may still be held.
    holding: Reminder,
    /// The latest snapshot after which a sink became full. A later checkpoint must complete.
    full_after: Option<CheckpointId>,
}

impl Coordinator {
    /// Checkpoint numbers go on from `latest`. A `restored` job takes its first checkpoint at once.
    pub(crate) fn new(policy: Policy, tasks: usize, latest: CheckpointId, restored: bool) -> Self {
        let due = policy.every.map(|every| if restored { Duration::ZERO } else { every });
        let (passed, completed, running, failures, halting, holding) = Default::default();
        Self {
            policy,
            tasks,
            passed,
            latest,
            completed,
            due,
            is_deferring: false,
            running,
            is_completing: false,
            failures,
            halting,
            holding,
            full_after: None,
        }
    }

    /// Counts one task as past the milestone, and returns whether it was the last.
    pub(crate) fn count_milestone(&mut self, milestone: Milestone) -> bool {
        self.passed[milestone as usize] += 1;
        debug_assert!(self.passed[milestone as usize] <= self.tasks, "a task reported twice");
        self.all_passed(milestone)
    }

    /// Starts a checkpoint if it is time for one. `request` is the oldest unanswered request.
    pub(crate) fn poll_trigger(
        &mut self,
        now: Duration,
        request: Option<CheckpointRequest>,
    ) -> Option<Barrier> {
        let finished = self.all_passed(Milestone::Drained);
        let is_due = self.has_full_sink() || self.due().is_some_and(|due| due <= now);
        let wanted = finished || request.is_some() || is_due;
        let CheckpointRequest { savepoint, stop } = request.unwrap_or_default();
        if !(wanted && self.may_start(stop)) {
            return None;
        }
        self.latest.0 += 1;
        let during_recovery = !self.all_passed(Milestone::Recovered);
        let aligned = savepoint || self.policy.mode == CheckpointMode::Aligned;
        // An awaited side input shows no update until the checkpoint is over (I20), so the barrier
        // must not wait for a task that it holds back.
        let may_align = !during_recovery && self.all_passed(Milestone::SideInputsReady);
        let barrier = Barrier {
            id: self.latest,
            completed: self.completed,
            aligned: aligned && may_align,
            synchronous: stop,
            savepoint,
        };
        self.due = self.policy.every.map(|every| now.saturating_add(every));
        let acks = Vec::with_capacity(self.tasks);
        self.running = Some(Round {
            barrier,
            requested: request.is_some(),
            finished,
            during_recovery,
            started: now,
            acks,
        });
        self.release_full_sinks();
        Some(barrier)
    }

    /// Makes a checkpoint due at once, for a sink that has become full since `snapshot`.
    pub(crate) fn note_full_sink(&mut self, snapshot: CheckpointId) {
        self.full_after = self.full_after.max(Some(snapshot));
        self.release_full_sinks();
    }

    fn has_full_sink(&self) -> bool {
        self.full_after.is_some_and(|snapshot| snapshot >= self.completed)
    }

    /// A full sink waits to hear that the previous checkpoint is over. That notice may have been
    /// lost, and an aligned barrier cannot reach the task to say so.
    fn release_full_sinks(&mut self) {
        if self.has_full_sink() && self.running.as_ref().is_some_and(|it| it.barrier.aligned) {
            self.resume_after(CheckpointId(self.latest.0 - 1));
        }
    }

    /// Returns the round once every task has acknowledged it. An acknowledgement of an earlier
    /// checkpoint is dropped. No other round starts until this one is [over](Self::round_over).
    pub(crate) fn acknowledge(&mut self, ack: Ack) -> Option<Round> {
        let round = self.running.as_mut().filter(|round| round.barrier.id == ack.id)?;
        debug_assert!(round.acks.iter().all(|it| it.task != ack.task), "a task acknowledged twice");
        round.acks.push(ack);
        self.is_completing = round.acks.len() == self.tasks;
        self.running.take_if(|_| self.is_completing)
    }

    /// Lets the next round start, now that this one has been committed or has failed.
    pub(crate) fn round_over(&mut self, now: Duration) {
        let rested = now.saturating_add(self.policy.pause);
        Rare::CheckpointPutOffByPause.reached_if(self.due.is_some_and(|due| due < rested));
        self.due = self.due.map(|due| due.max(rested));
        self.is_completing = false;
    }

    pub(crate) fn defer_periodic(&mut self, defer: bool) {
        self.is_deferring = defer;
    }

    /// Ends and returns the running round, if it is the checkpoint that a task could not save.
    pub(crate) fn decline(&mut self, id: CheckpointId) -> Option<Round> {
        self.running.take_if(|round| round.barrier.id == id)
    }

    /// Ends and returns the running round, if it is periodic and may be copying a backlog. A stop
    /// cannot wait for such a round.
    pub(crate) fn give_way(&mut self) -> Option<Round> {
        let copies = self.policy.recovery == RecoveryCheckpoints::Copy;
        self.running.take_if(|round| copies && round.during_recovery && !round.requested)
    }

    pub(crate) fn poll_timeout(&mut self, now: Duration) -> Option<Round> {
        let round =
            self.running.take_if(|round| now >= round.started.saturating_add(self.policy.timeout));
        Rare::CheckpointTimedOut.reached_if(round.is_some());
        round
    }

    /// Notes that the checkpoint is durable and its output published.
    pub(crate) fn completed(&mut self, id: CheckpointId) {
        (self.completed, self.failures) = (id, 0);
        (self.halting, self.holding) = Default::default();
    }

    /// Notes that sinks were held for this checkpoint's commit. They stay held until they hear that
    /// it is complete, and an aligned barrier cannot reach them to say so. So the notice is repeated
    /// until a later checkpoint completes.
    pub(crate) fn release_after(&mut self, id: CheckpointId) {
        self.holding = Reminder::from_time(id, Duration::ZERO);
    }

    pub(crate) fn poll_release(&mut self, now: Duration) -> Option<CheckpointId> {
        self.holding.poll(now)
    }

    /// Notes that a synchronous or an aligned checkpoint is given up. Tasks or inputs stay halted
    /// until they hear of that, so the abort is repeated until a later checkpoint completes.
    pub(crate) fn resume_after(&mut self, id: CheckpointId) {
        self.halting = Reminder::from_time(id, Duration::ZERO);
    }

    pub(crate) fn poll_abort(&mut self, now: Duration) -> Option<CheckpointId> {
        let id = self.halting.poll(now)?;
        Rare::AbortRepeated.reached();
        Some(id)
    }

    /// Counts a failed checkpoint, and says whether the job may go on.
    pub(crate) fn tolerates_failure(&mut self) -> bool {
        self.failures += 1;
        self.failures <= FAILURES_IN_A_ROW_MAX
    }

    /// When to poll again if nothing happens before.
    pub(crate) fn deadline(&self) -> Option<Duration> {
        let next = match &self.running {
            Some(round) => Some(round.started.saturating_add(self.policy.timeout)),
            None if self.may_start(false) => self.due(),
            None => None,
        };
        [next, self.halting.due(), self.holding.due()].into_iter().flatten().min()
    }

    /// Whether a stop could start now, although no other checkpoint can.
    pub(crate) fn waits_for_recovery(&self) -> bool {
        self.may_start(true) && !self.may_start(false)
    }

    fn due(&self) -> Option<Duration> {
        self.due.filter(|_| !self.is_deferring)
    }

    fn may_start(&self, stop: bool) -> bool {
        let waits = self.policy.recovery == RecoveryCheckpoints::Wait && !stop;
        let needed = if waits { Milestone::Recovered } else { Milestone::Running };
        self.running.is_none() && !self.is_completing && self.all_passed(needed)
    }

    fn all_passed(&self, milestone: Milestone) -> bool {
        self.passed[milestone as usize] == self.tasks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn restored(recovery: RecoveryCheckpoints) -> Coordinator {
        let mut coordinator = awaiting_side_inputs(recovery);
        coordinator.count_milestone(Milestone::SideInputsReady);
        coordinator
    }

    fn awaiting_side_inputs(recovery: RecoveryCheckpoints) -> Coordinator {
        let policy = Policy {
            every: Some(SECOND),
            pause: SECOND / 2,
            timeout: SECOND * 9,
            mode: CheckpointMode::Aligned,
            recovery,
        };
        let mut coordinator = Coordinator::new(policy, 1, CheckpointId(4), true);
        assert_eq!(coordinator.poll_trigger(Duration::ZERO, None), None);
        assert!(coordinator.count_milestone(Milestone::Running));
        coordinator
    }

    #[test]
    fn a_restored_job_checkpoints_at_once_and_unaligned() {
        let mut coordinator = restored(RecoveryCheckpoints::Refer);
        let first = coordinator.poll_trigger(Duration::ZERO, None).unwrap();
        assert!(first.id == CheckpointId(5) && !first.aligned);
        assert_eq!(coordinator.poll_trigger(SECOND * 2, None), None, "one at a time");
        assert!(coordinator.acknowledge(Ack::default()).is_none(), "a late one");
        assert!(coordinator.acknowledge(Ack { id: first.id, ..Ack::default() }).is_some());
        coordinator.completed(first.id);
        coordinator.round_over(SECOND);
        coordinator.count_milestone(Milestone::Recovered);
        let second = coordinator.poll_trigger(SECOND * 2, None).unwrap();
        assert!(second.aligned && second.completed == first.id);
        assert!(coordinator.poll_timeout(SECOND * 10).is_none());
        assert!(coordinator.poll_timeout(SECOND * 11).is_some());
    }

    #[test]
    fn an_awaited_side_input_makes_a_checkpoint_unaligned_but_does_not_delay_it() {
        let mut coordinator = awaiting_side_inputs(RecoveryCheckpoints::Wait);
        coordinator.count_milestone(Milestone::Recovered);
        assert!(!coordinator.poll_trigger(Duration::ZERO, None).unwrap().aligned);
    }

    #[test]
    fn a_slow_checkpoint_is_followed_by_a_pause_that_only_a_request_passes() {
        for request in [None, Some(CheckpointRequest::default())] {
            let mut coordinator = restored(RecoveryCheckpoints::Refer);
            let id = coordinator.poll_trigger(Duration::ZERO, None).unwrap().id;
            coordinator.acknowledge(Ack { id, ..Ack::default() }).unwrap();
            assert_eq!(coordinator.poll_trigger(SECOND * 4, request), None, "it is committing");
            coordinator.round_over(SECOND * 5);
            assert_eq!(coordinator.deadline(), Some(SECOND * 11 / 2));
            assert_eq!(coordinator.poll_trigger(SECOND * 5, request).is_some(), request.is_some());
        }
    }

    #[test]
    fn a_full_sink_passes_the_pause_and_hears_again_that_the_last_checkpoint_is_over() {
        let mut coordinator = restored(RecoveryCheckpoints::Refer);
        coordinator.count_milestone(Milestone::Recovered);
        let complete = |coordinator: &mut Coordinator, id| {
            coordinator.acknowledge(Ack { id, ..Ack::default() }).unwrap();
            coordinator.completed(id);
            coordinator.round_over(SECOND);
        };
        let first = coordinator.poll_trigger(SECOND, None).unwrap().id;
        coordinator.note_full_sink(first);
        complete(&mut coordinator, first);
        let second = coordinator.poll_trigger(SECOND, None).unwrap();
        assert!(second.aligned);
        assert_eq!(coordinator.poll_abort(SECOND), Some(first));
        complete(&mut coordinator, second.id);
        assert_eq!(coordinator.poll_trigger(SECOND, None), None, "the sink has been emptied");
    }

    #[test]
    fn only_a_checkpoint_that_copies_a_backlog_unasked_gives_way_to_a_stop() {
        let gives_way = |recovery, request| {
            let mut coordinator = restored(recovery);
            coordinator.poll_trigger(SECOND, request).unwrap();
            let gave_way = coordinator.give_way().is_some();
            let stop = CheckpointRequest { stop: true, savepoint: false };
            assert_eq!(coordinator.poll_trigger(SECOND, Some(stop)).is_some(), gave_way);
            gave_way
        };
        assert!(gives_way(RecoveryCheckpoints::Copy, None));
        assert!(!gives_way(RecoveryCheckpoints::Copy, Some(CheckpointRequest::default())));
        assert!(!gives_way(RecoveryCheckpoints::Refer, None));
    }

    #[test]
    fn only_a_stop_passes_a_waiting_recovery() {
        let mut coordinator = restored(RecoveryCheckpoints::Wait);
        assert_eq!(coordinator.poll_trigger(SECOND, Some(CheckpointRequest::default())), None);
        assert_eq!(coordinator.deadline(), None);
        let stop = CheckpointRequest { stop: true, savepoint: false };
        assert!(coordinator.poll_trigger(SECOND, Some(stop)).unwrap().synchronous);
    }
}
