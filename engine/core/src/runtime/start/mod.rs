//! Starts a job outside the simulator: finds this process's role, then starts its threads.

pub(super) mod budget;
pub(super) mod layout;
pub(super) mod memory_limit;
pub(super) mod platform;

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::{Arc, mpsc};

use self::layout::{Topology, lay_out};
use self::platform::{Platform, survey};
use crate::cluster::Rendezvous;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::Graph;
use crate::io::{Clock, Disk, Parker, Socket, Spawner, wall_time};
use crate::memory::SEGMENT_BYTES;
use crate::recovery::{LeaderStart, TaskAssignments, take_over};
use crate::runtime::config::Config;
use crate::runtime::control::controller::Controller;
use crate::runtime::control::follower::Follower;
use crate::runtime::control::leader::Leader;
use crate::runtime::control::lingering;
use crate::runtime::control::links::JobLinks;
use crate::runtime::core::spec::Plan;
use crate::runtime::core::threads::{Cores, Machine, cannot_start};
use crate::runtime::job::Job;
use crate::runtime::messages::{ALREADY_FINISHED, JobEvent, Reporter};
use crate::runtime::status::Status;
use crate::runtime::supervisor::Supervisor;
use crate::store::{Folder, job_disk_with_cache_in};
use crate::sync::Doorbell;

const LOG_TARGET: &str = "resurge::runtime::start";

/// This process's part in a job that has not finished.
enum Role {
    Leader(Box<LeaderStart>),
    Follower(TaskAssignments),
}

/// All that it takes to start an attempt of one job.
#[derive(Clone)]
pub(super) struct Launcher {
    graph: Arc<Graph>,
    pub config: Config,
    pub clock: Clock,
    pub status: Arc<Status>,
}

/// One attempt's way to its files. No two attempts may share it, since it holds what an object
/// store knows an attempt by.
pub(super) struct Storage {
    disk: Arc<dyn Disk>,
    pub folder: Option<Folder>,
}

/// An attempt whose cores run. Dropping it cancels them, and then gives the state folder up.
pub(super) struct Attempt {
    pub links: JobLinks,
    cores: Cores,
    control: Box<dyn FnOnce(Cores) -> Result<()> + Send>,
}

pub(crate) fn start(graph: Graph, config: Config) -> Result<Job> {
    let mut config = config.settled();
    config.check()?;
    if let Some(dir) = &config.state_dir
        && !lingering::await_end(dir, config.checkpoint_timeout)
    {
        return Err(lingering::still_busy(ErrorKind::Locked, dir));
    }
    let (clock, status) = (Clock::start(), Status::new());
    config.listener = config.listener.take().map(|listener| status.relay(listener)).transpose()?;
    let launcher = Launcher { graph: Arc::new(graph), config, clock, status: status.clone() };
    let storage = launcher.storage();
    let (mut platform, attempt) = match launcher.launch(&storage) {
        Ok(launched) => launched,
        Err(error) => {
            drop(launcher);
            drop(status.finish_listening(Ok(())));
            return Err(error);
        }
    };
    let Some(attempt) = attempt else {
        platform.notices.push(ALREADY_FINISHED.to_owned());
        launcher.config.tell(&JobEvent::AlreadyFinished);
        drop(launcher);
        status.end(status.finish_listening(Ok(())));
        return Ok(Job::new(platform, clock, status, None));
    };
    platform.notices.iter().for_each(|notice| tracing::warn!(target: LOG_TARGET, "{notice}"));
    status.connect(attempt.links.clone());

    let (supervisor, shared) = (Supervisor::new(launcher, storage.claimed()), status.clone());
    // The attempt must hold the last handle to its disk, whose requests end when that is dropped.
    drop(storage);
    let thread = Spawner::like_this_thread().spawn("resurge-control", move || {
        // This drops the job's connectors and the listener's queue, before anyone hears of the end.
        let outcome = Error::catch("the control thread", || supervisor.run(attempt));
        shared.end(logged(shared.finish_listening(outcome)));
    });
    Ok(Job::new(platform, clock, status, Some(thread.map_err(cannot_start)?)))
}

impl Launcher {
    pub(super) fn storage(&self) -> Storage {
        let disk: Arc<dyn Disk> = job_disk_with_cache_in(self.config.spill_place());
        let dir = self.config.state_dir.as_ref();
        Storage { folder: dir.map(|dir| Folder::new(disk.clone(), dir, SEGMENT_BYTES)), disk }
    }

    /// Restores the job and starts its cores. There is no attempt if the job had already finished.
    pub(super) fn launch(&self, storage: &Storage) -> Result<(Platform, Option<Attempt>)> {
        let Self { graph, config, clock, status } = self.clone();
        let (disk, folder) = (storage.disk.clone(), storage.folder.as_ref());
        let mut platform = survey(&graph, &config, &*disk)?;
        let Some((role, mut rendezvous)) = find_role(&graph, &config, folder)? else {
            return Ok((platform, None));
        };
        platform.notices.extend(folder.and_then(Folder::notice));
        let (rank, processes) = config.rank_and_processes();
        let (assignments, restored) = match &role {
            Role::Leader(leader_start) => {
                (leader_start.assignments.of_rank(rank, processes), leader_start.restored.clone())
            }
            Role::Follower(assignments) => {
                let read =
                    assignments.restored.zip(folder).map(|(id, folder)| folder.read_manifest(id));
                (assignments.clone(), read.transpose()?)
            }
        };

        let parker = |_| Parker::new().map(Arc::new).map_err(cannot_start);
        let parkers = (0..config.threads()).map(parker).collect::<Result<Vec<_>>>()?;
        let (topology, streams) = topology(&parkers, rendezvous.as_mut())?;
        let (sender, reports) = mpsc::channel();
        let plan = Plan::new(
            graph,
            config,
            assignments.attempt,
            SEGMENT_BYTES,
            Reporter(sender),
            Arc::new(wall_time),
        );
        let metrics = status.with_links(|links| links.metrics.successor());
        let (specs, links) =
            lay_out(&plan, assignments.tasks, restored.as_ref(), topology, metrics)?;
        let first_cpu = rendezvous.as_ref().map_or(0, Rendezvous::cores_before_on_this_host);
        let control: Box<dyn FnOnce(Cores) -> Result<()> + Send> = match role {
            Role::Leader(leader_start) => {
                let controller = Controller::new(plan.clone(), *leader_start, &links);
                let leader = Leader::new(controller, links.clone(), status, rendezvous)?;
                Box::new(move |cores| leader.run(reports, cores, clock))
            }
            Role::Follower(_) => {
                let follower =
                    Follower::new(plan.clone(), links.clone(), rendezvous.expect("it has joined"))?;
                Box::new(move |cores| follower.run(reports, cores))
            }
        };
        let has_spare_cpus = plan.config.has_spare_cpus();
        let machine = Machine { disk, clock, parkers, first_cpu, has_spare_cpus, streams };
        let cores = Cores::start(specs, links.clone(), machine, &mut platform)?;
        tracing::info!(
            target: LOG_TARGET,
            { platform.parallelism, platform.cores, platform.memory_bytes },
            "the job starts"
        );
        Ok((platform, Some(Attempt { links, cores, control })))
    }
}

impl Storage {
    /// The attempt number that a launch has claimed, or 0.
    pub(super) fn claimed(&self) -> u64 {
        self.folder.as_ref().map_or(0, Folder::claimed)
    }
}

impl Attempt {
    /// Serves as the attempt's control thread, until its end.
    pub(super) fn run(self) -> Result<()> {
        (self.control)(self.cores)
    }
}

fn logged(outcome: Result<()>) -> Result<()> {
    match &outcome {
        Ok(()) => tracing::info!(target: LOG_TARGET, "the job has ended"),
        Err(error) if error.kind() == ErrorKind::Cancelled => {
            tracing::info!(target: LOG_TARGET, "{error}")
        }
        Err(error) => tracing::error!(target: LOG_TARGET, %error, "the job has failed"),
    }
    outcome
}

fn find_role(
    graph: &Graph,
    config: &Config,
    folder: Option<&Folder>,
) -> Result<Option<(Role, Option<Rendezvous>)>> {
    let cluster = config.cluster.as_ref().filter(|cluster| cluster.size > 1).zip(folder);
    let job = shape(graph, config);
    let introduction = (job.as_str(), config.threads());
    if let Some((cluster, folder)) = cluster.filter(|(cluster, _)| cluster.rank > 0) {
        let joined = Rendezvous::join(cluster, folder, introduction, || {
            has_finished(graph, config, folder)
        })?;
        return Ok(
            joined.map(|(rendezvous, assignments)| (Role::Follower(assignments), Some(rendezvous)))
        );
    }
    let settings = config.restore_settings(wall_time());
    let Some(leader_start) = Error::catch("a connector", || take_over(graph, &settings, folder))?
    else {
        return Ok(None);
    };
    let assignments = &leader_start.assignments;
    let rendezvous = cluster.map(|(cluster, folder)| {
        Rendezvous::host(cluster, (folder, assignments.attempt), introduction, |rank| {
            assignments.of_rank(rank, cluster.size)
        })
    });
    let rendezvous = rendezvous.transpose()?;
    Ok(Some((Role::Leader(Box::new(leader_start)), rendezvous)))
}

/// Describes all that a job's processes must agree on. The rendezvous compares these texts.
fn shape(graph: &Graph, config: &Config) -> String {
    let stages: Vec<_> = graph.stages.iter().map(|stage| &stage.name).collect();
    let edges: Vec<_> = graph.edges.iter().map(|edge| (edge.from, edge.to)).collect();
    let sinks: Vec<_> = graph.sinks.iter().map(|sink| &sink.name).collect();
    let types = graph.types_hash();
    let agreed = config.cluster.iter().map(|cluster| &cluster.agreed).find(|it| !it.is_empty());
    format!(
        "{:?}{} at parallelism {} in {} processes (stages {stages:?}, edges {edges:?}, sinks {sinks:?}, types {types:08x}, {:?})",
        graph.identity,
        agreed.map(|agreed| format!(" with {agreed}")).unwrap_or_default(),
        config.tasks(),
        config.rank_and_processes().1,
        config.recovery_checkpoints,
    )
}

/// Whether the job had already finished. Rank 0 then writes no invitation, so the other processes
/// must not wait for one.
fn has_finished(graph: &Graph, config: &Config, folder: &Folder) -> bool {
    let latest = folder.checkpoints().ok().and_then(|ids| folder.read_manifest(*ids.last()?).ok());
    latest.is_some_and(|latest| {
        latest.finished
            && latest.identity == graph.identity
            && config.origin.as_ref().is_none_or(|origin| origin.has_led_to(&latest, folder))
    })
}

/// Connects this process's cores to the others'. Also returns a second handle to each data
/// connection, which keeps it open if its core fails.
fn topology(
    parkers: &[Arc<Parker>],
    rendezvous: Option<&mut Rendezvous>,
) -> Result<(Topology, Vec<TcpStream>)> {
    let doorbells = parkers.iter().map(|parker| Doorbell::new(parker.clone())).collect();
    let mut topology = Topology {
        doorbells,
        processes: vec![(String::new(), parkers.len())],
        sockets: BTreeMap::new(),
    };
    let mut streams = Vec::new();
    if let Some(rendezvous) = rendezvous {
        topology.processes =
            rendezvous.members.iter().map(|member| (member.to_string(), member.cores)).collect();
        for (ends, stream) in rendezvous.connect_cores()? {
            streams.push(stream.try_clone().map_err(cannot_start)?);
            topology.sockets.insert(ends, Box::new(stream) as Box<dyn Socket>);
        }
    }
    Ok((topology, streams))
}
