//! The control thread of rank 0, or of a job's only process.

use std::sync::mpsc;

use super::controller::Controller;
use super::links::JobLinks;
use crate::cluster::{ControlConnection, ControlSender, Rendezvous};
use crate::error::{Error, Result};
use crate::io::Clock;
use crate::runtime::core::threads::{Cores, cannot_start};
use crate::runtime::messages::{FollowerMessage, LeaderMessage, Report, Request};

pub(crate) struct Leader {
    controller: Controller,
    links: JobLinks,
    followers: Vec<ControlConnection>,
}

impl Leader {
    pub(crate) fn new(
        mut controller: Controller,
        links: JobLinks,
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
        Ok(Self { controller, links, followers })
    }

    pub(crate) fn run(
        self,
        reports: mpsc::Receiver<Report>,
        mut cores: Cores,
        clock: Clock,
    ) -> Result<()> {
        let Self { mut controller, links, followers } = self;
        let tell = |message| followers.iter().for_each(|follower| follower.sender.send(&message));
        let served = Error::catch("a sink or an event listener", || {
            while !controller.has_ended() {
                let deadline = controller.poll(clock.now());
                for notice in controller.take_notices() {
                    tell(LeaderMessage::Notice(notice));
                    links.deliver(notice);
                }
                let report = match deadline {
                    _ if controller.has_ended() => None,
                    Some(deadline) => {
                        reports.recv_timeout(deadline.saturating_sub(clock.now())).ok()
                    }
                    None => reports.recv().ok(),
                };
                report.into_iter().for_each(|report| controller.handle(report, clock.now()));
            }
            Ok(())
        });
        cores.stop();
        // Requests that came while the last checkpoint was being stored are answered by it too.
        reports
            .try_iter()
            .filter(|report| matches!(report, Report::Requested(_)))
            .for_each(|report| controller.handle(report, clock.now()));
        let outcome = served.and(controller.close());
        tell(LeaderMessage::End(outcome.clone()));
        drop(followers);
        outcome
    }
}

fn report(heard: FollowerMessage, follower: &str, sender: &ControlSender) -> Report {
    match heard {
        FollowerMessage::MilestoneReached(milestone) => Report::MilestoneReached(milestone),
        FollowerMessage::Acknowledged(ack) => Report::Acknowledged(ack),
        FollowerMessage::Declined(id, error) => Report::Declined(id, error.within(follower)),
        FollowerMessage::Failed(error) => Report::Failed(error.within(follower)),
        FollowerMessage::Requested { number, savepoint, stop } => {
            let sender = sender.clone();
            let reply = Box::new(move |answer| sender.send(&LeaderMessage::Answer(number, answer)));
            Report::Requested(Request { savepoint: savepoint.map(Into::into), stop, reply })
        }
    }
}
