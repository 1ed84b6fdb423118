//! `resurge run`: aggregates CSV and JSON Lines files, and Kafka topics, by key, exactly once.

#![warn(clippy::print_stderr)]
#![warn(unreachable_pub)]

mod entry;
mod flags;
mod flow;
mod kafka_flags;
mod key;
mod launch;
mod ledger;
mod names;
mod number;
mod packer;
mod parts;
mod places;
mod progress;
mod query;
mod source;
mod stop;
mod sum;
mod table;
#[cfg_attr(not(feature = "kafka"), path = "no_topics.rs")]
mod topics;
mod totals;
mod window;

use std::path::Path;
use std::sync::Arc;

use jiff::tz::TimeZone;
use resurge::connectors::FileSink;
use resurge::{Cluster, Config, Dataflow, Stream, Throttle};
use resurge_cli::metrics_server::start_job;
use resurge_cli::{Failure, Result, output};

use entry::Aside;
use flags::{Emit, StateFlags};
use kafka_flags::Address;
use packer::Packer;
use places::{Inputs, Output};
use progress::Progress;
use query::Query;
use stop::{Ending, Signals};
use table::Table;
use topics::Topics;
use window::Window;

pub use flags::RunFlags;

/// Runs the command until its input ends or a signal stops it.
pub fn run(flags: &RunFlags) -> Result<()> {
    let query = Arc::new(Query::new(flags)?);
    let cluster = launch::cluster(flags)?;
    let (inputs, output) = (Inputs::of(flags)?, Output::of(flags)?);
    inputs.check_beside(output.as_ref())?;
    let progress = Progress::new(cluster.as_ref().map(Cluster::rank));
    let topics = Topics::new(flags, &query, &progress);

    let flow = Dataflow::new(&(query.identity() + &inputs.identity()));
    let source = source::of(flags, &inputs.files, &query).map_err(as_usage)?;
    let source = progress.report_notices(source);
    mention_window_zone(&query, &progress);
    let read_topic = |address| topics.read(&flow, address, &source);
    let mut streams = inputs.topics.iter().map(read_topic).collect::<Result<Vec<_>>>()?;
    if !inputs.files.is_empty() {
        let packer = Packer::new(&query, flags.input.on_bad_row, &progress);
        streams.push(flow::read_files(&flow, source, packer));
    }
    let entries = streams.into_iter().reduce(Stream::union).expect("an input is required");
    let throttle = flags.throttle.map_or_else(Throttle::unlimited, Throttle::per_second);
    let results = flow::aggregate(entries, &query, throttle);

    let Some(output) = output else {
        let table = Table::default();
        results.sink("output", table.clone());
        return run_to_table(flags, &query, flow, &table, &progress);
    };
    match &output {
        Output::Folder(out) => {
            let mut sink = parts::sink(out, &query);
            sink = flags.roll_size.into_iter().fold(sink, FileSink::roll_size);
            sink = flags.roll_age.into_iter().fold(sink, FileSink::roll_age);
            results.sink("output", sink);
        }
        Output::Topic(address) => topics.write(results, address)?,
    }
    run_stored(flags, &query, flow, &progress, &output, cluster)
}

fn as_usage(error: resurge::Error) -> Failure {
    error.hint().into_iter().fold(Failure::usage(error.to_string()), Failure::with_hint)
}

fn mention_window_zone(query: &Query, progress: &Progress) {
    if let Some(Window { size, time_zone: Some(name), zone: None, .. }) = &query.window
        && TimeZone::get(name).is_ok_and(|zone| size.depends_on(&zone))
    {
        progress.print(&format!(
            "note: windows are cut by the clock of UTC; --window-zone {name} cuts them by that zone's"
        ));
    }
}

fn stored_config(flags: &RunFlags, output: &Output<'_>, processes: usize) -> Config {
    let StateFlags { state, from_savepoint, from_checkpoint, retain, .. } = &flags.state;
    let state = state.clone().or(output.folder().map(|out| out.join(".state")));
    let mut config = flags
        .engine
        .config_beside_others(processes)
        .state_dir(state.expect("a topic requires --state"));
    config = from_savepoint.iter().fold(config, Config::from_savepoint);
    config = from_checkpoint.iter().copied().fold(config, Config::from_checkpoint);
    retain.iter().fold(config, |config, &count| config.retain(count as usize))
}

fn run_stored(
    flags: &RunFlags,
    query: &Query,
    flow: Dataflow,
    progress: &Progress,
    output: &Output<'_>,
    cluster: Option<Cluster>,
) -> Result<()> {
    let signals = Signals::catch()?;
    let rank = cluster.as_ref().map_or(0, Cluster::rank);
    if rank == 0 {
        warn_ahead(flags, query, progress);
        if let Some((savepoint, folder)) =
            flags.state.from_savepoint.as_ref().zip(ledger::folder(flags))
        {
            ledger::copy(savepoint, &folder)?;
        }
    }
    let config = progress.report_events(
        stored_config(flags, output, cluster.as_ref().map_or(1, Cluster::size)).cluster(cluster),
    );
    let metrics = flags.engine.of_rank(rank)?.metrics;
    let job = stop::starting(&signals, || start_job(flow, config, metrics))?;
    let savepoint = flags.state.savepoint_on_stop.as_deref();
    let ending = stop::wait(&job, &signals, savepoint, progress)?;

    let summary = progress.summary(&job);
    match output {
        _ if rank > 0 => progress.print(&summary),
        Output::Folder(out) => {
            let parts = out.join(format!("part-*.{}", parts::extension(query.format)));
            progress.print(&format!("{summary}; the results are in {}", parts.display()));
            warn_of_asides(out, progress);
        }
        Output::Topic(Address { topic, .. }) => {
            progress.print(&format!("{summary}; the results are in the topic {topic}"));
        }
    }
    match (ending, savepoint) {
        (Ending::Finished, None) => {}
        (Ending::Finished, Some(_)) => {
            progress.print("the input has ended, so there is no savepoint")
        }
        (Ending::Stopped, None) => progress.print("stopped; the same command resumes"),
        (Ending::Stopped, Some(folder)) => {
            ledger::folder(flags).map_or(Ok(()), |from| ledger::copy(&from, folder))?;
            progress.print(&format!("stopped with a savepoint in {}", folder.display()));
        }
        (Ending::StoppedElsewhere, _) => {
            progress.print("stopped by another rank; the same command resumes");
        }
    }
    Ok(())
}

fn warn_ahead(flags: &RunFlags, query: &Query, progress: &Progress) {
    if flags.input.follow && query.emit == Emit::Final && query.window.is_none() {
        progress.print(
            "note: a followed input has no end, so --emit final writes nothing until the job is \
             resumed without --follow; --emit updates and --window write as they go",
        );
    }
    if flags.input.follow && flags.roll_size.is_some() && flags.roll_age.is_none() {
        progress.print(
            "note: rows stay unpublished until their part reaches --roll-size, however long that \
             takes; --roll-age limits the wait",
        );
    }
    let savepoint = flags.state.savepoint_on_stop.as_deref();
    if let Some(folder) = savepoint.filter(|it| resurge::inspect(it).is_ok_and(|it| !it.is_empty()))
    {
        let folder = folder.display();
        progress.print(&format!(
            "warning: {folder} holds a savepoint already; move it before the stop"
        ));
    }
}

fn warn_of_asides(out: &Path, progress: &Progress) {
    for (aside, what) in [(Aside::Rejected, "bad"), (Aside::Late, "late")] {
        let folder = out.join(aside.folder());
        if folder.exists() {
            let folder = folder.display();
            progress
                .print(&format!("warning: {what} rows were left out; they are listed in {folder}"));
        }
    }
}

fn run_to_table(
    flags: &RunFlags,
    query: &Query,
    flow: Dataflow,
    table: &Table,
    progress: &Progress,
) -> Result<()> {
    let config =
        progress.report_events(flags.engine.config_beside_others(1).checkpoint_every(None));
    let job = start_job(flow, config, flags.engine.metrics)?;
    progress.follow(&job, || false).transpose()?;
    for warning in table.warnings() {
        progress.print(&format!("warning: {warning}"));
    }
    output::text(&table.render(query))
}
