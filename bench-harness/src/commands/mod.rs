//! The subcommands, and the command line that chooses one.

mod check_peer;
mod compare;
mod doctor;
mod inspect;
mod nexmark;
mod report;
mod simulate;
mod sweep;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use resurge_aggregate::RunFlags;
use resurge_cli::Result;
use resurge_nexmark::EventFlags;

use crate::peers::{
    self, flink, for_failover, for_throughput, for_topic_throughput, kafka, resurge_or_flink, spark,
};
use crate::scenario::{
    self, Checkpoint, Failover, Latency, Leak, Nexmark, Recovery, Scenario, ScenarioFlags,
    Throughput, TopicThroughput,
};

/// A stream engine that recovers at once, and the harness that measures it.
#[derive(Parser)]
#[command(name = "resurge", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Kill a back-pressured job, restore it at another parallelism, and time the recovery
    Recovery(ScenarioFlags<Recovery>),
    /// Hit a job that runs at a constant rate, and time its return to normal
    Failover(ScenarioFlags<Failover>),
    /// Measure records per second through a keyed exchange, with checkpoints running
    Throughput(ScenarioFlags<Throughput>),
    /// Measure records per second and per CPU second through a keyed count from topic to topic
    TopicThroughput(ScenarioFlags<TopicThroughput>),
    /// Measure how long after it was due each record is processed, at a fixed rate
    Latency(ScenarioFlags<Latency>),
    /// Measure what a checkpoint costs when little of a large state has changed
    Checkpoint(ScenarioFlags<Checkpoint>),
    /// Measure whether anything grows with finished splits, checkpoints or restarts
    Leak(ScenarioFlags<Leak>),
    /// Measure events per second through the queries of the Nexmark auction benchmark
    Nexmark(ScenarioFlags<Nexmark>),
    /// Print the Nexmark events as JSON Lines
    NexmarkEvents(EventFlags),
    /// Write one Nexmark query's rows to a folder, exactly once through any crash
    NexmarkJob(nexmark::JobFlags),
    /// Run the engine in a deterministic simulator that injects crashes and faults
    Simulate(simulate::Flags),
    /// Say what works on this machine and how to mend the rest, and measure its memory and disk
    Doctor(doctor::Flags),
    /// Say what got better or worse between two result files
    Compare(compare::CompareFlags),
    /// Redraw and merge saved results, as a web page, CSV or pictures
    Report(report::ReportFlags),
    /// Check that a program speaks the peer protocol, for failover --peer
    CheckPeer(check_peer::CheckPeerFlags),
    /// Fetch Apache Kafka into your cache folder, for --topics and --engine kafka-streams
    InstallKafka,
    /// Fetch Apache Spark into your cache folder, for --engine spark
    InstallSpark(spark::InstallFlags),
    /// Fetch Apache Flink into your cache folder, for --engine flink
    InstallFlink(flink::InstallFlags),
    /// Aggregate CSV and JSON Lines files by key and window, exactly once
    Run(RunFlags),
    /// List the checkpoints in a state folder, and check them for damage
    Inspect(inspect::InspectFlags),
}

/// Runs the command that this process's arguments name.
pub(crate) fn run() -> Result<()> {
    let arguments: Vec<_> = std::env::args_os().collect();
    // A restore is timed from the start of its process, so a child does not build the parser.
    if let Some(serve) = arguments.get(1).and_then(|name| peers::child_command(name.to_str()?)) {
        return serve();
    }
    let parser = Cli::command();
    let lines = sweep::expand(&parser, arguments)?;
    let matches: Vec<_> =
        lines.into_iter().map(|line| parser.clone().get_matches_from(line)).collect();
    let command = Cli::from_arg_matches(&matches[0])?.command;
    // The subcommand's flags at each point of the sweep, in the order typed.
    let points = matches.into_iter().filter_map(|mut point| point.remove_subcommand());
    let points: Vec<_> = points.map(|(_, flags)| flags).collect();
    match command {
        Command::Recovery(flags) => scenario::run(flags, &points, resurge_or_flink),
        Command::Failover(mut flags) => {
            flags.point.suit(&flags.common.engines);
            let is_on_topics = flags.point.topics;
            scenario::run(flags, &points, |common| for_failover(common, is_on_topics))
        }
        Command::TopicThroughput(flags) => scenario::run(flags, &points, for_topic_throughput),
        Command::Throughput(flags) => scenario::run(flags, &points, for_throughput),
        Command::Latency(flags) => scenario::run(flags, &points, resurge_or_flink),
        Command::Checkpoint(flags) => scenario::run(flags, &points, resurge_or_flink),
        Command::Leak(flags) => scenario::run(flags, &points, resurge_or_flink),
        Command::Nexmark(flags) => scenario::run(flags, &points, resurge_or_flink),
        Command::NexmarkEvents(flags) => nexmark::print_events(&flags),
        Command::NexmarkJob(flags) => nexmark::run_job(&flags),
        Command::Simulate(flags) => simulate::run(&flags),
        Command::Doctor(flags) => doctor::run(&flags),
        Command::Compare(flags) => compare::run(&flags),
        Command::Report(flags) => report::run(&flags),
        Command::CheckPeer(flags) => check_peer::run(&flags),
        Command::InstallKafka => kafka::install(),
        Command::InstallSpark(flags) => spark::install(&flags),
        Command::InstallFlink(flags) => flink::install(&flags),
        Command::Run(flags) => resurge_aggregate::run(&flags),
        Command::Inspect(flags) => inspect::run(&flags),
    }
}
