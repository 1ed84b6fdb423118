//! Runs every engine at every point of a sweep, interleaved, and publishes the results.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Instant, SystemTime};

use clap::ArgMatches;

use super::entry::Entry;
use super::progress::Progress;
use super::{CommonFlags, Engine, Measurement, Peer, Peers, Run, Scenario, ScenarioFlags};
use crate::cli::{Failure, Result, output};
use crate::host::Moment;
use crate::results::{Document, EngineResult, SCHEMA, hlog, report, table};
use crate::{host, interrupt};

type Contender<S> = (Engine, Box<dyn Peer<S>>);

pub fn run<S: Scenario>(
    flags: ScenarioFlags<S>,
    points: &[ArgMatches],
    peers: fn(Engine, &CommonFlags) -> Result<Peers<S>>,
) -> Result<()> {
    let flags = flags.common;
    check_processes::<S>(points, &flags.engines)?;
    let points: Vec<S> = points.iter().map(S::from_arg_matches).collect::<Result<_, _>>()?;
    points.iter().try_for_each(S::check)?;
    for path in flags.report.as_deref().into_iter().chain(points[0].hlog()) {
        check_writable(path)?;
    }
    interrupt::catch()?;
    let mut host = host::describe()?;
    let scratch = host::scratch_in(&flags.work_dir)?;
    if flags.report.is_some() {
        host.limits = host::limits(scratch.path())?;
    }
    let mut contenders = Vec::new();
    for &engine in &flags.engines {
        contenders.extend(peers(engine, &flags)?.into_iter().map(|peer| (engine, peer)));
    }
    let mut entries = plan(&points, &contenders)?;
    let mut document = Document {
        schema: SCHEMA,
        scenario: S::NAME.into(),
        command: command_line(),
        host,
        results: entries.iter().map(|entry| entry.result.clone()).collect(),
    };
    let labels: Vec<_> = document.results.iter().map(|result| document.label(result)).collect();
    let completed = measure_all(&mut entries, &labels, contenders, &flags, scratch.path());
    document.results = entries.iter().map(|entry| entry.result.clone()).collect();
    publish(&document, &entries, &labels, &flags)?;
    completed.and_then(|()| verdict(&document))
}

fn check_processes<S: Scenario>(points: &[ArgMatches], engines: &[Engine]) -> Result<()> {
    let has_several =
        |point: &ArgMatches| matches!(point.try_get_one("processes"), Ok(Some(2_usize..)));
    let unable = engines.iter().find(|engine| !S::ACROSS_PROCESSES.contains(engine));
    let Some(engine) = unable.filter(|_| points.iter().any(has_several)) else { return Ok(()) };
    Err(Failure::usage(format!("{} runs `{}` in one process only", engine.name(), S::NAME))
        .with_hint("--processes with `recovery` on resurge, or `throughput` on resurge and timely"))
}

/// One entry per point and peer, except where a point differs only in what the peer ignores.
fn plan<'a, S: Scenario>(
    points: &'a [S],
    contenders: &[Contender<S>],
) -> Result<Vec<Entry<'a, S>>> {
    let mut entries: Vec<Entry<'a, S>> = Vec::new();
    for point in points {
        for (index, (engine, peer)) in contenders.iter().enumerate() {
            if !peer.takes(point)? {
                continue;
            }
            let (engine, mut params) = (engine.name().to_owned(), point.params());
            params.extend(peer.params(point));
            if entries.iter().any(|it| it.result.engine == engine && it.result.params == params) {
                continue;
            }
            let same_work = entries.iter().position(|it| it.point.params() == point.params());
            let baseline = same_work.or_else(|| entries.iter().position(|it| it.peer == index));
            let result =
                EngineResult { engine, version: peer.version(), params, ..Default::default() };
            entries.push(Entry { point, peer: index, baseline, result, intervals: Vec::new() });
        }
    }
    Ok(entries)
}

/// Round by round, so that a machine that drifts affects every entry alike.
fn measure_all<S: Scenario>(
    entries: &mut [Entry<'_, S>],
    labels: &[String],
    mut contenders: Vec<Contender<S>>,
    flags: &CommonFlags,
    scratch: &Path,
) -> Result<()> {
    let progress = Progress::new(flags.runs * entries.len() as u64);
    for round in 1..=flags.runs {
        for (entry, label) in entries.iter_mut().zip(labels) {
            if !entry.is_hopeless() {
                progress.begin(format!("{} on {label}, run {round} of {}", S::NAME, flags.runs));
                let began = SystemTime::now();
                let peer = contenders[entry.peer].1.as_mut();
                let run = measure(peer, entry.point, flags, scratch);
                if run.is_err() {
                    interrupt::check()?;
                }
                if let Err(failure) = run.and_then(|run| entry.add(run, began)) {
                    entry.result.failed.push(failure.to_string());
                }
            }
            progress.advance();
        }
    }
    Ok(())
}

fn measure<S>(
    peer: &mut dyn Peer<S>,
    point: &S,
    flags: &CommonFlags,
    scratch: &Path,
) -> Result<Measurement> {
    interrupt::check()?;
    let scratch = host::scratch_in(scratch)?;
    let run = Run { scratch: scratch.path(), deadline: Instant::now() + flags.timeout };
    let began = Moment::now();
    let measurement = peer.measure(point, &run)?;
    log_phase(measurement.phase.unwrap_or((began, Moment::now())))?;
    Ok(measurement)
}

/// For `scripts/bench/flamegraph.sh`: a line per run, in seconds of the monotonic clock.
fn log_phase((began, ended): (Moment, Moment)) -> Result<()> {
    let Some(path) = std::env::var_os("RESURGE_PHASE_LOG") else { return Ok(()) };
    let log = std::fs::File::options().create(true).append(true).open(&path);
    log.and_then(|mut log| writeln!(log, "{:.6},{:.6}", began.seconds(), ended.seconds()))
        .map_err(|cause| Failure::io("write", path.as_ref(), cause))
}

fn publish<S: Scenario>(
    document: &Document,
    entries: &[Entry<'_, S>],
    labels: &[String],
    flags: &CommonFlags,
) -> Result<()> {
    let baselines: Vec<_> = entries.iter().map(|entry| entry.baseline).collect();
    if flags.json {
        output::json(document)?;
    } else {
        output::text(&table::render(document, &baselines))?;
    }
    if let Some(path) = &flags.report {
        report::write(path, document, &baselines)?;
    }
    if let Some(path) = entries.first().and_then(|entry| entry.point.hlog()) {
        let labelled = entries.iter().zip(labels).flat_map(|(entry, label)| {
            entry.intervals.iter().map(|interval| (label.clone(), interval))
        });
        hlog::write(path, labelled.collect())?;
    }
    Ok(())
}

/// Fails if any run did, and gives each distinct cause once.
fn verdict(document: &Document) -> Result<()> {
    let mut causes = BTreeMap::new();
    for result in &document.results {
        for cause in &result.failed {
            causes.entry(cause).or_insert_with(|| format!("{}: {cause}", document.label(result)));
        }
    }
    let causes: Vec<_> = causes.into_values().collect();
    if causes.is_empty() { Ok(()) } else { Err(Failure::new(causes.join("\nerror: "))) }
}

/// Better to hear of a wrong path now than after the last run.
fn check_writable(path: &Path) -> Result<()> {
    let probe = match path.parent().filter(|_| !path.exists()) {
        Some(folder) => tempfile::tempfile_in(Path::new(".").join(folder)),
        None => std::fs::File::options().append(true).open(path),
    };
    probe.map(drop).map_err(|cause| Failure::io("write", path, cause))
}

fn command_line() -> Vec<String> {
    let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    std::iter::once("resurge".into()).chain(words).collect()
}
