//! Runs one job in processes of its own, so that its memory and CPU time are its alone, and so
//! that it can be killed.
//!
//! All talk in lines of JSON. The parent writes the assignment. Each child answers with its result,
//! and all are then killed with SIGKILL, whatever they are still doing. Before that, children may
//! each share a value, and the parent then sends all of them the list.

use std::process::Command;
use std::sync::mpsc;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cli::{Failure, Result};
use crate::crew::{Crew, Said};
use crate::process::Supervised;
use crate::scenario::Measurement;

/// One engine's job, as it travels to a child.
pub trait Assignment: Serialize + DeserializeOwned {
    /// The hidden subcommand that calls [`serve`] for this type.
    const COMMAND: &str;

    fn malloc_tunables(&self) -> Option<&'static str> {
        None
    }

    fn carry_out(self, crew: &Crew) -> Result<Measurement>;
}

/// The parent's side. `name` is what errors call the job. The result is rank 0's.
pub fn run<A: Assignment>(
    job: &A,
    processes: usize,
    name: &str,
    deadline: Instant,
) -> Result<Measurement> {
    let program = std::env::current_exe().map_err(|cause| cannot_run(name, cause))?;
    let spawn = |rank| {
        let line = serde_json::to_string(&(rank, processes, job));
        let name = if processes == 1 { name.into() } else { format!("rank {rank} of {name}") };
        let mut command = Command::new(&program);
        command.arg(A::COMMAND).envs(job.malloc_tunables().map(|it| ("GLIBC_TUNABLES", it)));
        let mut child = Supervised::spawn(&name, &mut command)?;
        child.send_line(&line.map_err(|cause| cannot_run(&name, cause))?)?;
        Ok(child)
    };
    let mut children: Vec<_> = (0..processes).map(spawn).collect::<Result<_>>()?;
    loop {
        let mut shared = Vec::new();
        for said in hear_each(&mut children, name, deadline)? {
            match said {
                Said::Shared(value) => shared.push(value),
                Said::Done(measurement) => return Ok(*measurement),
                Said::Failed(failure) => return Err(failure),
            }
        }
        let reply = Value::Array(shared).to_string();
        children.iter_mut().try_for_each(|child| child.send_line(&reply))?;
    }
}

/// A line from every child, by rank, or else the first failure: the others may be waiting for the
/// child that failed.
fn hear_each(children: &mut [Supervised], name: &str, deadline: Instant) -> Result<Vec<Said>> {
    let mut heard: Vec<Option<Said>> = children.iter().map(|_| None).collect();
    while heard.iter().any(Option::is_none) {
        for (child, slot) in children.iter_mut().zip(&mut heard).filter(|(_, it)| it.is_none()) {
            let Some(line) = child.poll_line(deadline)? else { continue };
            match serde_json::from_str(&line).map_err(|cause| cannot_run(name, cause))? {
                failed @ Said::Failed(_) => return Ok(vec![failed]),
                said => *slot = Some(said),
            }
        }
    }
    Ok(heard.into_iter().flatten().collect())
}

fn cannot_run(name: &str, cause: impl std::error::Error) -> Failure {
    Failure::new(format!("cannot run {name}: {cause}"))
}

/// The child's side.
pub fn serve<A: Assignment>() -> Result<()> {
    let line = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    let (rank, size, assignment): (_, _, A) = serde_json::from_str(&line).map_err(|cause| {
        Failure::usage(format!("this command is for the harness alone: {cause}"))
    })?;
    let (sender, replies) = mpsc::channel();
    let orphaned = std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(|line| drop(sender.send(line)));
        std::process::exit(1)
    });
    let outcome = assignment.carry_out(&Crew::new(rank, size, replies));
    outcome.map(Box::new).map_or_else(Said::Failed, Said::Done).say()?;
    orphaned.join().expect("the thread only ever exits the process")
}
