//! The control thread of rank 0, or of a job's only process.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::controller::Controller;
use super::lingering;
use super::links::JobLinks;
use super::worker::{GRACE, Worker};
use crate::cluster::{ControlConnection, ControlSender, Rendezvous};
use crate::error::{Error, Result};
use crate::io::Clock;
use crate::runtime::core::threads::{Cores, cannot_start};
use crate::runtime::messages::{FollowerMessage, LeaderMessage, Report, Request};
use crate::runtime::status::Status;

/// How often to look whether a listener that was far behind has caught up.
const LISTENER_RECHECK: Duration = Duration::from_millis(10);

pub(crate) struct Leader {
    controller: Controller,
    links: JobLinks,
    status: Arc<Status>,
    followers: Vec<ControlConnection>,
    /// Commits have their own thread, so that they go on beside a long copy.
    committer: Worker,
    copier: Worker,
}

impl Leader {
    pub(in crate::runtime) fn new(
        mut controller: Controller,
        links: JobLinks,
        status: Arc<Status>,
        rendezvous: Option<Rendezvous>,
    ) -> Result<Self> {
        let mut followers = Vec::new();
        for control in rendezvous.into_iter().flat_map(Rendezvous::into_controls) {
            let (reporter, name) = (links.reporter.clone(), control.peer.clone());
            let listener = move |heard: Result<FollowerMessage>, sender: &ControlSender| {
                reporter
                    .send(heard.map_or_else(Report::Failed, |heard| report(heard, &name, sender)));
            };
            followers.push(ControlConnection::open(control, listener).map_err(cannot_start)?);
        }
        controller.followers = followers.iter().map(|follower| follower.sender.clone()).collect();
        let (committer, copier) = (Worker::new("resurge-commit"), Worker::new("resurge-copy"));
        Ok(Self { controller, links, status, followers, committer, copier })
    }

    pub(crate) fn run(
        mut self,
        reports: mpsc::Receiver<Report>,
        mut cores: Cores,
        clock: Clock,
    ) -> Result<()> {
        if let Err(error) = Error::catch("the control thread", || self.serve(&reports, clock)) {
            self.controller.handle(Report::Failed(error), clock.now());
        }
        cores.stop();
        let Self { mut controller, followers, committer, copier, .. } = self;
        // After a good end the workers are idle, however long their threads take to be scheduled.
        let patience = if controller.has_failed() { GRACE } else { Duration::MAX };
        let busy = [committer, copier].into_iter().filter_map(|worker| worker.finish(patience));
        let busy = Vec::from_iter(busy);
        // The last checkpoint also answers the requests that came while it was being stored. And a
        // copy that has ended meanwhile answers its own.
        reports
            .try_iter()
            .filter(|report| matches!(report, Report::Requested(_) | Report::Copied(..)))
            .for_each(|report| controller.handle(report, clock.now()));
        let (outcome, store) = controller.close();
        let state_dir = store.as_ref().map(|store| store.dir().clone());
        lingering::leave(busy, state_dir.as_deref(), store);
        tell(&followers, &LeaderMessage::End(outcome.clone()));
        outcome
    }

    fn serve(&mut self, reports: &mpsc::Receiver<Report>, clock: Clock) -> Result<()> {
        while !self.controller.has_ended() {
            let is_behind = self.status.is_listener_behind();
            self.controller.defer_periodic(is_behind);
            let recheck = is_behind.then(|| clock.now() + LISTENER_RECHECK);
            let deadline = self.controller.poll(clock.now()).into_iter().chain(recheck).min();
            self.dispatch()?;
            let report = match deadline {
                _ if self.controller.has_ended() => None,
                Some(deadline) => reports.recv_timeout(deadline.saturating_sub(clock.now())).ok(),
                None => reports.recv().ok(),
            };
            report.into_iter().for_each(|report| self.controller.handle(report, clock.now()));
        }
        Ok(())
    }

    /// Passes on what the controller has decided.
    fn dispatch(&mut self) -> Result<()> {
        for notice in self.controller.take_notices() {
            tell(&self.followers, &LeaderMessage::Notice(notice));
            self.links.deliver(notice);
        }
        for work in self.controller.take_work() {
            let worker = if work.is_commit() { &mut self.committer } else { &mut self.copier };
            let reporter = self.links.reporter.clone();
            worker.run(move || reporter.send(work.run()))?;
        }
        Ok(())
    }
}

fn tell(followers: &[ControlConnection], message: &LeaderMessage) {
    followers.iter().for_each(|follower| follower.sender.send(message));
}

fn report(heard: FollowerMessage, follower: &str, sender: &ControlSender) -> Report {
    match heard {
        FollowerMessage::MilestoneReached(milestone) => Report::MilestoneReached(milestone),
        FollowerMessage::Acknowledged(ack) => Report::Acknowledged(ack),
        FollowerMessage::Declined(id, error) => Report::Declined(id, error.within(follower)),
        FollowerMessage::SinkFull(snapshot) => Report::SinkFull(snapshot),
        FollowerMessage::Failed(error) => Report::Failed(error.within(follower)),
        FollowerMessage::Requested { number, savepoint, stop } => {
            let sender = sender.clone();
            let reply = Box::new(move |answer| sender.send(&LeaderMessage::Answer(number, answer)));
            Report::Requested(Request { savepoint: savepoint.map(Into::into), stop, reply })
        }
    }
}
