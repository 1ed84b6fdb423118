//! Runs one job in processes of its own, so that its memory and CPU time are its alone, and so
//! that it can be killed.
//!
//! Parent and children exchange lines of JSON. The parent sends the job, and each child answers
//! with its result. All are then killed with SIGKILL, whatever they are still doing. Before that,
//! each child may share a value, and the parent sends the list of those values to all of them.

mod group;
mod process;

use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;

use resurge_cli::{Failure, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::scenario::Measurement;
use group::ChildMessage;

pub(crate) use group::ProcessGroup;
pub(crate) use process::ChildProcess;

/// One engine's job, in the form that is sent to a child.
pub(crate) trait ChildJob: Serialize + DeserializeOwned {
    /// The hidden subcommand that calls [`serve`] for this type.
    const COMMAND: &str;

    fn malloc_tunables(&self) -> Option<&'static str> {
        None
    }

    fn run(self, group: &ProcessGroup) -> Result<Measurement>;
}

/// Runs `job` in child processes, and returns rank 0's result. `name` is what errors call the job.
pub(crate) fn run<J: ChildJob>(
    job: &J,
    processes: usize,
    name: &str,
    deadline: Instant,
) -> Result<Measurement> {
    let program = std::env::current_exe().map_err(|cause| cannot_run(name, cause))?;
    let spawn = |rank| {
        let line = serde_json::to_string(&(rank, processes, job));
        let name = if processes == 1 { name.into() } else { format!("rank {rank} of {name}") };
        let mut command = Command::new(&program);
        command.arg(J::COMMAND).envs(job.malloc_tunables().map(|it| ("GLIBC_TUNABLES", it)));
        let mut child = ChildProcess::spawn(&name, &mut command)?;
        child.send_line(&line.map_err(|cause| cannot_run(&name, cause))?)?;
        Ok(child)
    };
    let mut children: Vec<_> = (0..processes).map(spawn).collect::<Result<_>>()?;
    loop {
        let mut shared = Vec::new();
        for message in read_from_each(&mut children, name, deadline)? {
            match message {
                ChildMessage::Shared(value) => shared.push(value),
                ChildMessage::Done(measurement) => return Ok(*measurement),
                ChildMessage::Failed(failure) => return Err(failure),
            }
        }
        let reply = Value::Array(shared).to_string();
        children.iter_mut().try_for_each(|child| child.send_line(&reply))?;
    }
}

/// Reads a message from every child, by rank. It returns at the first failure, because the other
/// children may be waiting for the one that failed.
fn read_from_each(
    children: &mut [ChildProcess],
    name: &str,
    deadline: Instant,
) -> Result<Vec<ChildMessage>> {
    let mut messages: Vec<Option<ChildMessage>> = children.iter().map(|_| None).collect();
    while messages.iter().any(Option::is_none) {
        for (child, slot) in children.iter_mut().zip(&mut messages).filter(|(_, it)| it.is_none()) {
            let Some(line) = child.poll_line(deadline)? else { continue };
            match serde_json::from_str(&line).map_err(|cause| cannot_run(name, cause))? {
                failed @ ChildMessage::Failed(_) => return Ok(vec![failed]),
                message => *slot = Some(message),
            }
        }
    }
    Ok(messages.into_iter().flatten().collect())
}

fn cannot_run(name: &str, cause: impl std::error::Error) -> Failure {
    Failure::new(format!("cannot run {name}: {cause}"))
}

/// Runs in a child: reads the job, runs it, reports the result, and waits to be killed.
pub(crate) fn serve<J: ChildJob>() -> Result<()> {
    let line = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    let (rank, size, job): (_, _, J) = serde_json::from_str(&line).map_err(|cause| {
        Failure::usage(format!("this command is for the harness alone: {cause}"))
    })?;
    let (sender, replies) = mpsc::channel();
    let input_reader = std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)));
        std::process::exit(1)
    });
    let outcome = job.run(&ProcessGroup::new(rank, size, replies));
    outcome.map(Box::new).map_or_else(ChildMessage::Failed, ChildMessage::Done).send()?;
    input_reader.join().expect("the thread only ever exits the process")
}
