//! Runs one job in a process of its own, so that its memory and CPU time are its alone, and so
//! that it can be killed.
//!
//! The parent writes one line of JSON, the assignment. The child answers with one, its result, and
//! is then killed with SIGKILL, whatever it is still doing.

use std::process::Command;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::cli::{Failure, Result, output};
use crate::process::Supervised;
use crate::scenario::Measurement;
use crate::{native, timely};

#[derive(Serialize, Deserialize)]
pub enum Assignment {
    Resurge(Box<native::Assignment>),
    TimelyThroughput(Box<timely::Assignment>),
}

impl Assignment {
    /// The parent's side. `name` is what errors call the child.
    pub fn run_in_child(&self, name: &str, deadline: Instant) -> Result<Measurement> {
        let failed =
            |cause: &dyn std::error::Error| Failure::new(format!("cannot run {name}: {cause}"));
        let line = serde_json::to_string(self).map_err(|cause| failed(&cause))?;
        let program = std::env::current_exe().map_err(|cause| failed(&cause))?;
        let mut child = Supervised::spawn(name, Command::new(program).arg("child"))?;
        child.send_line(&line)?;
        serde_json::from_str(&child.next_line(deadline)?).map_err(|cause| failed(&cause))?
    }

    fn carry_out(self) -> Result<Measurement> {
        match self {
            Self::Resurge(assignment) => assignment.carry_out(),
            Self::TimelyThroughput(assignment) => assignment.carry_out(),
        }
    }
}

/// The child's side.
pub fn serve() -> Result<()> {
    let line = std::io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    let assignment: Assignment = serde_json::from_str(&line).map_err(|cause| {
        Failure::usage(format!("this command is for the harness alone: {cause}"))
    })?;
    let orphaned = std::thread::spawn(|| {
        std::io::stdin().lines().map_while(Result::ok).for_each(drop);
        std::process::exit(1)
    });
    let answer = serde_json::to_string(&assignment.carry_out()).expect("a result is plain data");
    output::text(&(answer + "\n"))?;
    orphaned.join().expect("the thread only ever exits the process")
}
