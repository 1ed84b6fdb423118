//! Takes the place of `topics` in a build without the Kafka client.

use std::sync::Arc;

use resurge::connectors::RowSource;
use resurge::{Dataflow, Stream};
use resurge_cli::{Failure, Result};

use super::entry::Entries;
use super::flags::RunFlags;
use super::kafka_flags::Address;
use super::progress::Progress;
use super::query::Query;

pub(crate) struct Topics;

impl Topics {
    pub(crate) fn new(_: &RunFlags, _: &Arc<Query>, _: &Progress) -> Self {
        Self
    }

    pub(crate) fn read(&self, _: &Dataflow, _: &Address, _: &RowSource) -> Result<Stream<Entries>> {
        Err(not_built())
    }

    pub(crate) fn write(&self, _: Stream<Entries>, _: &Address) -> Result<()> {
        Err(not_built())
    }
}

fn not_built() -> Failure {
    Failure::usage("this build of resurge has no Kafka client, which kafka:// needs")
        .with_hint("build it with --features kafka")
}
