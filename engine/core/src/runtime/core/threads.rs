//! The threads that run a process's cores.

use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use super::spec::CoreSpec;
use crate::error::{Error, ErrorKind, Result};
use crate::io::{Backend, Blocking, Clock, Disk, Io, Parker, Uring};
use crate::memory::{Pool, SEGMENT_BYTES};
use crate::runtime::config::IoMode;
use crate::runtime::control::links::JobLinks;
use crate::runtime::messages::Report;
use crate::runtime::start::platform::{CoreGrants, Platform};

pub(crate) struct Machine {
    pub disk: Arc<dyn Disk>,
    pub clock: Clock,
    /// One for each core.
    pub parkers: Vec<Arc<Parker>>,
    /// How many of the allowed CPUs to leave to other processes before pinning.
    pub first_cpu: usize,
    pub has_spare_cpus: bool,
    pub streams: Vec<TcpStream>,
}

/// Dropping this cancels the tasks and waits for their threads.
pub(crate) struct Cores {
    threads: Vec<JoinHandle<()>>,
    links: JobLinks,
    /// Keeps the data connections open after a core has failed, so that the other processes report
    /// that failure and not a closed connection.
    _streams: Vec<TcpStream>,
}

impl Cores {
    /// Returns once every core has its memory and its back end.
    pub(crate) fn start(
        specs: Vec<CoreSpec>,
        links: JobLinks,
        machine: Machine,
        platform: &mut Platform,
    ) -> Result<Self> {
        let Machine { disk, clock, parkers, first_cpu, has_spare_cpus, streams } = machine;
        let mut cores = Self { threads: Vec::new(), links, _streams: streams };
        let cpus = platform.pinned.then(core_affinity::get_core_ids).flatten().unwrap_or_default();
        let (found, all_grants) = mpsc::channel();
        for (index, (mut spec, parker)) in specs.into_iter().zip(parkers).enumerate() {
            spec.spare_cpu.is_permanent = has_spare_cpus;
            let cpu = cpus.iter().cycle().nth(first_cpu + index).copied();
            let thread = CoreThread {
                disk: disk.clone(),
                parker,
                cpu,
                io: platform.io,
                clock,
                found: found.clone(),
            };
            let spawned = spec
                .plan
                .spawner
                .clone()
                .spawn(&format!("resurge-core-{index}"), move || thread.run(spec));
            cores.threads.push(spawned.map_err(cannot_start)?);
        }
        drop(found);
        for grants in all_grants {
            grants?.add_to(platform);
        }
        Ok(cores)
    }

    pub(crate) fn stop(&mut self) {
        self.links.tasks.iter().for_each(|task| task.address.cancel());
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(crate) fn cannot_start(cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot start the job's threads: {cause}"))
        .with_hint("raise the limits on threads and open files, or use fewer cores")
}

struct CoreThread {
    parker: Arc<Parker>,
    cpu: Option<core_affinity::CoreId>,
    io: IoMode,
    disk: Arc<dyn Disk>,
    clock: Clock,
    found: mpsc::Sender<Result<CoreGrants>>,
}

impl CoreThread {
    fn run(self, spec: CoreSpec) {
        let (reporter, doorbell) = (spec.plan.reporter.clone(), spec.doorbell.clone());
        let (pool, io, grants) = match self.set_up(&spec) {
            Ok(parts) => parts,
            Err(error) => return drop(self.found.send(Err(error))),
        };
        drop(self.found.send(Ok(grants)));
        drop(self.found);
        let Err(error) = Error::catch("a core", || {
            spec.build(&pool, io)?.run(self.clock, &doorbell, &self.parker)
        });
        reporter.send(Report::Failed(error));
    }

    fn set_up(&self, spec: &CoreSpec) -> Result<(Pool, Io, CoreGrants)> {
        // Pinned first, so that the slab's pages are near the core that will use them.
        let pinned = self.cpu.is_some_and(core_affinity::set_for_current);
        let pool = spec.map_slab()?;
        let locked = pool.slab().lock().is_ok();
        let (config, spawner) = (&spec.plan.config, &spec.plan.spawner);
        let disk = self.disk.clone();
        let helpers = |threads| {
            Blocking::start(threads, &disk, &spec.doorbell, spawner).map_err(cannot_start)
        };
        let ring = match (self.io == IoMode::Uring).then(Uring::ring) {
            Some(Err(cause)) if config.io == IoMode::Uring => return Err(cannot_start(cause)),
            ring => ring.and_then(Result::ok),
        };
        let has_ring = ring.is_some();
        let (backend, registered): (Box<dyn Backend>, _) = match ring {
            Some(ring) => {
                let mut uring = Uring::new(ring, helpers(1)?, spawner);
                let registered = uring.register(pool.slab()).is_ok();
                (Box::new(uring), registered)
            }
            None => (Box::new(helpers(2)?), false),
        };
        let io = Io::new(backend, disk, config.spill_place(), SEGMENT_BYTES);
        Ok((pool, io, CoreGrants { pinned, has_ring, locked, registered }))
    }
}
