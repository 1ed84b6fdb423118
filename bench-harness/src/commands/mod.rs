//! The subcommands, and the command line that chooses one.

mod sweep;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::cli::Result;
use crate::compare::CompareFlags;
use crate::flink::InstallFlags;
use crate::inspect::InspectFlags;
use crate::run::RunFlags;
use crate::scenario::{Checkpoint, Latency, Leak, Nexmark, Recovery, ScenarioFlags, Throughput};

/// A stream engine that recovers at once, and the harness that measures it.
#[derive(Parser)]
#[command(name = "resurge", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Kill a back-pressured job, restore it at another parallelism, and time the recovery
    Recovery(ScenarioFlags<Recovery>),
    /// Measure records per second through a keyed exchange, with checkpoints running
    Throughput(ScenarioFlags<Throughput>),
    /// Measure how long after it was due each record is processed, at a fixed rate
    Latency(ScenarioFlags<Latency>),
    /// Measure what a checkpoint costs when little of a large state has changed
    Checkpoint(ScenarioFlags<Checkpoint>),
    /// Measure whether anything grows with finished splits, checkpoints or restarts
    Leak(ScenarioFlags<Leak>),
    /// Measure events per second through the queries of the Nexmark auction benchmark
    Nexmark(ScenarioFlags<Nexmark>),
    /// Print the Nexmark events as JSON Lines
    NexmarkEvents(crate::nexmark::EventFlags),
    /// Write one Nexmark query's rows to a folder, exactly once through any crash
    NexmarkJob(crate::nexmark::export::JobFlags),
    /// Run the engine in a deterministic simulator that injects crashes and faults
    Simulate(crate::simulate::Flags),
    /// Say what works on this machine and how to mend the rest, and measure its memory and disk
    Doctor(crate::doctor::Flags),
    /// Say what got better or worse between two result files
    Compare(CompareFlags),
    /// Fetch Apache Flink into your cache folder, for --engine flink
    InstallFlink(InstallFlags),
    /// Aggregate CSV and JSON Lines files by key and window, exactly once
    Run(RunFlags),
    /// List the checkpoints in a state folder, and check them for damage
    Inspect(InspectFlags),
    /// One job of a scenario, started by the harness
    #[command(hide = true)]
    Child,
    /// The same on timely
    #[command(hide = true)]
    TimelyChild,
}

/// What the user typed, with any sweep spelled out.
pub struct CommandLine {
    /// The command; of a sweep, its first point.
    pub command: Command,
    /// The subcommand's flags at each point of the sweep, in the order typed.
    pub points: Vec<ArgMatches>,
}

impl CommandLine {
    /// Reads this process's arguments. Prints help or a usage error and exits where that is due.
    pub fn parse() -> Result<Self> {
        let grammar = Cli::command();
        let lines = sweep::expand(&grammar, std::env::args_os().collect())?;
        let matches: Vec<_> =
            lines.into_iter().map(|line| grammar.clone().get_matches_from(line)).collect();
        let command = Cli::from_arg_matches(&matches[0])?.command;
        let points = matches.into_iter().filter_map(|mut point| point.remove_subcommand());
        Ok(Self { command, points: points.map(|(_, flags)| flags).collect() })
    }
}
