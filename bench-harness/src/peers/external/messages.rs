//! The lines and datagrams of the peer protocol. Pure logic.

use resurge_failover::{Job, Progress};
use serde::{Deserialize, Serialize};

use crate::results::Params;

pub(crate) const PROTOCOL: u32 = 1;
/// A report can wait this long while the harness reads output.
const CLOCK_SKEW_MAX_US: u64 = 3_600_000_000;
const TASKS_MAX: usize = 1 << 16;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(crate) enum ToPeer {
    Job { protocol: u32, job: Box<Job> },
    Prepare,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(crate) enum FromPeer {
    Hello {
        protocol: u32,
        version: String,
        #[serde(default)]
        settings: Params,
        #[serde(default)]
        warm_up_s: f64,
        #[serde(default)]
        takes_topics: bool,
    },
    Prepared,
    Restarting {
        time_us: u64,
    },
    Error {
        message: String,
    },
}

/// Reads a datagram that arrives when `due` records have been due, or says what is wrong with it.
pub(super) fn read_progress(datagram: &[u8], due: u64, now_us: u64) -> Result<Progress, String> {
    let progress: Progress = serde_json::from_slice(datagram).map_err(|it| it.to_string())?;
    if progress.task >= progress.tasks.min(TASKS_MAX) || progress.next > Some(due + 1) {
        return Err("there is no such task, or that record is not yet due".into());
    }
    if progress.time_us.abs_diff(now_us) > CLOCK_SKEW_MAX_US {
        return Err("its time is not now, in microseconds since the epoch".into());
    }
    Ok(progress)
}
