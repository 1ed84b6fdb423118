//! A child process that exchanges lines of text with the harness, and cannot outlive its handle.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result, interrupt};

const INTERRUPT_CHECK_EVERY: Duration = Duration::from_millis(50);

/// Dropping this kills the child with SIGKILL and reaps it. The child should also exit when its
/// standard input closes, which covers the harness itself being killed.
pub(crate) struct ChildProcess {
    name: String,
    child: Child,
    lines: Receiver<String>,
}

impl ChildProcess {
    /// `name` is what errors call the child, such as "the restoring job".
    pub(crate) fn spawn(name: &str, command: &mut Command) -> Result<Self> {
        // In a group of its own the child does not see Ctrl-C, so the harness decides how it ends.
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut child = command
            .spawn()
            .map_err(|cause| Failure::new(format!("cannot start {name}: {cause}")))?;
        let output = BufReader::new(child.stdout.take().expect("standard output is piped"));
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Self { name: name.to_owned(), child, lines })
    }

    pub(crate) fn send_line(&mut self, line: &str) -> Result<()> {
        let input = self.child.stdin.as_mut().expect("standard input is piped");
        input.write_all(format!("{line}\n").as_bytes()).map_err(|_| self.ended())
    }

    /// The next line of output. Fails on Ctrl-C, at the deadline, and if the child has died.
    pub(crate) fn next_line(&mut self, deadline: Instant) -> Result<String> {
        loop {
            if let Some(line) = self.poll_line(deadline)? {
                return Ok(line);
            }
        }
    }

    /// Like [`next_line`](Self::next_line), but waits only for a moment.
    pub(super) fn poll_line(&mut self, deadline: Instant) -> Result<Option<String>> {
        interrupt::check()?;
        let left = deadline.saturating_duration_since(Instant::now());
        match self.lines.recv_timeout(left.min(INTERRUPT_CHECK_EVERY)) {
            Err(RecvTimeoutError::Disconnected) => Err(self.ended()),
            // The deadline applies even if a line has come, since children that synchronise send
            // lines all the time.
            _ if left.is_zero() => {
                Err(Failure::new(format!("{} did not finish in time", self.name))
                    .with_hint("a longer --timeout"))
            }
            line => Ok(line.ok()),
        }
    }

    /// Closes the child's input and waits for it to exit, Ctrl-C or not. Says whether it succeeded.
    pub(crate) fn finish(&mut self, timeout: Duration) -> bool {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + timeout;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(INTERRUPT_CHECK_EVERY);
        }
        self.kill().is_ok_and(|status| status.success())
    }

    fn ended(&mut self) -> Failure {
        let status = self.kill().map_or_else(|cause| cause.to_string(), |it| it.to_string());
        Failure::new(format!("{} ended early ({status})", self.name))
    }

    fn kill(&mut self) -> std::io::Result<std::process::ExitStatus> {
        self.child.kill()?;
        self.child.wait()
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        // Killing one's own child fails only if it has been reaped already.
        let _ = self.kill();
    }
}
