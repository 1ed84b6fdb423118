//! `resurge simulate`: runs the engine's deterministic simulator over many seeds.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use clap::Args;
use indicatif::ProgressBar;
use resurge::internals::{Rare, simulate};
use resurge_cli::{Failure, Result, cores, output, units};
use serde::Serialize;

const DEFAULT_RUNS: u64 = 1_000;

#[derive(Args)]
pub(crate) struct Flags {
    /// The first seed [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many seeds to run [default: 1000, or 1 with --seed]
    #[arg(long, value_name = "N", value_parser = units::count)]
    runs: Option<u64>,
    /// Run seeds until this much time has passed
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    duration: Option<Duration>,
    /// Fail unless every rare state is reached
    #[arg(long)]
    require_rare: bool,
    /// Print the totals as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Totals {
    seeds: u64,
    #[serde(rename = "lives")]
    attempts: u64,
    checkpoints: u64,
    records: u64,
    /// The sum of the seeds' traces, so that it does not depend on the number of threads.
    trace: u64,
    rare_states: BTreeMap<String, u64>,
}

pub(crate) fn run(flags: &Flags) -> Result<()> {
    let default_runs = match (flags.duration, flags.seed) {
        (Some(_), _) => u64::MAX,
        (None, Some(_)) => 1,
        (None, None) => DEFAULT_RUNS,
    };
    let totals = sweep(flags, flags.runs.unwrap_or(default_runs))?;
    if flags.json { output::json(&totals) } else { output::text(&describe(&totals)) }?;
    let missed = totals.rare_states.iter().filter(|(_, visits)| **visits == 0);
    let missed: Vec<_> = missed.map(|(state, _)| state.as_str()).collect();
    if flags.require_rare && !missed.is_empty() {
        return Err(
            Failure::new(format!("never reached: {}", missed.join(", "))).with_hint("more --runs")
        );
    }
    Ok(())
}

fn sweep(flags: &Flags, runs: u64) -> Result<Totals> {
    let (started, taken, failed) = (Instant::now(), AtomicU64::new(0), AtomicBool::new(false));
    let progress =
        if runs == u64::MAX { ProgressBar::new_spinner() } else { ProgressBar::new(runs) };
    let next_seed = || {
        let in_time = flags.duration.is_none_or(|duration| started.elapsed() < duration);
        let number = taken.fetch_add(1, Relaxed);
        (in_time && number < runs && !failed.load(Relaxed))
            .then(|| flags.seed.unwrap_or(0).wrapping_add(number))
    };
    let work = || -> Result<Totals> {
        let mut totals = Totals::default();
        while let Some(seed) = next_seed() {
            let summary = simulate(seed).map_err(|violation| {
                failed.store(true, Relaxed);
                Failure::new(format!("seed {seed} fails {violation}"))
                    .with_hint(format!("resurge simulate --seed {seed}"))
            })?;
            let (attempts, checkpoints, records, trace) =
                (summary.attempts, summary.checkpoints, summary.records, summary.trace);
            totals.add(Totals {
                seeds: 1,
                attempts,
                checkpoints,
                records,
                trace,
                ..Totals::default()
            });
            progress.inc(1);
        }
        totals.rare_states =
            Rare::ALL.iter().map(|state| (format!("{state:?}"), state.visits())).collect();
        Ok(totals)
    };
    let totals = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_fold(Totals::default(), |mut totals, worker| {
            totals.add(worker.join().expect("the simulator catches panics")?);
            Ok(totals)
        })
    });
    progress.finish_and_clear();
    totals
}

impl Totals {
    fn add(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.attempts += other.attempts;
        self.checkpoints += other.checkpoints;
        self.records += other.records;
        self.trace = self.trace.wrapping_add(other.trace);
        for (state, visits) in other.rare_states {
            *self.rare_states.entry(state).or_default() += visits;
        }
    }
}

fn describe(totals: &Totals) -> String {
    let Totals { seeds, attempts, checkpoints, records, trace, rare_states } = totals;
    let states: String =
        rare_states.iter().map(|(state, visits)| format!("{visits:>12}  {state}\n")).collect();
    format!(
        "Rare states reached:\n{states}\n\
         Seeds passed: {seeds}, with {attempts} starts, {checkpoints} checkpoints \
         and {records} audited records\n\
         Trace: {trace:016x}\n"
    )
}
