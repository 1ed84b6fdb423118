//! `failover` on Resurge: a launcher that restarts the job's processes, as `mpirun` in a loop would.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use resurge::Cluster;
use resurge_cli::{EngineFlags, Failure, Result, output};
use resurge_failover::{Fault, Job, now_us};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{HEAP_ON_HUGE_PAGES, VERSION, settings};
use crate::peers::external::{FromPeer, Launch, Launches, PROTOCOL, ToPeer};
use crate::results::Params;
use crate::scenario::{Failover, params};

pub(crate) const LAUNCHER_COMMAND: &str = "failover-launcher";
pub(crate) const WORKER_COMMAND: &str = "failover-worker";
/// How long a process may be silent before the others give it up.
const SILENCE: Duration = Duration::from_millis(250);
/// A job that fails this often with no fault between is broken.
const RESTARTS_IN_A_ROW_MAX: u32 = 20;
const HEALTHY_AFTER: Duration = Duration::from_secs(1);

pub(crate) fn launches(is_on_topics: bool) -> Result<Launches> {
    if is_on_topics && !resurge_failover::TAKES_TOPICS {
        return Err(Failure::usage("this binary was built without Resurge's Kafka connector")
            .with_hint("build or install resurge-bench with `--features kafka`"));
    }
    Ok(vec![Box::new(ResurgeLauncher)])
}

struct ResurgeLauncher;

impl Launch for ResurgeLauncher {
    fn command(&self, point: &Failover, _: &Path) -> Result<Command> {
        let mut command = own_command(LAUNCHER_COMMAND, &point.engine)?;
        // A dead process holds its lock until the kernel has freed its memory, which is slow with
        // small pages. Flink's heap is on huge pages too.
        command.envs(point.state_size.map(|_| ("GLIBC_TUNABLES", HEAP_ON_HUGE_PAGES)));
        Ok(command)
    }

    fn params(&self, point: &Failover) -> Params {
        settings(
            &point.engine,
            json!({"glibc_tunables": point.state_size.map(|_| HEAP_ON_HUGE_PAGES)}),
        )
    }
}

#[derive(Serialize, Deserialize)]
struct Worker {
    job: Job,
    engine: EngineFlags,
    rank: usize,
}

fn own_command(name: &str, argument: &impl Serialize) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe().map_err(cannot_run)?);
    command.arg(name).arg(serde_json::to_string(argument).map_err(cannot_run)?);
    Ok(command)
}

fn argument<T: serde::de::DeserializeOwned>() -> Result<T> {
    serde_json::from_str(&std::env::args().nth(2).unwrap_or_default())
        .map_err(|cause| Failure::usage(format!("this command is for the harness alone: {cause}")))
}

fn cannot_run(cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("cannot run the job: {cause}"))
}

fn say(message: &FromPeer) -> Result<()> {
    output::text(&(serde_json::to_string(message).expect("it is plain data") + "\n"))
}

pub(crate) fn launch() -> Result<()> {
    let (mut engine, line) = (argument::<EngineFlags>()?, std::io::stdin().lines().next());
    let Some(Ok(ToPeer::Job { job, .. })) =
        line.and_then(Result::ok).map(|it| serde_json::from_str(&it))
    else {
        return Err(cannot_run("the harness sent none"));
    };
    let processes = if job.fault == Fault::Kill { 1 } else { 2 };
    let own = json!({"processes": processes, "silence_timeout_s": SILENCE.as_secs_f64(), "restart_delay_s": 0});
    say(&FromPeer::Hello {
        protocol: PROTOCOL,
        version: VERSION.into(),
        settings: params(own),
        warm_up_s: 0.0,
        takes_topics: resurge_failover::TAKES_TOPICS,
    })?;
    std::thread::spawn(|| {
        // There is nothing to prepare: a restart is a new process, and no spare is kept.
        let _ = std::io::stdin()
            .lines()
            .map_while(Result::ok)
            .try_for_each(|_| say(&FromPeer::Prepared));
        let _ = rustix::process::kill_current_process_group(rustix::process::Signal::KILL);
    });
    let (mut tasks, mut restarts) = (job.from, 0);
    loop {
        (engine.parallelism, engine.processes) = (Some(tasks), processes.min(tasks));
        let began = std::time::Instant::now();
        let start = |rank| {
            let worker = Worker { job: Job::clone(&job), engine: engine.clone(), rank };
            let mut command = own_command(WORKER_COMMAND, &worker)?;
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .map_err(cannot_run)
        };
        let mut workers: Vec<Child> = (0..engine.processes).map(start).collect::<Result<_>>()?;
        waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).map_err(cannot_run)?;
        say(&FromPeer::Restarting { time_us: now_us() })?;
        workers.iter_mut().try_for_each(Child::kill).map_err(cannot_run)?;
        let said: Vec<_> = workers
            .into_iter()
            .flat_map(Child::wait_with_output)
            .flat_map(|it| it.stderr)
            .collect();
        restarts = if began.elapsed() < HEALTHY_AFTER { restarts + 1 } else { 0 };
        if restarts == RESTARTS_IN_A_ROW_MAX {
            return say(&FromPeer::Error { message: String::from_utf8_lossy(&said).trim().into() });
        }
        tasks = job.to;
    }
}

pub(crate) fn work() -> Result<()> {
    let Worker { job, engine, rank } = argument()?;
    let flow = resurge_failover::flow(&job, engine.tasks(), (rank, engine.processes))
        .map_err(cannot_run)?;
    let cluster = Cluster::new(rank, engine.processes).silence_timeout(SILENCE);
    let config =
        engine.config().cores(engine.cores_each()).cluster(cluster).state_dir(&job.state_dir);
    Ok(flow.start(config)?.wait()?)
}
