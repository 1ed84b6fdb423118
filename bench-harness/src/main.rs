//! The `resurge` command: benchmark scenarios, their peers and their reports.
//!
//! This crate is compiled without optimisation, to keep the first build short. Code that runs for
//! each record belongs in the crates under `timed/`.

#![warn(clippy::print_stderr)]
#![warn(unreachable_pub)]

mod commands;
mod host;
mod peers;
mod results;
mod scenario;

use std::process::ExitCode;

fn main() -> ExitCode {
    match commands::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
