//! The `resurge` command: benchmark scenarios, their peers and reports, and the file aggregator.

mod cli;
mod interrupt;
mod process;
mod results;
mod scenario;

use std::process::ExitCode;

use cli::{Command, CommandLine, Result};

fn main() -> ExitCode {
    match CommandLine::parse().and_then(dispatch) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn dispatch(line: CommandLine) -> Result<()> {
    match line.command {
        Command::Recovery(flags) => scenario::run(flags, &line.points),
        Command::Throughput(flags) => scenario::run(flags, &line.points),
        Command::Latency(flags) => scenario::run(flags, &line.points),
    }
}
