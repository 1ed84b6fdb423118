//! Runs every engine at every point of a sweep, interleaved, and prints the results.

use clap::ArgMatches;

use super::{Scenario, ScenarioFlags};
use crate::cli::Result;

pub fn run<S: Scenario>(flags: ScenarioFlags<S>, _points: &[ArgMatches]) -> Result<()> {
    flags.common.engines.iter().try_for_each(|&engine| S::peers(engine, &flags.common).map(drop))
}
