//! A peer while it runs a job: its messages, its tasks' reports, and the audit of its output.

use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result, interrupt};
use resurge_failover::{Job, OutputAudit, key_bounds, now_us};
use resurge_workload::Audit;

use super::committed::Committed;
use super::connection::{Connection, not_understood};
use super::history::History;
use super::messages::{FromPeer, PROTOCOL, ToPeer, read_progress};
use super::output::Output;
use crate::peers::kafka::Broker;
use crate::scenario::{Failover, Measurement, Trial};

const SAMPLE_EVERY: Duration = Duration::from_millis(5);
/// Listing files costs more than a sample does, so it is done at every so many.
const SAMPLES_PER_LISTING: u64 = 4;
const SAMPLES_PER_CPU_READING: u64 = 100;
/// The longest wait for a greeting, and for any later step. `--timeout` may cut either short.
const GREETING_PATIENCE: Duration = Duration::from_secs(30);
pub(super) const PATIENCE: Duration = Duration::from_secs(180);
/// A line is lost if it has not been committed after so many more commits.
const COMMITS_FOR_A_LINE: usize = 12;

pub(super) struct Run {
    pub peer: Connection,
    pub job: Job,
    deadline: Instant,
    socket: UdpSocket,
    /// When the clock started, since the epoch. All other times are seconds since then.
    pub start_us: Option<u64>,
    pub history: History,
    pub output: Output,
    pub commit_times: Vec<f64>,
    audit: OutputAudit,
    pub is_prepared: bool,
    pub restarts: u64,
    hello: Option<FromPeer>,
    samples: u64,
}

impl Run {
    pub(super) fn start(
        command: Command,
        point: &Failover,
        trial: &Trial<'_>,
        broker: Option<&Broker>,
    ) -> Result<Self> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0));
        let port =
            socket.and_then(|it| Ok((it.set_nonblocking(true).and(it.local_addr())?.port(), it)));
        let (progress_port, socket) =
            port.map_err(|cause| Failure::new(format!("cannot listen on loopback: {cause}")))?;
        let padded_keys = point.state_size.map_or(0, |_| point.keys);
        let job = Job {
            workload: point.workload,
            fault: point.fault,
            rate: point.rate,
            preload: point.backlog.map_or(padded_keys, |it| it.warm_up_records),
            splits: point.from.max(point.to) as u64,
            keys: point.keys,
            key_bounds: key_bounds(point.key_distribution, point.keys),
            padding_bytes: point.state_size.unwrap_or(0) / point.keys,
            seed: point.seed,
            from: point.from,
            to: point.to,
            checkpoint_every_ms: point.interval().as_millis() as u64,
            state_dir: trial.scratch.join("state"),
            out_dir: trial.scratch.join("out"),
            clock_file: trial.scratch.join("clock"),
            progress_port,
            topics: broker.map(|it| it.new_topics(point, trial.deadline)).transpose()?,
        };
        for folder in [&job.state_dir, &job.out_dir] {
            std::fs::create_dir(folder).map_err(|cause| Failure::io("create", folder, cause))?;
        }
        let output = match broker {
            Some(broker) => Output::Topic(broker.open_topics(&job, trial)?),
            None => Output::Files(Committed::new(&job.out_dir)),
        };
        Ok(Self {
            peer: Connection::start(command)?,
            deadline: trial.deadline,
            socket,
            start_us: None,
            history: History::default(),
            output,
            commit_times: Vec::new(),
            audit: OutputAudit::new(&job),
            is_prepared: false,
            restarts: 0,
            hello: None,
            samples: 0,
            job,
        })
    }

    /// Gives the warm-up that the peer asks for.
    pub(super) fn greet(&mut self, measurement: &mut Measurement) -> Result<f64> {
        self.peer.send(&ToPeer::Job { protocol: PROTOCOL, job: self.job.clone().into() })?;
        match self.wait("say hello", GREETING_PATIENCE, |run| Ok(run.hello.take()))? {
            FromPeer::Hello { takes_topics: false, .. } if self.job.topics.is_some() => {
                Err(Failure::new("the peer does not run on topics").with_hint(
                    "read and write the job's `topics`, and say `takes_topics` in `hello`",
                ))
            }
            FromPeer::Hello { protocol: PROTOCOL, version, settings, warm_up_s, .. } => {
                measurement.version = Some(version.escape_debug().to_string());
                measurement.params.insert("settings".into(), settings.into());
                Ok(warm_up_s.clamp(0.0, 600.0))
            }
            _ => Err(Failure::new(format!("the peer does not speak protocol {PROTOCOL}"))),
        }
    }

    /// Waits until the first `records` have been committed, or until more commits would not help.
    pub(super) fn await_output(&mut self, records: u64) -> Result<()> {
        let (mut seen, mut passed_at) = (usize::MAX, None);
        self.wait("commit its output", PATIENCE, |run| {
            let (commits, due) = (run.commit_times.len(), run.due());
            if std::mem::replace(&mut seen, commits) == commits {
                return Ok(None);
            }
            run.output.read_into(&mut run.audit, due)?;
            let has_passed = run.history.next() >= records;
            passed_at = passed_at.or(has_passed.then(|| (commits, Instant::now())));
            let is_hopeless = passed_at.is_some_and(|(commits_then, then)| {
                commits > commits_then + COMMITS_FOR_A_LINE
                    && then.elapsed() >= run.output.delay_max()
            });
            Ok((is_hopeless || run.audit.missing(records) == 0).then_some(()))
        })
    }

    /// Ends the peer once the first `records` are committed, and audits all that it has committed.
    pub(super) fn finish(mut self, records: u64) -> Result<Audit> {
        self.await_output(records)?;
        self.peer.kill_all();
        self.output.poll()?;
        let due = self.due();
        self.output.read_into(&mut self.audit, due)?;
        self.output.check_unchanged()?;
        Ok(self.audit.finish(records, due))
    }

    /// Watches the job until `poll` gives something. `step` completes "the peer did not".
    pub(super) fn wait<T>(
        &mut self,
        step: &str,
        patience: Duration,
        mut poll: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let began = Instant::now();
        loop {
            if let Some(found) = poll(self)? {
                return Ok(found);
            }
            interrupt::check()?;
            if Instant::now() >= self.deadline {
                return Err(Failure::new(format!("the peer did not {step} in time"))
                    .with_hint("a longer --timeout"));
            } else if began.elapsed() >= patience {
                return Err(Failure::new(format!("the peer did not {step} within {patience:?}")));
            }
            self.observe()?;
        }
    }

    fn observe(&mut self) -> Result<()> {
        match self.peer.receive(SAMPLE_EVERY)? {
            Some(FromPeer::Prepared) => self.is_prepared = true,
            Some(FromPeer::Restarting { time_us }) => {
                self.restarts += 1;
                self.history.restarting(self.seconds(time_us));
            }
            Some(hello) => self.hello = Some(hello),
            None => {}
        }
        let (mut datagram, now) = ([0; 1024], self.now());
        // The limit keeps a flood from hiding the deadline.
        for _ in 0..10_000 {
            let Ok(length) = self.socket.recv(&mut datagram) else { break };
            let progress = read_progress(&datagram[..length], self.due(), now_us())
                .map_err(|cause| not_understood("a datagram", &datagram[..length], &cause))?;
            self.history.report(progress, self.seconds(progress.time_us));
        }
        if self.start_us.is_some() {
            self.history.sample(now, (now - self.job.due_at(self.history.next())).max(0.0));
        }
        self.samples += 1;
        let is_topic = matches!(self.output, Output::Topic(_));
        if (is_topic || self.samples.is_multiple_of(SAMPLES_PER_LISTING)) && self.output.poll()? {
            self.commit_times.push(now);
        }
        if self.samples.is_multiple_of(SAMPLES_PER_CPU_READING) {
            self.peer.cpu();
        }
        Ok(())
    }

    fn seconds(&self, time_us: u64) -> f64 {
        self.start_us.map_or(0.0, |start| time_us.saturating_sub(start) as f64 / 1e6)
    }

    pub(super) fn now(&self) -> f64 {
        self.seconds(now_us())
    }

    pub(super) fn due(&self) -> u64 {
        self.job.due_after(self.start_us.map_or(0, |start| now_us().saturating_sub(start)))
    }
}
