//! Carries out the coordinator's decisions: triggers, manifests, commits and the end of the job.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::links::JobLinks;
use crate::checkpoint::{CheckpointStore, Coordinator, Milestone, Policy, Round, assemble};
use crate::cluster::ControlSender;
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::{JobCounters, Rare};
use crate::record;
use crate::recovery::LeaderStart;
use crate::runtime::core::spec::Plan;
use crate::runtime::messages::{JobEvent, LeaderMessage, Notice, Report, Request};
use crate::store::{CheckpointInfo, Manifest, SinkRecord, StageRecord};

const LOG_TARGET: &str = "resurge::runtime";

pub(crate) struct Controller {
    plan: Arc<Plan>,
    coordinator: Coordinator,
    checkpoint_store: Option<CheckpointStore>,
    /// The savepoint or checkpoint that the job was once told to start from. Every manifest carries
    /// it on, so that a later start with the same setting resumes and does not rewind (I13).
    origin: Option<String>,
    /// The unanswered requests, oldest first. A requested checkpoint answers the first of them.
    requests: VecDeque<Request>,
    notices: Vec<Notice>,
    counters: Arc<JobCounters>,
    outcome: Option<Result<()>>,
    /// The latest checkpoint, and its savepoint's folder if it has one.
    last: Option<(CheckpointInfo, Option<PathBuf>)>,
    /// The other processes, which are told of each event too.
    pub followers: Vec<ControlSender>,
}

impl Controller {
    pub(crate) fn new(plan: Arc<Plan>, leader_start: LeaderStart, links: &JobLinks) -> Self {
        let LeaderStart { checkpoint_store, latest, restored, .. } = leader_start;
        let config = &plan.config;
        let policy = Policy {
            every: config.checkpoint_every.filter(|_| checkpoint_store.is_some()),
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
        let origin = restored.and_then(|manifest| manifest.origin);
        let (requests, notices, outcome, last, followers) = Default::default();
        Self {
            plan,
            coordinator,
            checkpoint_store,
            origin,
            requests,
            notices,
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
                    && let Err(error) = self.complete(round, now)
                {
                    self.end(Err(error));
                }
            }
            Report::Declined(id, error) => {
                if let Some(round) = self.coordinator.decline(id) {
                    self.fail(&round, error);
                }
            }
            Report::Failed(error) => self.end(Err(error)),
            Report::Requested(request)
                if self.checkpoint_store.is_none()
                    && !(request.stop && request.savepoint.is_none()) =>
            {
                let error =
                    Error::new(ErrorKind::Config, "the job has no state folder to checkpoint to");
                (request.reply)(Err(error.with_hint("set one in its configuration")));
            }
            Report::Requested(request) if request.stop => self.admit_stop(request),
            Report::Requested(request) => self.requests.push_back(request),
            Report::FromLeader(_) => unreachable!("rank 0 hears from no other leader"),
        }
    }

    /// Does what is due, and says when to call again if no report comes first.
    pub(crate) fn poll(&mut self, now: Duration) -> Option<Duration> {
        if let Some(round) = self.coordinator.poll_timeout(now) {
            let message = format!("it took longer than {:?}", self.plan.config.checkpoint_timeout);
            let hint = "unaligned checkpoints, which back-pressure does not delay";
            self.fail(&round, Error::new(ErrorKind::Other, message).with_hint(hint));
        }
        self.notices.extend(self.coordinator.poll_abort(now).map(Notice::Abort));
        if self.outcome.is_none()
            && let Some(barrier) =
                self.coordinator.poll_trigger(now, self.requests.front().map(Request::kind))
        {
            tracing::debug!(target: LOG_TARGET, ?barrier, "a checkpoint is triggered");
            self.notices.push(Notice::Trigger(barrier));
        }
        // A delete can be slow, so notices go out first.
        let busy = !self.notices.is_empty()
            || self.checkpoint_store.as_mut().is_some_and(CheckpointStore::delete_next);
        if busy { Some(now) } else { self.coordinator.deadline() }
    }

    pub(crate) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.outcome.is_some()
    }

    /// Once the tasks are gone: tidies up, answers whoever still waits, and gives up the folder.
    pub(crate) fn close(mut self) -> Result<()> {
        let outcome = self.outcome.take().unwrap_or_else(|| Err(Error::cancelled()));
        // Delete obsolete files after an I/O error too, or those of a failed checkpoint could keep
        // a disk full.
        let tidies = outcome.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::Io);
        if let (true, Some(store)) = (tidies, &mut self.checkpoint_store) {
            store.sweep_after_tasks();
            while store.delete_next() {}
        }
        while let (Ok(()), Some(request)) = (&outcome, self.requests.pop_front()) {
            // A launcher passes a signal to every process, so each may ask for the same stop.
            let covers =
                |(_, saved): &(_, _)| request.savepoint.is_none() || request.savepoint == *saved;
            if let Some((info, _)) = self.last.clone().filter(covers) {
                (request.reply)(Ok(info));
            }
        }
        outcome.map_err(|error| {
            self.checkpoint_store.iter().fold(error, |error, it| it.explain(error))
        })
    }

    /// Queues a stop ahead of whatever would wait for the backlog, since a stop must be quick.
    fn admit_stop(&mut self, request: Request) {
        let copying = self.coordinator.give_way();
        if let Some(round) = &copying {
            Rare::CopyGaveWayToStop.reached();
            self.notices.push(Notice::Abort(round.barrier.id));
        }
        if copying.is_some() || self.coordinator.waits_for_recovery() {
            self.requests.push_front(request);
        } else {
            self.requests.push_back(request);
        }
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
                Milestone::Drained => {}
            }
        }
    }

    /// Completes a checkpoint that every task has acknowledged: stores the manifest, commits the
    /// sinks, and then tells the tasks (I8). An error that this returns ends the job.
    fn complete(&mut self, mut round: Round, now: Duration) -> Result<()> {
        let mut manifest = self.blank_manifest(&round);
        let files = assemble(&mut manifest, std::mem::take(&mut round.acks));
        if let Some(checkpoint_store) = &mut self.checkpoint_store {
            match checkpoint_store.draft(&mut manifest, files) {
                Ok(draft) => checkpoint_store.publish(&manifest, draft)?,
                Err(error) => {
                    self.fail(&round, error);
                    return Ok(());
                }
            }
        }
        for (plan, record) in self.plan.graph.sinks.iter().zip(&manifest.sinks) {
            plan.sink.commit(&record.pending)?;
        }
        tracing::debug!(target: LOG_TARGET, id = manifest.id.0, "the sinks have committed");
        let info = manifest.info();
        self.coordinator.completed(manifest.id);
        self.notices.push(Notice::Complete(manifest.id));
        if self.checkpoint_store.is_some() {
            self.count(&info, now.saturating_sub(round.started));
        }
        self.last = Some((info.clone(), None));
        self.publish_event(JobEvent::CheckpointCompleted(info));
        if round.requested {
            self.answer_request(&manifest);
        }
        if round.finished {
            self.end(Ok(()));
        }
        if let Some(store) = &mut self.checkpoint_store {
            store.sweep(manifest.id);
        }
        Ok(())
    }

    fn count(&self, info: &CheckpointInfo, took: Duration) {
        self.counters.checkpoints.add(1);
        self.counters.checkpoint_seconds.observe(took);
        self.counters.in_flight_bytes.set(info.in_flight_bytes);
        self.counters.state_bytes.set(info.state_bytes);
        self.counters.written_bytes.add(info.written_bytes);
    }

    fn answer_request(&mut self, manifest: &Manifest) {
        let request = self.requests.pop_front().expect("the round answers it");
        let saved = match (&request.savepoint, &self.checkpoint_store) {
            (Some(dir), Some(checkpoint_store)) => checkpoint_store.save_to(dir, manifest),
            _ => Ok(()),
        };
        match (request.stop, &saved) {
            (true, Ok(())) => self.end(Ok(())),
            // The savepoint failed, so the job does not stop. Its checkpoint remains valid.
            (true, Err(_)) => self.coordinator.resume_after(manifest.id),
            (false, _) => {}
        }
        self.last = Some((manifest.info(), request.savepoint.filter(|_| saved.is_ok())));
        (request.reply)(saved.map(|()| manifest.info()));
    }

    fn fail(&mut self, round: &Round, cause: Error) {
        let id = round.barrier.id;
        let error = cause.within(format_args!("checkpoint {} failed", id.0));
        self.notices.push(Notice::Abort(id));
        if round.barrier.synchronous {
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

    fn blank_manifest(&self, round: &Round) -> Manifest {
        let Plan { graph, config, .. } = &*self.plan;
        let sink = |name: &str| SinkRecord { name: name.to_owned(), pending: Vec::new() };
        Manifest {
            id: round.barrier.id,
            identity: graph.identity.clone(),
            parallelism: config.tasks(),
            finished: round.finished,
            origin: self.origin.clone(),
            stages: graph
                .stages
                .iter()
                .map(|stage| StageRecord::empty(&stage.name, stage.kind))
                .collect(),
            sinks: graph.sinks.iter().map(|plan| sink(&plan.name)).collect(),
            ..Manifest::default()
        }
    }

    fn end(&mut self, outcome: Result<()>) {
        self.outcome.get_or_insert(outcome);
    }

    fn publish_event(&self, event: JobEvent) {
        self.plan.tell(&event);
        let message = LeaderMessage::Event(event);
        self.followers.iter().for_each(|follower| follower.send(&message));
    }
}
