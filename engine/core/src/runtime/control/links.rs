//! How to reach one process's part of a job from any thread.

use std::sync::Arc;

use crate::mailbox::Address;
use crate::metrics::{JobCounters, JobTree, TaskCounters};
use crate::runtime::messages::{Notice, Reporter, TaskMessage};

#[derive(Clone)]
pub(crate) struct JobLinks {
    pub reporter: Reporter,
    pub tasks: Vec<TaskLink>,
    pub job_counters: Arc<JobCounters>,
    pub metrics: Arc<JobTree>,
}

#[derive(Clone)]
pub(crate) struct TaskLink {
    pub address: Address<TaskMessage>,
    pub is_source: bool,
    pub counters: Arc<TaskCounters>,
}

impl JobLinks {
    pub(crate) fn deliver(&self, notice: Notice) {
        self.tasks.iter().for_each(|task| task.deliver(notice));
    }
}

impl TaskLink {
    pub(crate) fn deliver(&self, notice: Notice) {
        match notice {
            Notice::Trigger(barrier) if self.is_source => self.address.trigger(barrier),
            Notice::Trigger(_) => {}
            Notice::Complete(id) => self.address.complete(id),
            Notice::Abort(id) => self.address.abort(id),
        }
    }
}
