//! A peer's processes, and the lines that the harness exchanges with its launcher.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result};
use rustix::process::{Pid, Signal, getpgid, kill_process, kill_process_group};

use super::messages::{FromPeer, PROTOCOL, ToPeer};
use crate::host;

const LINE_BYTES_MAX: u64 = 1 << 20;
const QUOTED_CHARS_MAX: usize = 120;
/// HotSpot has a "C1 CompilerThread0" and so on, and the kernel keeps 15 bytes of a name.
const JIT_THREAD_NAME: &str = " CompilerThre";
/// How long a killed process may take to let go of its files.
const EXIT_PATIENCE: Duration = Duration::from_secs(5);

/// Dropping this kills the launcher's whole process group.
pub(super) struct Connection {
    launcher: Child,
    input: Sender<String>,
    lines: Receiver<Vec<u8>>,
    /// The latest reading for each process, also of those that have ended.
    cpu: BTreeMap<u32, Duration>,
    /// The same for each compiler thread of a JVM.
    jit_cpu: BTreeMap<u32, Duration>,
}

impl Connection {
    pub(super) fn start(mut command: Command) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut launcher = command.spawn().map_err(|cause| {
            Failure::new(format!("cannot start the peer {:?}: {cause}", command.get_program()))
        })?;
        let (mut stdin, stdout) =
            launcher.stdin.take().zip(launcher.stdout.take()).expect("both are piped");
        // Threads do the reading and the writing, so that a peer that does neither blocks nothing.
        let ((input, to_write), (read, lines)) =
            (mpsc::channel::<String>(), mpsc::sync_channel(64));
        std::thread::spawn(move || to_write.iter().try_for_each(|line| writeln!(stdin, "{line}")));
        std::thread::spawn(move || {
            let (mut stdout, mut line) = (BufReader::new(stdout), Vec::new());
            while (&mut stdout)
                .take(LINE_BYTES_MAX)
                .read_until(b'\n', &mut line)
                .is_ok_and(|bytes| bytes > 0)
                && read.send(std::mem::take(&mut line)).is_ok()
            {}
        });
        Ok(Self { launcher, input, lines, cpu: BTreeMap::new(), jit_cpu: BTreeMap::new() })
    }

    /// A peer that has ended is found by [`Self::receive`].
    pub(super) fn send(&self, message: &ToPeer) -> Result<()> {
        let line = serde_json::to_string(message).map_err(|cause| {
            Failure::new(format!("cannot describe the job: {cause}"))
                .with_hint("another --work-dir")
        })?;
        let _ = self.input.send(line);
        Ok(())
    }

    pub(super) fn receive(&mut self, patience: Duration) -> Result<Option<FromPeer>> {
        match self.lines.recv_timeout(patience) {
            Ok(line) => return read_message(&line).map(Some),
            // A worker may keep the output open after the launcher has ended.
            Err(RecvTimeoutError::Timeout) if matches!(self.launcher.try_wait(), Ok(None)) => {
                return Ok(None);
            }
            Err(_) => std::thread::sleep(patience * 10),
        }
        self.kill_all();
        let status = self.launcher.wait().map_or_else(|it| it.to_string(), |it| it.to_string());
        // Its last lines may still be in the pipe, and one of them may say why it ended.
        let deadline = Instant::now() + EXIT_PATIENCE;
        while let Some(left) = deadline.checked_duration_since(Instant::now())
            && let Ok(line) = self.lines.recv_timeout(left)
        {
            read_message(&line)?;
        }
        Err(Failure::new(format!("the peer ended early ({status})")))
    }

    /// `None` unless `pid` is one of the peer's workers. The peer reports it, so it may be any.
    pub(super) fn worker(&self, pid: u32) -> Option<Pid> {
        let process = Pid::from_raw(pid.cast_signed().max(0)).filter(|_| pid != self.launcher.id());
        process.filter(|&it| getpgid(Some(it)) == Ok(Pid::from_child(&self.launcher)))
    }

    pub(super) fn signal(&self, pid: u32, signal: Signal) -> Result<()> {
        self.worker(pid).and_then(|it| kill_process(it, signal).ok()).ok_or_else(|| {
            Failure::new(format!(
                "the process {pid}, which reported progress, is not one of the peer's workers"
            ))
            .with_hint("run tasks in children of the launcher, and leave them in its process group")
        })
    }

    /// The CPU time of all the peer's processes. That of one which has ended is as last read.
    pub(super) fn cpu(&mut self) -> Duration {
        self.cpu.extend(host::cpu_of_group(self.launcher.id()));
        self.cpu.values().sum()
    }

    /// The part of [`Self::cpu`] that went to the compilers of JVMs.
    pub(super) fn jit_cpu(&mut self) -> Duration {
        let threads = self.cpu.keys().flat_map(|&pid| host::cpu_of_threads(pid, JIT_THREAD_NAME));
        self.jit_cpu.extend(threads);
        self.jit_cpu.values().sum()
    }

    pub(super) fn kill_all(&mut self) {
        let deadline = Instant::now() + EXIT_PATIENCE;
        if !host::cpu_of_group(self.launcher.id()).is_empty() {
            let _ = kill_process_group(Pid::from_child(&self.launcher), Signal::KILL);
        }
        while !host::cpu_of_group(self.launcher.id()).is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.kill_all();
        let _ = self.launcher.kill().and_then(|()| self.launcher.wait());
    }
}

fn read_message(line: &[u8]) -> Result<FromPeer> {
    match serde_json::from_slice(line) {
        Ok(FromPeer::Error { message }) => {
            Err(Failure::new(format!("the peer says: {}", message.escape_debug())))
        }
        Ok(message) => Ok(message),
        Err(cause) => {
            Err(not_understood("a line", line, &cause)
                .with_hint("print all else to standard error"))
        }
    }
}

pub(super) fn not_understood(what: &str, bytes: &[u8], cause: &dyn std::fmt::Display) -> Failure {
    let text: String =
        String::from_utf8_lossy(bytes).trim_end().chars().take(QUOTED_CHARS_MAX).collect();
    Failure::new(format!(
        "the peer sent {what} that is not in protocol {PROTOCOL}: {text:?}: {cause}"
    ))
}
