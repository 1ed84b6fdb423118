//! The `resurge` command: benchmark scenarios, their peers and reports, and the file aggregator.

mod child;
mod cli;
mod commands;
mod compare;
mod crew;
mod doctor;
mod engines;
mod exporter;
mod flink;
mod host;
mod inspect;
mod interrupt;
mod native;
mod nexmark;
mod process;
mod results;
mod run;
mod scenario;
mod simulate;
mod timely;
mod workload;

use std::process::ExitCode;

use cli::Result;
use commands::{Command, CommandLine};
use engines::{for_throughput, resurge_or_flink};

fn main() -> ExitCode {
    match CommandLine::parse().and_then(dispatch) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn dispatch(line: CommandLine) -> Result<()> {
    match line.command {
        Command::Recovery(flags) => scenario::run(flags, &line.points, resurge_or_flink),
        Command::Throughput(flags) => scenario::run(flags, &line.points, for_throughput),
        Command::Latency(flags) => scenario::run(flags, &line.points, resurge_or_flink),
        Command::Checkpoint(flags) => scenario::run(flags, &line.points, resurge_or_flink),
        Command::Leak(flags) => scenario::run(flags, &line.points, resurge_or_flink),
        Command::Nexmark(flags) => scenario::run(flags, &line.points, resurge_or_flink),
        Command::NexmarkEvents(flags) => nexmark::export::print_events(&flags),
        Command::NexmarkJob(flags) => nexmark::export::run_job(&flags),
        Command::Simulate(flags) => simulate::run(&flags),
        Command::Doctor(flags) => doctor::run(&flags),
        Command::Compare(flags) => compare::run(&flags),
        Command::InstallFlink(flags) => flink::install(&flags),
        Command::Run(flags) => run::run(&flags),
        Command::Inspect(flags) => inspect::run(&flags),
        Command::Child => child::serve::<native::Assignment>(),
        Command::TimelyChild => child::serve::<crate::timely::Assignment>(),
    }
}
