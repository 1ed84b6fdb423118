//! The engines under test, and which of them run which scenario.

mod child;
pub(crate) mod external;
pub(crate) mod flink;
pub(crate) mod jvm;
pub(crate) mod kafka;
mod kafka_streams;
mod resurge;
pub(crate) mod spark;
mod timely;

use std::rc::Rc;

use resurge_cli::{Failure, Result};

use self::child::ChildJob;
use self::external::{External, Launches, UserCommand};
use self::flink::FlinkScenario;
use self::kafka::Broker;
use self::resurge::Resurge;
use self::timely::Timely;
use crate::scenario::{
    CommonFlags, Engine, EnginePeer, Failover, Peer, Peers, Throughput, TopicThroughput,
    command_words,
};

/// The peers of each engine of `--engine`.
fn of_each<S>(
    flags: &CommonFlags,
    peers: impl Fn(Engine) -> Result<Peers<S>>,
) -> Result<Vec<EnginePeer<S>>> {
    let mut all = Vec::new();
    for &engine in &flags.engines {
        all.extend(peers(engine)?.into_iter().map(|peer| (engine.name().to_owned(), peer)));
    }
    Ok(all)
}

fn not_run_by(engine: Engine) -> Failure {
    Failure::usage(format!("{} does not run this scenario", engine.name()))
}

/// The peers of a scenario that only those two run.
pub(crate) fn resurge_or_flink<S: FlinkScenario>(flags: &CommonFlags) -> Result<Vec<EnginePeer<S>>>
where
    Resurge: Peer<S>,
{
    of_each(flags, |engine| match engine {
        Engine::Resurge => Ok(vec![Box::new(Resurge)]),
        Engine::Flink => flink::peers(flags),
        _ => Err(not_run_by(engine)),
    })
}

pub(crate) fn for_throughput(flags: &CommonFlags) -> Result<Vec<EnginePeer<Throughput>>> {
    of_each(flags, |engine| match engine {
        Engine::Resurge => Ok(vec![Box::new(Resurge)]),
        Engine::Flink => flink::peers(flags),
        Engine::Timely => Ok(vec![Box::new(Timely::default())]),
        Engine::Spark | Engine::KafkaStreams => Err(not_run_by(engine)),
    })
}

pub(crate) fn for_failover(
    flags: &CommonFlags,
    is_on_topics: bool,
) -> Result<Vec<EnginePeer<Failover>>> {
    through_protocol(flags, is_on_topics)
}

pub(crate) fn for_topic_throughput(
    flags: &CommonFlags,
) -> Result<Vec<EnginePeer<TopicThroughput>>> {
    through_protocol(flags, true)
}

/// The engines of `--engine` and `--peer`. On topics, all of them share one broker.
fn through_protocol<S>(flags: &CommonFlags, is_on_topics: bool) -> Result<Vec<EnginePeer<S>>>
where
    External: Peer<S>,
{
    let broker = is_on_topics.then(|| Broker::new(&flags.work_dir)).transpose()?.map(Rc::new);
    let peer = |launch| Box::new(External::new(launch, broker.clone())) as Box<dyn Peer<S>>;
    let mut all = of_each(flags, |engine| {
        let launches: Launches = match engine {
            Engine::Resurge => resurge::failover::launches(is_on_topics)?,
            Engine::Flink => flink::failover::launches(flags, is_on_topics)?,
            Engine::Spark => spark::launches(is_on_topics)?,
            Engine::KafkaStreams => kafka_streams::launches()?,
            Engine::Timely => return Err(not_run_by(engine)),
        };
        Ok(launches.into_iter().map(peer).collect())
    })?;
    for (name, command) in flags.peers.iter().filter_map(|peer| peer.split_once('=')) {
        if all.iter().any(|(other, _)| other == name) {
            return Err(Failure::usage(format!("two peers are named {name}")));
        }
        let words = command_words(command).map_err(Failure::usage)?;
        all.push((name.into(), peer(Box::new(UserCommand(words)))));
    }
    Ok(all)
}

/// The entry point of a child process, if `name` is one of the subcommands that start one.
pub(crate) fn child_command(name: &str) -> Option<fn() -> Result<()>> {
    match name {
        resurge::ResurgeJob::COMMAND => Some(child::serve::<resurge::ResurgeJob>),
        resurge::failover::LAUNCHER_COMMAND => Some(resurge::failover::launch),
        resurge::failover::WORKER_COMMAND => Some(resurge::failover::work),
        timely::TimelyJob::COMMAND => Some(child::serve::<timely::TimelyJob>),
        _ => None,
    }
}
