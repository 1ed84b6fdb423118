//! How the processes of one measured job keep in step, and pool what they found.
//!
//! They talk through the harness, so the engine under test carries nothing but its own records.

use std::sync::mpsc::Receiver;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::cli::{Failure, Result, output};
use crate::host::{self, Moment, Usage};
use crate::scenario::Measurement;

/// A line from a child.
#[derive(Serialize, Deserialize)]
pub enum Said {
    Shared(Value),
    Done(Box<Measurement>),
    Failed(Failure),
}

impl Said {
    pub fn say(&self) -> Result<()> {
        output::text(&(serde_json::to_string(self).expect("it is plain data") + "\n"))
    }
}

/// Every process must make the same calls in the same order. Each call waits for all of them.
pub struct Crew {
    pub rank: usize,
    pub size: usize,
    replies: Receiver<String>,
}

impl Crew {
    pub fn new(rank: usize, size: usize, replies: Receiver<String>) -> Self {
        Self { rank, size, replies }
    }

    /// The process whose measurement is reported, and which does what only one must do.
    pub fn leads(&self) -> bool {
        self.rank == 0
    }

    /// Every process's value, by rank.
    pub fn gather<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        if self.size == 1 {
            return Ok(vec![own]);
        }
        let failed = |cause: &dyn std::error::Error| {
            Failure::new(format!("the job's processes are out of step: {cause}"))
        };
        Said::Shared(serde_json::to_value(own).map_err(|cause| failed(&cause))?).say()?;
        let reply = self.replies.recv().map_err(|cause| failed(&cause))?;
        serde_json::from_str(&reply).map_err(|cause| failed(&cause))
    }

    pub fn meet(&self) -> Result<()> {
        self.gather(()).map(drop)
    }

    pub fn sum(&self, own: u64) -> Result<u64> {
        Ok(self.gather(own)?.into_iter().sum())
    }

    pub fn max<T: Serialize + DeserializeOwned + Ord>(&self, own: T) -> Result<T> {
        Ok(self.gather(own)?.into_iter().max().expect("one of them is our own"))
    }

    /// Has the leader do something while the others wait.
    pub fn once<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<()> {
        self.leads().then(act).transpose()?;
        self.meet()
    }

    /// The largest among the processes.
    pub fn peak_rss_bytes(&self) -> Result<Option<f64>> {
        Ok(self.max(host::peak_rss_bytes())?.map(|bytes| bytes as f64))
    }

    /// [`Usage::charge`] for all processes, from the first one's start to the last one's end.
    /// Gives that end.
    pub fn charge(
        &self,
        began: Usage,
        ended: Usage,
        measurement: &mut Measurement,
    ) -> Result<Moment> {
        let began = Usage::total(&self.gather(began)?, Ord::min);
        let ended = Usage::total(&self.gather(ended)?, Ord::max);
        began.charge(ended, measurement);
        measurement.set_known([("peak_rss_bytes", self.peak_rss_bytes()?)]);
        Ok(ended.at)
    }
}
