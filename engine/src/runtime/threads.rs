//! Starts a job on real threads: one for each core, and one for control.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use bytesize::ByteSize;

use super::budget::Budget;
use super::config::{Config, IoMode};
use super::controller::Controller;
use super::graph::Graph;
use super::job::{Job, Outcome, Platform};
use super::messages::Report;
use super::prepare::{Contacts, Prepared, Surroundings, prepare};
use super::seed::CoreSeed;
use crate::error::{Error, ErrorKind, Result};
use crate::io::{Backend, Blocking, Clock, Disk, Io, Parker, Spawner, Uring};
use crate::memory::{Pool, SEGMENT_BYTES};
use crate::store::job_disk;
use crate::sync::Doorbell;

pub fn start(graph: Graph, config: Config) -> Result<Job> {
    config.check()?;
    let clock = Clock::start();
    let disk: Arc<dyn Disk> = job_disk();
    let mut platform = survey(&graph, &config, &*disk)?;
    let parker = |_| Parker::new().map(Arc::new).map_err(cannot_start);
    let parkers = (0..config.threads()).map(parker).collect::<Result<Vec<_>>>()?;
    let doorbells = parkers.iter().map(|parker| Doorbell::new(parker.clone())).collect();
    let world = Surroundings { disk: disk.clone(), segment_bytes: SEGMENT_BYTES, doorbells };
    let cpus = config.pin.then(core_affinity::get_core_ids).flatten().unwrap_or_default();
    let prepared = Error::catch("a connector", || prepare(graph, config, world))?;
    let Some(Prepared { controller, reports, cores, contacts }) = prepared else {
        tracing::info!("the job had already finished");
        return Ok(Job::finished(platform, clock));
    };

    let spawner = Spawner::like_this_thread();
    let mut running = Cores { threads: Vec::new(), contacts: contacts.clone() };
    let (found, findings) = mpsc::channel();
    for (index, (seed, parker)) in cores.into_iter().zip(parkers).enumerate() {
        let cpu = cpus.get(index % cpus.len().max(1)).copied();
        let (disk, found) = (disk.clone(), found.clone());
        let thread = CoreThread { parker, cpu, io: platform.io, disk, clock, found };
        let spawned = spawner.spawn(&format!("resurge-core-{index}"), move || thread.run(seed));
        running.threads.push(spawned.map_err(cannot_start)?);
    }
    drop(found);
    for finding in findings {
        finding?.add_to(&mut platform);
    }

    let Platform { parallelism, cores, memory_bytes, io, .. } = platform;
    tracing::info!(parallelism, cores, memory_bytes, ?io, "the job starts");
    platform.notices.iter().for_each(|notice| tracing::warn!("{notice}"));

    let outcome = Arc::new(Outcome::default());
    let announced = outcome.clone();
    let control = move || announced.set(control(controller, reports, running, clock));
    let thread = spawner.spawn("resurge-control", control).map_err(cannot_start)?;
    Ok(Job::running(platform, clock, contacts, outcome, thread))
}

/// Finds out what can be known before any core starts, and refuses what cannot work.
fn survey(graph: &Graph, config: &Config, disk: &dyn Disk) -> Result<Platform> {
    let slabs = Budget::new(graph, config, SEGMENT_BYTES).slabs(config.memory_bytes)?;
    let memory_bytes = slabs.iter().map(|&segments| (segments * SEGMENT_BYTES) as u64).sum();
    let system = rustix::system::sysinfo();
    let machine_bytes = u128::from(system.totalram) * u128::from(system.mem_unit);
    if u128::from(memory_bytes) > machine_bytes {
        let message = format!(
            "the job would take {} of memory, more than this machine has",
            ByteSize(memory_bytes)
        );
        return Err(
            Error::new(ErrorKind::Config, message).with_hint("less memory, or a lower parallelism")
        );
    }
    if let Some(dir) = &config.spill_dir {
        disk.create_dir(dir).map_err(|cause| Error::io("create", dir, cause))?;
    }
    let mut notices = Vec::new();
    let io = match (config.io != IoMode::Blocking).then(Uring::ring) {
        Some(Ok(_)) => IoMode::Uring,
        Some(Err(cause)) if config.io == IoMode::Uring => {
            return Err(Error::new(
                ErrorKind::Config,
                format!("io_uring is not available: {cause}"),
            )
            .with_hint("the automatic or the blocking back end"));
        }
        Some(Err(cause)) => {
            notices
                .push(format!("io_uring is not available ({cause}), so helper threads do the I/O"));
            IoMode::Blocking
        }
        None => IoMode::Blocking,
    };
    Ok(Platform {
        io,
        cores: config.threads(),
        parallelism: config.tasks(),
        memory_bytes,
        memory_locked: true,
        buffers_registered: io == IoMode::Uring,
        pinned: config.pin,
        notices,
    })
}

fn cannot_start(cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot start the job's threads: {cause}"))
        .with_hint("raise the limits on threads and open files, or use fewer cores")
}

/// Dropping this cancels the tasks and waits for their threads.
struct Cores {
    threads: Vec<JoinHandle<()>>,
    contacts: Contacts,
}

impl Drop for Cores {
    fn drop(&mut self) {
        self.contacts.addresses.iter().for_each(|address| address.cancel());
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

fn control(
    mut controller: Controller,
    reports: mpsc::Receiver<Report>,
    cores: Cores,
    clock: Clock,
) -> Result<()> {
    let served = Error::catch("a sink or an event listener", || {
        while !controller.has_ended() {
            let deadline = controller.poll(clock.now());
            for notice in controller.take_notices() {
                for (task, address) in cores.contacts.addresses.iter().enumerate() {
                    notice.deliver(address, controller.is_source(task));
                }
            }
            let report = match deadline {
                _ if controller.has_ended() => None,
                Some(deadline) => reports.recv_timeout(deadline.saturating_sub(clock.now())).ok(),
                None => reports.recv().ok(),
            };
            report.into_iter().for_each(|report| controller.handle(report, clock.now()));
        }
        Ok(())
    });
    drop(cores);
    let outcome = served.and(controller.close());
    match &outcome {
        Ok(()) => tracing::info!("the job has ended"),
        Err(error) if error.kind() == ErrorKind::Cancelled => tracing::info!("{error}"),
        Err(error) => tracing::error!(%error, "the job has failed"),
    }
    outcome
}

struct CoreThread {
    parker: Arc<Parker>,
    cpu: Option<core_affinity::CoreId>,
    io: IoMode,
    disk: Arc<dyn Disk>,
    clock: Clock,
    found: mpsc::Sender<Result<Finding>>,
}

/// What the system granted one core.
struct Finding {
    pinned: bool,
    locked: bool,
    registered: bool,
}

impl CoreThread {
    fn run(self, seed: CoreSeed) {
        let (reporter, doorbell) = (seed.plan.reporter.clone(), seed.doorbell.clone());
        let (pool, io, finding) = match self.set_up(&seed) {
            Ok(parts) => parts,
            Err(error) => return drop(self.found.send(Err(error))),
        };
        drop(self.found.send(Ok(finding)));
        drop(self.found);
        let Err(error) = Error::catch("a core", || {
            seed.plant(&pool, io)?.run(self.clock, &doorbell, &self.parker)
        });
        reporter.send(Report::Failed(error));
    }

    fn set_up(&self, seed: &CoreSeed) -> Result<(Pool, Io, Finding)> {
        // Pinned first, so that the slab's pages are near the core that will use them.
        let pinned = self.cpu.is_some_and(core_affinity::set_for_current);
        let pool = seed.map_slab()?;
        let locked = pool.slab().lock().is_ok();
        let (config, spawner) = (&seed.plan.config, &seed.plan.spawner);
        let disk = self.disk.clone();
        let helpers =
            |lanes| Blocking::start(lanes, &disk, &seed.doorbell, spawner).map_err(cannot_start);
        let ring = match (self.io == IoMode::Uring).then(Uring::ring) {
            Some(Err(cause)) if config.io == IoMode::Uring => return Err(cannot_start(cause)),
            ring => ring.and_then(Result::ok),
        };
        let (backend, registered): (Box<dyn Backend>, _) = match ring {
            Some(ring) => {
                let mut uring = Uring::new(ring, helpers(1)?, spawner);
                let registered = uring.register(pool.slab()).is_ok();
                (Box::new(uring), registered)
            }
            None => (Box::new(helpers(2)?), false),
        };
        let io = Io::new(backend, disk, config.spill_place(), SEGMENT_BYTES);
        Ok((pool, io, Finding { pinned, locked, registered }))
    }
}

impl Finding {
    fn add_to(self, platform: &mut Platform) {
        let mut lose = |feature: &mut bool, granted: bool, notice: &str| {
            if *feature && !granted {
                *feature = false;
                platform.notices.push(notice.to_owned());
            }
        };
        lose(&mut platform.pinned, self.pinned, "the system refused to pin the cores");
        let notice = "the job's memory is over the limit on locked memory (ulimit -l), so it may be swapped out";
        lose(&mut platform.memory_locked, self.locked, notice);
        let notice = "io_uring refused to register the job's memory (ulimit -l), so reads cost a little more";
        lose(&mut platform.buffers_registered, self.registered, notice);
    }
}
