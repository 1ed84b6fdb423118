//! Which engines run which scenario.

use crate::cli::{Failure, Result};
use crate::flink::{self, FlinkScenario};
use crate::native::Resurge;
use crate::scenario::{CommonFlags, Engine, Peer, Peers, Throughput};
use crate::timely::Timely;

/// The peers of a scenario that timely does not run.
pub fn resurge_or_flink<S: FlinkScenario>(engine: Engine, flags: &CommonFlags) -> Result<Peers<S>>
where
    Resurge: Peer<S>,
{
    match engine {
        Engine::Resurge => Ok(vec![Box::new(Resurge)]),
        Engine::Flink => flink::peers(flags),
        Engine::Timely => Err(Failure::usage("timely does not run this scenario")),
    }
}

pub fn for_throughput(engine: Engine, flags: &CommonFlags) -> Result<Peers<Throughput>> {
    match engine {
        Engine::Timely => Ok(vec![Box::new(Timely::default())]),
        _ => resurge_or_flink::<Throughput>(engine, flags),
    }
}
