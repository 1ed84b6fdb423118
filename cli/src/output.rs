//! Results on standard output, and notices on standard error.

use std::io::{ErrorKind, Write};

use serde::Serialize;

use crate::{Failure, Result};

/// Unlike `print!`, this does not panic on a full disk, or when a reader such as `head` has left.
pub fn text(text: &str) -> Result<()> {
    let mut output = std::io::stdout().lock();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write to standard output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub fn json(document: &impl Serialize) -> Result<()> {
    let json = serde_json::to_string_pretty(document)
        .map_err(|cause| Failure::new(format!("cannot write JSON: {cause}")))?;
    text(&(json + "\n"))
}

/// Prints a line to standard error in one write, so that the lines of several processes do not mix.
/// If that fails there is nowhere to say so, and the command keeps its own status.
pub fn notice(line: &str) {
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// [`notice`] with the arguments of `eprintln!`, which would panic on a full disk or a closed pipe.
#[macro_export]
macro_rules! notice {
    ($($argument:tt)*) => {
        $crate::output::notice(&format!($($argument)*))
    };
}
