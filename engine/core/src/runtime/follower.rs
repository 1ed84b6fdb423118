//! The control thread of a process other than rank 0. It decides nothing, and passes everything on.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};

use super::contacts::Contacts;
use super::messages::{Down, JobEvent, Reply, Report, Request, Up};
use super::seed::Plan;
use super::threads::{Cores, cannot_start};
use crate::cluster::{Line, Meeting, Watch};
use crate::error::{Error, Result};

pub struct Follower {
    plan: Arc<Plan>,
    contacts: Contacts,
    leader: Line,
    _others: Watch,
    /// This process's requests that rank 0 has not answered.
    waiting: BTreeMap<u64, Reply>,
    requests: u64,
}

impl Follower {
    pub fn new(plan: Arc<Plan>, contacts: Contacts, mut meeting: Meeting) -> Result<Self> {
        let reporter = contacts.reporter.clone();
        let fail = move |lost| reporter.send(Report::Failed(lost));
        let _others = Watch::start(meeting.take_idle(), fail).map_err(cannot_start)?;
        let control = meeting.into_controls().next().expect("it has joined rank 0");
        let reporter = contacts.reporter.clone();
        let listener = move |heard: Result<Down>, _: &_| {
            reporter.send(Report::Heard(heard.unwrap_or_else(|lost| Down::End(Err(lost)))));
        };
        let leader = Line::open(control, listener).map_err(cannot_start)?;
        Ok(Self { plan, contacts, leader, _others, waiting: BTreeMap::new(), requests: 0 })
    }

    /// Even its own failure goes to rank 0 first, so that every process ends with the same story.
    pub fn run(mut self, reports: mpsc::Receiver<Report>, mut cores: Cores) -> Result<()> {
        let outcome = Error::catch("an event listener", || {
            reports.iter().find_map(|report| self.handle(report)).expect("this holds a sender")
        });
        cores.stop();
        drop(self);
        outcome
    }

    fn handle(&mut self, report: Report) -> Option<Result<()>> {
        let up = match report {
            Report::Heard(down) => return self.hear(down),
            Report::Passed(milestone) => Up::Passed(milestone),
            Report::Acknowledged(ack) => Up::Acknowledged(ack),
            Report::Declined(id, error) => Up::Declined(id, error),
            Report::Failed(error) => Up::Failed(error),
            Report::Requested(Request { savepoint, stop, reply }) => {
                self.requests += 1;
                self.waiting.insert(self.requests, reply);
                Up::Requested { number: self.requests, savepoint: savepoint.map(Into::into), stop }
            }
        };
        self.leader.post.send(&up);
        None
    }

    fn hear(&mut self, down: Down) -> Option<Result<()>> {
        match down {
            Down::Notice(notice) => self.contacts.deliver(notice),
            Down::Event(event) => {
                let completed = matches!(event, JobEvent::CheckpointCompleted(_));
                self.contacts.job_counters.checkpoints.add(completed.into());
                self.plan.tell(&event);
            }
            Down::Answer(number, answer) => self.waiting.remove(&number)?(answer),
            Down::End(outcome) => return Some(outcome),
        }
        None
    }
}
