//! How the processes of one measured job synchronise, and combine their results.
//!
//! They talk through the harness, so the engine under test carries nothing but its own records.

use std::sync::mpsc::Receiver;

use resurge_cli::{Failure, Result, output};
use resurge_workload::{Audit, AuditTotals, Moment, Usage};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::{self};
use crate::scenario::Measurement;

/// A line from a child.
#[derive(Serialize, Deserialize)]
pub(crate) enum ChildMessage {
    Shared(Value),
    Done(Box<Measurement>),
    Failed(Failure),
}

impl ChildMessage {
    pub(crate) fn send(&self) -> Result<()> {
        output::text(&(serde_json::to_string(self).expect("it is plain data") + "\n"))
    }
}

/// Every process must make the same calls in the same order. Each call waits for all of them.
pub(crate) struct ProcessGroup {
    pub rank: usize,
    pub size: usize,
    replies: Receiver<String>,
}

impl ProcessGroup {
    pub(crate) fn new(rank: usize, size: usize, replies: Receiver<String>) -> Self {
        Self { rank, size, replies }
    }

    /// Whether this is rank 0, whose measurement is the one reported.
    pub(crate) fn is_leader(&self) -> bool {
        self.rank == 0
    }

    /// Every process's value, by rank.
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        if self.size == 1 {
            return Ok(vec![own]);
        }
        let failed = |cause: &dyn std::error::Error| {
            Failure::new(format!("the job's processes are out of step: {cause}"))
        };
        ChildMessage::Shared(serde_json::to_value(own).map_err(|cause| failed(&cause))?).send()?;
        let reply = self.replies.recv().map_err(|cause| failed(&cause))?;
        serde_json::from_str(&reply).map_err(|cause| failed(&cause))
    }

    pub(crate) fn barrier(&self) -> Result<()> {
        self.gather(()).map(drop)
    }

    pub(crate) fn sum(&self, own: u64) -> Result<u64> {
        Ok(self.gather(own)?.into_iter().sum())
    }

    pub(crate) fn max<T: Serialize + DeserializeOwned + Ord>(&self, own: T) -> Result<T> {
        Ok(self.gather(own)?.into_iter().max().expect("one of them is our own"))
    }

    /// Runs `act` on the leader, while the other processes wait.
    pub(crate) fn on_leader<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<()> {
        self.is_leader().then(act).transpose()?;
        self.barrier()
    }

    /// The audit of all processes together, whose sources emitted `emitted` records.
    pub(crate) fn audit(&self, own: AuditTotals, emitted: u64) -> Result<Audit> {
        Ok(self.gather(own)?.into_iter().sum::<AuditTotals>().against(emitted))
    }

    /// The highest peak of resident memory among the processes.
    pub(crate) fn peak_rss_bytes(&self) -> Result<Option<f64>> {
        Ok(self.max(host::peak_rss_bytes())?.map(|bytes| bytes as f64))
    }

    /// Sets the rate and costs of all processes together, from the first one's start to the last
    /// one's end. Returns that end.
    pub(crate) fn set_record_rate(
        &self,
        records: u64,
        began: Usage,
        ended: Usage,
        measurement: &mut Measurement,
    ) -> Result<Moment> {
        let began = Usage::total(&self.gather(began)?, Ord::min);
        let ended = Usage::total(&self.gather(ended)?, Ord::max);
        measurement.set_record_rate(records, began, ended);
        measurement.set_known([("peak_rss_bytes", self.peak_rss_bytes()?)]);
        Ok(ended.at)
    }
}
