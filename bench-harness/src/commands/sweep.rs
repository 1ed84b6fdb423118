//! Turns a command line with comma lists into one command line per point of the sweep.
//!
//! Doing this before parsing lets every flag keep a plain, single value, so a new scenario needs no
//! code for sweeps.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Command};
use resurge_cli::{Failure, Result};

const MAX_POINTS: usize = 10_000;
/// The flag that marks a subcommand as a scenario. It applies to a sweep as a whole.
const RUNS: &str = "runs";

/// Returns one command line per point, and at least one. The list typed first varies slowest.
pub(super) fn expand(parser: &Command, mut line: Vec<OsString>) -> Result<Vec<Vec<OsString>>> {
    let subcommand = line.get(1).and_then(|name| parser.find_subcommand(name));
    let Some(scenario) = subcommand.filter(|it| it.get_arguments().any(|arg| arg.get_id() == RUNS))
    else {
        return Ok(vec![line]);
    };
    let defaults: Vec<_> =
        scenario.get_arguments().filter_map(|arg| default_list(arg, &line)).collect();
    line.splice(2..2, defaults);
    let mut lines = vec![Vec::new()];
    for (index, word) in line.iter().enumerate() {
        let previous = index.checked_sub(1).and_then(|index| line[index].to_str());
        let choices = word.to_str().and_then(|word| choices(scenario, previous, word));
        let choices = choices.unwrap_or_else(|| vec![word.clone()]);
        if lines.len() * choices.len() > MAX_POINTS {
            return Err(Failure::usage(format!("the sweep has more than {MAX_POINTS} points"))
                .with_hint("shorter comma lists"));
        }
        let extend = |start: &Vec<OsString>| -> Vec<Vec<OsString>> {
            choices.iter().map(|choice| start.iter().chain([choice]).cloned().collect()).collect()
        };
        lines = lines.iter().flat_map(extend).collect();
    }
    Ok(lines)
}

/// The flag with its default spelled out, if that is a sweep and the flag was not typed.
fn default_list(arg: &Arg, line: &[OsString]) -> Option<OsString> {
    let (flag, default) =
        (format!("--{}", arg.get_long()?), arg.get_default_values().first()?.to_str()?);
    let is_typed = line.iter().any(|word| word.to_string_lossy().split('=').next() == Some(&flag));
    (sweeps(arg) && default.contains(',') && !is_typed).then(|| format!("{flag}={default}").into())
}

/// What may stand in the place of `word`, if it is the value of a flag that sweeps.
fn choices(scenario: &Command, previous: Option<&str>, word: &str) -> Option<Vec<OsString>> {
    let (flag, prefix, list) = match word.split_once('=') {
        Some((flag, list)) => (flag, &word[..=flag.len()], list),
        None => (previous?, "", word),
    };
    let name = flag.strip_prefix("--")?;
    let arg = scenario.get_arguments().find(|arg| arg.get_long() == Some(name))?;
    sweeps(arg).then(|| list.split(',').map(|value| format!("{prefix}{value}").into()).collect())
}

/// Whether a comma list in this flag is a sweep. It is for numbers and enumerations, but a name or
/// a path may contain a comma.
fn sweeps(arg: &Arg) -> bool {
    let parsed = arg.get_value_parser().type_id();
    let is_text = parsed == TypeId::of::<String>() || parsed == TypeId::of::<PathBuf>();
    let is_list = arg.get_value_delimiter().is_some();
    arg.get_action().takes_values() && !is_text && !is_list && arg.get_id() != RUNS
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn expanded(line: &str) -> Vec<String> {
        let words = line.split(' ').map(OsString::from).collect();
        let lines = expand(&crate::commands::Cli::command(), words).unwrap();
        lines.iter().map(|line| line[2..].join(" ".as_ref()).into_string().unwrap()).collect()
    }

    #[test]
    fn the_list_typed_first_varies_slowest() {
        assert_eq!(
            expanded("resurge recovery --to 3,1 --io=uring,blocking"),
            [
                "--to 3 --io=uring",
                "--to 3 --io=blocking",
                "--to 1 --io=uring",
                "--to 1 --io=blocking"
            ]
        );
    }

    #[test]
    fn a_default_list_sweeps_unless_its_flag_is_typed() {
        let lines = expanded("resurge nexmark --seed 1");
        assert_eq!((lines.len(), &*lines[7]), (8, "--query=q11 --seed 1"));
        assert_eq!(expanded("resurge nexmark --query q5"), ["--query q5"]);
        assert_eq!(expanded("resurge nexmark --query=q5"), ["--query=q5"]);
    }

    #[test]
    fn paths_columns_and_engines_keep_their_commas() {
        let flags = "--input a,b.csv --key x,y --engine resurge,timely";
        assert_eq!(expanded(&format!("resurge throughput {flags}")), [flags]);
    }
}
