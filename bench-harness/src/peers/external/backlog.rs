//! One run of `topic-throughput`: warms the job up, and times it over a backlog.

use std::time::Duration;

use resurge_cli::{Failure, Result};
use resurge_workload::Moment;

use super::output::Output;
use super::run::Run;
use crate::host;
use crate::peers::kafka::TopicClient;
use crate::scenario::{Measurement, Trial};

/// The steps are those of `feedBacklog` in `TopicClient.java`.
pub(super) fn measure(mut run: Run, trial: &Trial<'_>) -> Result<Measurement> {
    let (mut measurement, records) = (Measurement::default(), run.job.backlog());
    run.greet(&mut measurement)?;
    run.await_output(run.job.preload)?;

    client(&mut run).begin_step()?;
    await_step(&mut run, "get its backlog")?;
    // Otherwise an engine that syncs its checkpoints would wait for the broker's pages too.
    host::write_back(trial.scratch)?;

    let (cpu_before, jit_before, restarts) = (run.peer.cpu(), run.peer.jit_cpu(), run.restarts);
    let began = Moment::now();
    client(&mut run).begin_step()?;
    await_step(&mut run, "commit a line for each record")?;
    let ended = Moment::now();
    let (all_cpu, jit) = (run.peer.cpu() - cpu_before, run.peer.jit_cpu() - jit_before);
    // A job that runs for days compiles next to nothing, so that time is still part of the warm-up.
    let cpu = all_cpu.saturating_sub(jit).as_secs_f64();
    if run.restarts > restarts {
        return Err(Failure::new("the job restarted while it was timed"));
    }
    measurement.phase = Some((began, ended));
    measurement.set("records_per_s", records as f64 / ended.since(began).as_secs_f64());
    measurement.set("records_per_cpu_s", records as f64 / cpu);
    measurement.set("cpu_s", cpu);
    measurement.set_known([("jit_cpu_s", (!jit_before.is_zero()).then_some(jit.as_secs_f64()))]);

    await_step(&mut run, "have its output read")?;
    let all_records = run.due();
    measurement.audit = run.finish(all_records)?;
    Ok(measurement)
}

fn await_step(run: &mut Run, step: &str) -> Result<()> {
    run.wait(step, Duration::MAX, |run| Ok(client(run).take_done().then_some(())))
}

fn client(run: &mut Run) -> &mut TopicClient {
    match &mut run.output {
        Output::Topic(client) => client,
        Output::Files(_) => unreachable!("a backlog is always in a topic"),
    }
}
