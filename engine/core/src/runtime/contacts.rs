//! How to reach one process's part of a job from any thread.

use std::sync::Arc;

use super::messages::{Letter, Notice, Reporter};
use crate::mailbox::Address;
use crate::metrics::{JobCounters, JobTree, TaskCounters};

#[derive(Clone)]
pub struct Contacts {
    pub reporter: Reporter,
    pub tasks: Vec<Contact>,
    pub job_counters: Arc<JobCounters>,
    pub metrics: Arc<JobTree>,
}

#[derive(Clone)]
pub struct Contact {
    pub address: Address<Letter>,
    pub is_source: bool,
    pub counters: Arc<TaskCounters>,
}

impl Contacts {
    pub fn deliver(&self, notice: Notice) {
        self.tasks.iter().for_each(|task| task.deliver(notice));
    }
}

impl Contact {
    pub fn deliver(&self, notice: Notice) {
        match notice {
            Notice::Trigger(barrier) if self.is_source => self.address.trigger(barrier),
            Notice::Trigger(_) => {}
            Notice::Complete(id) => self.address.complete(id),
            Notice::Abort(id) => self.address.abort(id),
        }
    }
}
