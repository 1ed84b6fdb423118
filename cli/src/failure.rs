//! Why a command failed, as the user reads it and as the exit status says it.

use std::fmt;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use serde::{Deserialize, Serialize};

use crate::output;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// What happened and where, and what to do about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    message: String,
    hint: Option<String>,
    wrong_usage: bool,
}

impl Failure {
    /// The work failed: exit status 1.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, wrong_usage: false }
    }

    /// The flags make no sense: exit status 2.
    pub fn usage(message: impl Into<String>) -> Self {
        Self { wrong_usage: true, ..Self::new(message) }
    }

    pub fn io(action: &str, path: &Path, cause: io::Error) -> Self {
        Self::new(format!("cannot {action} {}: {cause}", path.display()))
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn into_message_and_hint(self) -> (String, Option<String>) {
        (self.message, self.hint)
    }

    /// Prints the failure to standard error and gives the exit status.
    pub fn report(&self) -> ExitCode {
        output::notice(&format!("error: {self}"));
        ExitCode::from(if self.wrong_usage { 2 } else { 1 })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n  try: {hint}"))
    }
}

impl From<resurge::Error> for Failure {
    fn from(error: resurge::Error) -> Self {
        // The library's hints name no flags, so the one about memory is reworded here.
        let in_flags = |hint: &str| match hint.strip_suffix(" of memory, or a lower parallelism") {
            Some(size) => format!("--memory {size}, or a lower --parallelism"),
            None => hint.to_owned(),
        };
        Self { hint: error.hint().map(in_flags), ..Self::new(error.to_string()) }
    }
}

impl From<clap::Error> for Failure {
    fn from(error: clap::Error) -> Self {
        Self::usage(error.to_string().trim_start_matches("error: ").trim_end())
    }
}
