//! The JVM that runs `TopicClient.java`, which feeds a run's input topic and reads its output topic.

use std::fs::File;
use std::io::{BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result, interrupt};
use resurge_failover::Job;

use crate::scenario::Trial;

const NAME: &str = "the harness's Kafka client";
const POLL_EVERY: Duration = Duration::from_millis(10);

/// Dropping this kills the JVM.
pub(crate) struct TopicClient {
    process: Child,
    log: PathBuf,
    frames: Receiver<Vec<u8>>,
    unread: Vec<Vec<u8>>,
    is_step_done: bool,
}

impl TopicClient {
    pub(super) fn start(mut jvm: Command, job: &Job, trial: &Trial<'_>) -> Result<Self> {
        let log = trial.scratch.join("topic-client.log");
        jvm.stderr(File::create(&log).map_err(|cause| Failure::io("create", &log, cause))?);
        jvm.args(["-Xms512m", "-Xmx512m", "-XX:+UseSerialGC", "resurge.TopicClient"]);
        // In a group of its own it does not see Ctrl-C, and is not counted as one of the engine's.
        let spawned = jvm.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).spawn();
        let mut process =
            spawned.map_err(|cause| Failure::new(format!("cannot start {NAME}: {cause}")))?;
        let mut output = BufReader::new(process.stdout.take().expect("it is piped"));
        let (sender, frames) = mpsc::channel();
        std::thread::spawn(move || {
            std::iter::from_fn(|| read_frame(&mut output).ok()).try_for_each(|it| sender.send(it))
        });
        let mut client = Self { process, log, frames, unread: Vec::new(), is_step_done: false };
        let job = serde_json::to_string(job).map_err(|cause| {
            Failure::new(format!("cannot describe the job: {cause}"))
                .with_hint("another --work-dir")
        })?;
        client.send_line(&job)?;
        while !client.take_done() {
            interrupt::check()?;
            if Instant::now() >= trial.deadline {
                return Err(Failure::new(format!("{NAME} did not fill the topics in time"))
                    .with_hint("a longer --timeout"));
            }
            std::thread::sleep(POLL_EVERY);
            client.poll()?;
        }
        Ok(client)
    }

    /// Says whether any committed output is new.
    pub(crate) fn poll(&mut self) -> Result<bool> {
        let before = self.unread.len();
        loop {
            match self.frames.try_recv() {
                Ok(frame) if frame.is_empty() => {
                    // Stopping here keeps two steps from counting as one.
                    self.is_step_done = true;
                    break;
                }
                Ok(lines) => self.unread.push(lines),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => return Err(self.ended()),
            }
        }
        Ok(self.unread.len() > before)
    }

    pub(crate) fn take_lines(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.unread.drain(..)
    }

    pub(crate) fn begin_step(&mut self) -> Result<()> {
        self.send_line("")
    }

    /// Says once that [`Self::poll`] has seen the end of a step.
    pub(crate) fn take_done(&mut self) -> bool {
        std::mem::take(&mut self.is_step_done)
    }

    fn send_line(&mut self, line: &str) -> Result<()> {
        let input = self.process.stdin.as_mut().expect("it is piped");
        writeln!(input, "{line}").map_err(|_| self.ended())
    }

    fn ended(&self) -> Failure {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        Failure::new(format!(
            "{NAME} ended early: {}",
            log.lines().last().unwrap_or("it was killed")
        ))
    }
}

impl Drop for TopicClient {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn read_frame(from: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    from.read_exact(&mut frame)?;
    Ok(frame)
}
