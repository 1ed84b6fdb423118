//! Where a job commits its output: in files, or in a topic.

use std::time::Duration;

use resurge_cli::Result;
use resurge_failover::OutputAudit;

use super::committed::Committed;
use crate::peers::kafka::TopicClient;

/// A topic's commit arrives in many pieces, and its partitions' reader may be behind.
const TOPIC_DELAY_MAX: Duration = Duration::from_secs(20);

pub(super) enum Output {
    Files(Committed),
    Topic(TopicClient),
}

impl Output {
    /// Says whether any output is new.
    pub(super) fn poll(&mut self) -> Result<bool> {
        match self {
            Self::Files(files) => Ok(files.poll()),
            Self::Topic(client) => client.poll(),
        }
    }

    pub(super) fn read_into(&mut self, audit: &mut OutputAudit, due: u64) -> Result<()> {
        match self {
            Self::Files(files) => files.read_into(audit, due)?,
            Self::Topic(client) => client.take_lines().for_each(|lines| audit.add(&lines, due)),
        }
        Ok(())
    }

    /// How long after its commit a line may still be unseen.
    pub(super) fn delay_max(&self) -> Duration {
        match self {
            Self::Files(_) => Duration::ZERO,
            Self::Topic(_) => TOPIC_DELAY_MAX,
        }
    }

    pub(super) fn check_unchanged(&self) -> Result<()> {
        match self {
            Self::Files(files) => files.check_unchanged(),
            Self::Topic(_) => Ok(()),
        }
    }
}
