//! The engines under test, and which of them run which scenario.

mod child;
pub(crate) mod flink;
mod resurge;
mod timely;

use resurge_cli::{Failure, Result};

use self::child::ChildJob;
use self::flink::FlinkScenario;
use self::resurge::Resurge;
use self::timely::Timely;
use crate::scenario::{CommonFlags, Engine, Peer, Peers, Throughput};

/// The peers of a scenario that timely does not run.
pub(crate) fn resurge_or_flink<S: FlinkScenario>(
    engine: Engine,
    flags: &CommonFlags,
) -> Result<Peers<S>>
where
    Resurge: Peer<S>,
{
    match engine {
        Engine::Resurge => Ok(vec![Box::new(Resurge)]),
        Engine::Flink => flink::peers(flags),
        Engine::Timely => Err(Failure::usage("timely does not run this scenario")),
    }
}

pub(crate) fn for_throughput(engine: Engine, flags: &CommonFlags) -> Result<Peers<Throughput>> {
    match engine {
        Engine::Timely => Ok(vec![Box::new(Timely::default())]),
        _ => resurge_or_flink::<Throughput>(engine, flags),
    }
}

/// The entry point of a child process, if `name` is one of the subcommands that start one.
pub(crate) fn child_command(name: &str) -> Option<fn() -> Result<()>> {
    match name {
        resurge::ResurgeJob::COMMAND => Some(child::serve::<resurge::ResurgeJob>),
        timely::TimelyJob::COMMAND => Some(child::serve::<timely::TimelyJob>),
        _ => None,
    }
}
