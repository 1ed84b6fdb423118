//! Carries out the coordinator's decisions: triggers, manifests, commits and the end of the job.
//!
//! It runs no user code and no copy itself (I18). It hands those out as work, and hears how they
//! ended in a report.

mod requests;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::commit::Commit;
use super::links::JobLinks;
use super::work::{Work, WorkQueue};
use crate::checkpoint::{CheckpointStore, Coordinator, Milestone, Policy, Round, assemble};
use crate::cluster::ControlSender;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::CheckpointId;
use crate::metrics::{JobCounters, Rare};
use crate::record;
use crate::recovery::LeaderStart;
use crate::runtime::core::spec::Plan;
use crate::runtime::messages::{JobEvent, LeaderMessage, Notice, Report, Request};
use crate::store::{CheckpointInfo, JobRecord, Manifest};

const LOG_TARGET: &str = "resurge::runtime";

pub(crate) struct Controller {
    plan: Arc<Plan>,
    coordinator: Coordinator,
    checkpoint_store: Option<CheckpointStore>,
    /// The savepoint or checkpoint that the job was once told to start from. Every manifest carries
    /// it on, so that a later start with the same setting resumes and does not rewind (I13).
    origin: Option<String>,
    /// What else every manifest carries on from the restored one.
    job: JobRecord,
    /// Names the job's operators and their types.
    blank: Manifest,
    /// The requests that no checkpoint has been stored for, oldest first. A requested checkpoint is
    /// for the first of them.
    requests: VecDeque<Request>,
    committing: Option<Committing>,
    /// The checkpoints that are being copied, each with the request for its savepoint.
    copying: BTreeMap<CheckpointId, (Request, CheckpointInfo)>,
    /// Whether the last checkpoint has been committed, so that only copies are left to wait for.
    is_ending: bool,
    notices: Vec<Notice>,
    work: WorkQueue,
    counters: Arc<JobCounters>,
    outcome: Option<Result<()>>,
    /// The latest checkpoint, and its savepoint's folder if it has one.
    last: Option<(CheckpointInfo, Option<PathBuf>)>,
    /// The other processes, which are told of each event too.
    pub followers: Vec<ControlSender>,
}

/// A checkpoint that is durable, and whose output is not yet published.
struct Committing {
    commit: Commit,
    triggered: Duration,
    request: Option<Request>,
}

impl Controller {
    pub(crate) fn new(plan: Arc<Plan>, leader_start: LeaderStart, links: &JobLinks) -> Self {
        let LeaderStart { checkpoint_store, latest, restored, blank, .. } = leader_start;
        let config = &plan.config;
        let policy = Policy {
            every: config.checkpoint_every.filter(|_| checkpoint_store.is_some()),
            pause: config.least_pause(),
            timeout: config.checkpoint_timeout,
            mode: config.checkpoint_mode,
            recovery: config.recovery_checkpoints,
        };
        let coordinator = Coordinator::new(
            policy,
            plan.graph.stages.len() * config.tasks(),
            latest,
            restored.is_some(),
        );
        let (origin, job) = restored.map(|it| (it.origin, it.job)).unwrap_or_default();
        let (requests, copying, notices, work, outcome, last, followers) = Default::default();
        Self {
            plan,
            coordinator,
            checkpoint_store,
            origin,
            job,
            blank,
            requests,
            committing: None,
            copying,
            is_ending: false,
            notices,
            work,
            counters: links.job_counters.clone(),
            outcome,
            last,
            followers,
        }
    }

    pub(crate) fn handle(&mut self, report: Report, now: Duration) {
        match report {
            Report::MilestoneReached(milestone) => self.count_milestone(milestone),
            Report::Acknowledged(ack) => {
                self.counters.ack_bytes.add(record::encoded_bytes(&ack));
                if let Some(round) = self.coordinator.acknowledge(*ack)
                    && let Err(error) = self.store(round, now)
                {
                    self.end(Err(error));
                }
            }
            Report::Declined(id, error) => {
                if let Some(round) = self.coordinator.decline(id) {
                    self.fail(&round, error, now);
                }
            }
            Report::SinkFull(_) if self.checkpoint_store.is_none() => {
                let message = "a sink holds as much output as it can until a checkpoint, but the job has no state folder";
                let error = Error::new(ErrorKind::Config, message);
                self.end(Err(error.with_hint("set one in its configuration")));
            }
            Report::SinkFull(snapshot) => self.coordinator.note_full_sink(snapshot),
            Report::Committed(Ok(())) => self.complete(now),
            Report::Committed(Err(error)) => self.retry_commit(error, now),
            Report::Copied(id, copied) => self.end_copy(id, copied, now),
            Report::Failed(error) => self.end(Err(error)),
            Report::Event(event) => self.publish_event(event),
            Report::Requested(request) => self.admit(request),
            Report::FromLeader(_) => unreachable!("rank 0 hears from no other leader"),
        }
    }

    /// Does what is due, and says when to call again if no report comes first.
    pub(crate) fn poll(&mut self, now: Duration) -> Option<Duration> {
        if let Some(round) = self.coordinator.poll_timeout(now) {
            let message = format!("it took longer than {:?}", self.plan.config.checkpoint_timeout);
            let hint = "unaligned checkpoints, which back-pressure does not delay";
            self.fail(&round, Error::new(ErrorKind::Other, message).with_hint(hint), now);
        }
        self.notices.extend(self.coordinator.poll_abort(now).map(Notice::Abort));
        self.notices.extend(self.coordinator.poll_release(now).map(Notice::Complete));
        if self.outcome.is_none() {
            self.poll_commit(now);
        }
        if self.outcome.is_none()
            && let Some(barrier) =
                self.coordinator.poll_trigger(now, self.requests.front().map(Request::kind))
        {
            tracing::debug!(target: LOG_TARGET, ?barrier, "a checkpoint is triggered");
            self.notices.push(Notice::Trigger(barrier));
        }
        // A delete can be slow, so notices and work go out first.
        let busy = !(self.notices.is_empty() && self.work.is_empty())
            || self.checkpoint_store.as_mut().is_some_and(CheckpointStore::delete_next);
        let commit = self.committing.as_ref().map(|committing| committing.commit.deadline());
        if busy { Some(now) } else { self.coordinator.deadline().into_iter().chain(commit).min() }
    }

    /// Puts periodic checkpoints off, or lets them go on.
    pub(crate) fn defer_periodic(&mut self, defer: bool) {
        self.coordinator.defer_periodic(defer);
    }

    /// Each item must be run, and its report handled. Copies must run in their order.
    pub(crate) fn take_work(&mut self) -> Vec<Work> {
        self.work.take()
    }

    /// Whether a checkpoint is durable, and its commit not yet known to have ended.
    #[cfg(any(test, feature = "simulator"))]
    pub(crate) fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.outcome.is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.outcome, Some(Err(_)))
    }

    /// Once the tasks are gone: tidies up, and answers whoever still waits. Gives the job's outcome,
    /// and the store, which owns the folder until it is dropped.
    pub(crate) fn close(mut self) -> (Result<()>, Option<CheckpointStore>) {
        let outcome = self.outcome.take().unwrap_or_else(|| Err(Error::cancelled()));
        Rare::EndedDuringCommit.reached_if(self.committing.is_some());
        // Delete obsolete files after an I/O error too, or those of a failed checkpoint could keep
        // a disk full.
        let tidies = outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Io);
        if let (true, Some(store)) = (tidies, &mut self.checkpoint_store) {
            store.sweep_after_tasks();
            while store.delete_next() {}
        }
        if outcome.is_ok() {
            self.answer_the_rest();
        }
        let store = self.checkpoint_store;
        (outcome.map_err(|error| store.iter().fold(error, |error, it| it.explain(error))), store)
    }

    /// Counts one task's report, and acts once every task has reached the milestone.
    fn count_milestone(&mut self, milestone: Milestone) {
        if self.coordinator.count_milestone(milestone) {
            match milestone {
                Milestone::Running => self.publish_event(JobEvent::Running),
                Milestone::StateRestored => self.publish_event(JobEvent::StateRestored),
                Milestone::Recovered => self.publish_event(JobEvent::Recovered),
                Milestone::Verified => {
                    if let Some(store) = &mut self.checkpoint_store {
                        store.release_fallback();
                    }
                }
                Milestone::SideInputsReady | Milestone::Drained => {}
            }
        }
    }

    /// Makes a checkpoint durable that every task has acknowledged. Only then may its commit begin
    /// (I8). An error that this returns ends the job.
    fn store(&mut self, mut round: Round, now: Duration) -> Result<()> {
        let mut manifest = self.blank_manifest(&round, now);
        let files = assemble(&mut manifest, std::mem::take(&mut round.acks));
        if let Some(checkpoint_store) = &mut self.checkpoint_store {
            match checkpoint_store.draft(&mut manifest, files) {
                Ok(draft) => checkpoint_store.publish(&manifest, draft)?,
                Err(error) if error.kind() == ErrorKind::Locked => return Err(error),
                Err(error) => {
                    self.fail(&round, error, now);
                    return Ok(());
                }
            }
        }
        let Plan { graph, config, .. } = &*self.plan;
        self.counters.committing.run_if(true, now);
        self.committing = Some(Committing {
            commit: Commit::new(graph.clone(), manifest, config, round.started),
            triggered: round.started,
            request: round.requested.then(|| self.requests.pop_front()).flatten(),
        });
        Ok(())
    }

    fn poll_commit(&mut self, now: Duration) {
        let Some(Committing { commit, .. }) = &mut self.committing else { return };
        self.notices.extend(commit.poll_hold(now).map(Notice::Hold));
        match commit.poll_try(now) {
            Ok(Some(next)) => self.work.commit(next),
            Ok(None) => {}
            Err(timed_out) => self.end(Err(timed_out)),
        }
    }

    /// The checkpoint cannot be given up, since a restart would publish its output. So a commit that
    /// is not retried ends the job.
    fn retry_commit(&mut self, error: Error, now: Duration) {
        let Committing { commit, .. } = self.committing.as_mut().expect("it was committing");
        self.counters.failed_commits.add(1);
        let id = commit.manifest().id.0;
        if commit.retries_after(&error, now) {
            self.publish_event(JobEvent::CommitFailed { id, error });
        } else {
            self.end(Err(error));
        }
    }

    /// Tells the tasks, and whoever asked, of a checkpoint whose output has been published.
    fn complete(&mut self, now: Duration) {
        let Committing { commit, triggered, request } =
            self.committing.take().expect("it was committing");
        self.counters.committing.run_if(false, now);
        let manifest = commit.manifest();
        let (id, info) = (manifest.id, manifest.info());
        tracing::debug!(target: LOG_TARGET, id = id.0, "the sinks have committed");
        self.coordinator.completed(id);
        self.notices.push(Notice::Complete(id));
        if commit.has_held() {
            self.coordinator.release_after(id);
        }
        if self.checkpoint_store.is_some() {
            self.count(&info, now.saturating_sub(triggered), commit.took(now));
        }
        self.last = Some((info.clone(), None));
        self.publish_event(JobEvent::CheckpointCompleted(info));
        // No checkpoint follows a stop's, not even during its copy: a barrier would resume the tasks.
        self.is_ending = manifest.finished || request.as_ref().is_some_and(|request| request.stop);
        if !self.is_ending {
            self.coordinator.round_over(now);
        }
        if let Some(request) = request {
            self.answer(request, manifest);
        }
        self.end_unless_copying();
        if let Some(store) = &mut self.checkpoint_store {
            store.sweep(id);
        }
    }

    fn count(&self, info: &CheckpointInfo, took: Duration, commit_took: Duration) {
        self.counters.checkpoints.add(1);
        self.counters.checkpoint_seconds.observe(took);
        self.counters.commit_seconds.observe(commit_took);
        self.counters.in_flight_bytes.set(info.in_flight_bytes);
        self.counters.state_bytes.set(info.state_bytes);
        self.counters.written_bytes.add(info.written_bytes);
    }

    fn fail(&mut self, round: &Round, cause: Error, now: Duration) {
        let id = round.barrier.id;
        let error = cause.within(format_args!("checkpoint {} failed", id.0));
        self.notices.push(Notice::Abort(id));
        self.coordinator.round_over(now);
        if round.barrier.synchronous || round.barrier.aligned {
            self.coordinator.resume_after(id);
        }
        self.counters.failed_checkpoints.add(1);
        if let Some(store) = &mut self.checkpoint_store {
            store.sweep(id);
        }
        if let Some(request) = round.requested.then(|| self.requests.pop_front()).flatten() {
            (request.reply)(Err(error.clone()));
        }
        if self.coordinator.tolerates_failure() {
            self.publish_event(JobEvent::CheckpointFailed { id: id.0, error });
        } else {
            self.end(Err(error));
        }
    }

    fn blank_manifest(&self, round: &Round, now: Duration) -> Manifest {
        let completed = (self.plan.wall_clock)();
        let began = completed.saturating_sub(now.saturating_sub(round.started));
        let [began_ms, completed_ms] = [began, completed].map(|it| it.as_millis().try_into().ok());
        Manifest {
            id: round.barrier.id,
            parallelism: self.plan.config.tasks(),
            finished: round.finished,
            origin: self.origin.clone(),
            job: JobRecord { began_ms, completed_ms, ..self.job.clone() },
            ..self.blank.clone()
        }
    }

    fn end(&mut self, outcome: Result<()>) {
        self.outcome.get_or_insert(outcome);
        self.work.abandon();
    }

    fn publish_event(&self, event: JobEvent) {
        self.plan.config.tell(&event);
        let message = LeaderMessage::Event(event);
        self.followers.iter().for_each(|follower| follower.send(&message));
    }
}
