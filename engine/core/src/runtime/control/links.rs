//! How to reach one process's part of a job from any thread.

use std::sync::{Arc, mpsc};

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{GroupRange, KeyHash};
use crate::mailbox::Address;
use crate::metrics::{JobCounters, JobTree, TaskCounters};
use crate::runtime::messages::{Notice, Reporter, TaskMessage};
use crate::store::StageKind;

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
    pub operator: Arc<str>,
    pub kind: StageKind,
    pub groups: GroupRange,
    pub counters: Arc<TaskCounters>,
}

impl JobLinks {
    /// Links that lead nowhere, for a job that is not running.
    pub(crate) fn unconnected() -> Self {
        let (tasks, job_counters, metrics) = Default::default();
        Self { reporter: Reporter(mpsc::channel().0), tasks, job_counters, metrics }
    }

    /// The task of a keyed operator that has the state of this hash.
    pub(crate) fn owner(&self, operator: &str, hash: KeyHash) -> Result<&TaskLink> {
        let is_its =
            |task: &&TaskLink| task.kind == StageKind::Keyed && *task.operator == *operator;
        let mut tasks = self.tasks.iter().filter(is_its).peekable();
        let (message, hint) = match tasks.peek() {
            Some(_) => ("another process has this key of", "ask each process of the job"),
            None => ("the job has no keyed operator", "name the operator as the job does"),
        };
        let missing =
            || Error::new(ErrorKind::Config, format!("{message} {operator:?}")).with_hint(hint);
        tasks.find(|task| task.groups.contains(hash.group())).ok_or_else(missing)
    }

    pub(crate) fn deliver(&self, notice: Notice) {
        self.tasks.iter().for_each(|task| task.deliver(notice));
    }
}

impl TaskLink {
    pub(crate) fn deliver(&self, notice: Notice) {
        match notice {
            Notice::Trigger(barrier) if self.kind == StageKind::Source => {
                self.address.trigger(barrier)
            }
            Notice::Trigger(_) => {}
            Notice::Complete(id) => self.address.complete(id),
            Notice::Abort(id) => self.address.abort(id),
            // A full mailbox loses nothing, since the notice is repeated.
            Notice::Hold(id) => drop(self.address.post(TaskMessage::Hold(id))),
        }
    }
}
