//! The control thread of a process other than rank 0. It decides nothing, and passes everything on.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use super::links::JobLinks;
use crate::cluster::{ControlConnection, LinkWatcher, Rendezvous};
use crate::error::{Error, Result};
use crate::runtime::core::spec::Plan;
use crate::runtime::core::threads::{Cores, cannot_start};
use crate::runtime::messages::{FollowerMessage, JobEvent, LeaderMessage, Reply, Report, Request};

pub(crate) struct Follower {
    plan: Arc<Plan>,
    links: JobLinks,
    leader: ControlConnection,
    _others: LinkWatcher,
    /// This process's requests that rank 0 has not answered.
    waiting: BTreeMap<u64, Reply>,
    requests: u64,
}

impl Follower {
    pub(crate) fn new(
        plan: Arc<Plan>,
        links: JobLinks,
        mut rendezvous: Rendezvous,
    ) -> Result<Self> {
        let reporter = links.reporter.clone();
        let fail = move |lost| reporter.send(Report::Failed(lost));
        let _others = LinkWatcher::start(rendezvous.take_idle(), fail).map_err(cannot_start)?;
        let control = rendezvous.into_controls().next().expect("it has joined rank 0");
        let reporter = links.reporter.clone();
        let listener = move |heard: Result<LeaderMessage>, _: &_| {
            reporter.send(Report::FromLeader(
                heard.unwrap_or_else(|lost| LeaderMessage::End(Err(lost))),
            ));
        };
        let leader = ControlConnection::open(control, listener).map_err(cannot_start)?;
        Ok(Self { plan, links, leader, _others, waiting: BTreeMap::new(), requests: 0 })
    }

    /// Even this process's own failure goes to rank 0 first, so that all end with the same error.
    pub(crate) fn run(mut self, reports: mpsc::Receiver<Report>, mut cores: Cores) -> Result<()> {
        let outcome = Error::catch("the control thread", || {
            reports.iter().find_map(|report| self.handle(report)).expect("this holds a sender")
        });
        cores.stop();
        drop(self);
        outcome
    }

    fn handle(&mut self, report: Report) -> Option<Result<()>> {
        let up = match report {
            Report::FromLeader(down) => return self.hear(down),
            Report::MilestoneReached(milestone) => FollowerMessage::MilestoneReached(milestone),
            Report::Acknowledged(ack) => FollowerMessage::Acknowledged(ack),
            Report::Declined(id, error) => FollowerMessage::Declined(id, error),
            Report::SinkFull(snapshot) => FollowerMessage::SinkFull(snapshot),
            Report::Failed(error) => FollowerMessage::Failed(error),
            Report::Event(event) => {
                self.plan.config.tell(&event);
                return None;
            }
            Report::Committed(_) | Report::Copied(..) => unreachable!("only rank 0 does these"),
            Report::Requested(Request { savepoint, stop, reply }) => {
                self.requests += 1;
                self.waiting.insert(self.requests, reply);
                FollowerMessage::Requested {
                    number: self.requests,
                    savepoint: savepoint.map(Into::into),
                    stop,
                }
            }
        };
        self.leader.sender.send(&up);
        None
    }

    fn hear(&mut self, down: LeaderMessage) -> Option<Result<()>> {
        match down {
            LeaderMessage::Notice(notice) => self.links.deliver(notice),
            LeaderMessage::Event(event) => {
                let completed = matches!(event, JobEvent::CheckpointCompleted(_));
                self.links.job_counters.checkpoints.add(completed.into());
                self.plan.config.tell(&event);
            }
            LeaderMessage::Answer(number, answer) => self.waiting.remove(&number)?(answer),
            LeaderMessage::End(outcome) => return Some(outcome),
        }
        None
    }
}
