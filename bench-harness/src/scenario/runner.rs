//! Runs every engine at every point of a sweep, interleaved, and publishes the results.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;
use std::time::{Instant, SystemTime};

use clap::ArgMatches;
use resurge_cli::{Failure, Result, interrupt, output};
use resurge_workload::Moment;

use super::order::shuffled_round;
use super::progress::Progress;
use super::result_builder::ResultBuilder;
use super::{CommonFlags, Engine, Measurement, Peer, Scenario, ScenarioFlags, Trial};
use crate::host;
use crate::results::{Document, EngineResult, SCHEMA, hlog, report, table};

/// An engine's name, and one way to run it.
pub(crate) type EnginePeer<S> = (String, Box<dyn Peer<S>>);

pub(crate) fn run<S: Scenario>(
    flags: ScenarioFlags<S>,
    points: &[ArgMatches],
    peers: impl FnOnce(&CommonFlags) -> Result<Vec<EnginePeer<S>>>,
) -> Result<()> {
    let flags = flags.common;
    if !(flags.peers.is_empty() || S::TAKES_EXTERNAL_PEERS) {
        return Err(Failure::usage(format!("`{}` takes no --peer", S::NAME))
            .with_hint("`resurge failover`"));
    }
    check_processes::<S>(points, &flags.engines)?;
    let mut points: Vec<S> = points.iter().map(S::from_arg_matches).collect::<Result<_, _>>()?;
    points.iter_mut().for_each(|point| point.suit(&flags.engines));
    points.iter().try_for_each(S::check)?;
    for path in flags.report.as_deref().into_iter().chain(points[0].hlog()) {
        check_writable(path)?;
    }
    interrupt::catch()?;
    let mut host = host::describe()?;
    host::leftovers::announce(&flags.work_dir);
    let scratch = host::scratch_in(&flags.work_dir)?;
    let _held = host::leftovers::hold(scratch.path())?;
    if flags.report.is_some() {
        host.limits = host::limits(scratch.path())?;
    }
    let engine_peers = peers(&flags)?;
    let mut builders = plan(&points, &engine_peers)?;
    let order_seed = flags.order_seed.unwrap_or_else(|| fastrand::u32(..));
    let mut document = Document {
        schema: SCHEMA,
        scenario: S::NAME.into(),
        command: command_line(),
        order_seed: Some(order_seed),
        complete: Some(false),
        provenance: Some(host::provenance(scratch.path())),
        host,
        results: builders.iter().map(|builder| builder.result.clone()).collect(),
    };
    let labels: Vec<_> = document.results.iter().map(|result| document.label(result)).collect();
    let completed =
        measure_all(&mut builders, &labels, engine_peers, &flags, &mut document, scratch.path());
    let has_skipped = flags.runs > 1 && builders.iter().any(ResultBuilder::first_trial_failed);
    document.complete = Some(completed.is_ok() && !has_skipped);
    document.results = builders.iter().map(|builder| builder.result.clone()).collect();
    document.work_out_ratios();
    publish(&document, &builders, &labels, &flags)?;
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

/// Plans one result per point and peer, except where a point differs only in what the peer ignores.
fn plan<'a, S: Scenario>(
    points: &'a [S],
    engine_peers: &[EnginePeer<S>],
) -> Result<Vec<ResultBuilder<'a, S>>> {
    let mut builders: Vec<ResultBuilder<'a, S>> = Vec::new();
    for point in points {
        for (index, (engine, peer)) in engine_peers.iter().enumerate() {
            if !peer.takes(point)? {
                continue;
            }
            let (engine, mut params) = (engine.clone(), point.params());
            params.extend(peer.params(point));
            if builders.iter().any(|it| it.result.engine == engine && it.result.params == params) {
                continue;
            }
            let same_work = builders.iter().position(|it| it.point.params() == point.params());
            let baseline = same_work.or_else(|| builders.iter().position(|it| it.peer == index));
            let result = EngineResult {
                engine,
                version: peer.version(),
                params,
                baseline,
                ..Default::default()
            };
            builders.push(ResultBuilder {
                point,
                peer: index,
                work: same_work.unwrap_or(builders.len()),
                result,
                intervals: Vec::new(),
            });
        }
    }
    Ok(builders)
}

/// Measures round by round, so that a machine that drifts affects every result alike.
fn measure_all<S: Scenario>(
    builders: &mut [ResultBuilder<'_, S>],
    labels: &[String],
    mut engine_peers: Vec<EnginePeer<S>>,
    flags: &CommonFlags,
    document: &mut Document,
    scratch: &Path,
) -> Result<()> {
    let progress = Progress::new(flags.runs * builders.len() as u64);
    let work = Vec::from_iter(builders.iter().map(|builder| builder.work));
    let mut random = fastrand::Rng::with_seed(document.order_seed.unwrap_or(0).into());
    for round in 1..=flags.runs {
        for index in shuffled_round(&work, &mut random) {
            let (builder, label) = (&mut builders[index], &labels[index]);
            if !builder.first_trial_failed() {
                progress.begin(format!("{} on {label}, run {round} of {}", S::NAME, flags.runs));
                let began = SystemTime::now();
                let peer = engine_peers[builder.peer].1.as_mut();
                let measured = measure(peer, builder.point, flags, scratch);
                if measured.is_err() {
                    interrupt::check()?;
                }
                if let Err(failure) = measured.and_then(|it| builder.add(it, began)) {
                    builder.result.failed.push(failure.to_string());
                }
                document.results[index] = builder.result.clone();
                host::leftovers::keep_results(
                    scratch,
                    &serde_json::to_string(document).expect("it is plain data"),
                )?;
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
    host::write_back(scratch.path())?;
    let trial = Trial { scratch: scratch.path(), deadline: Instant::now() + flags.timeout };
    let began = Moment::now();
    let measurement = peer.measure(point, &trial)?;
    log_phase(measurement.phase.unwrap_or((began, Moment::now())))?;
    Ok(measurement)
}

/// Logs when a trial's clocks ran, in seconds of the monotonic clock, for the script that draws
/// flame graphs.
fn log_phase((began, ended): (Moment, Moment)) -> Result<()> {
    let Some(path) = std::env::var_os("RESURGE_PHASE_LOG") else { return Ok(()) };
    let log = std::fs::File::options().create(true).append(true).open(&path);
    log.and_then(|mut log| writeln!(log, "{:.6},{:.6}", began.seconds(), ended.seconds()))
        .map_err(|cause| Failure::io("write", path.as_ref(), cause))
}

fn publish<S: Scenario>(
    document: &Document,
    builders: &[ResultBuilder<'_, S>],
    labels: &[String],
    flags: &CommonFlags,
) -> Result<()> {
    if flags.json {
        output::json(document)?;
    } else {
        output::text(&table::render(document))?;
    }
    if let Some(path) = &flags.report {
        report::write(path, document)?;
    }
    if let Some(path) = builders.first().and_then(|builder| builder.point.hlog()) {
        let labelled = builders.iter().zip(labels).flat_map(|(builder, label)| {
            builder.intervals.iter().map(|interval| (label.clone(), interval))
        });
        hlog::write(path, labelled.collect())?;
    }
    Ok(())
}

/// Fails if any trial did, and gives each distinct cause once.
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

/// Checks an output path before the first trial, so that a wrong one does not waste the
/// measurements.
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
