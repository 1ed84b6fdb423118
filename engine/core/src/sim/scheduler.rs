//! A running simulated job: all its processes' cores, its controller, and whose turn it is.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::network::SimSocket;
use super::plan::{AttemptPlan, End};
use super::process::{Flag, SimCore};
use super::sink::violation;
use super::world::World;
use crate::cluster::Peer;
use crate::graph::Graph;
use crate::ids::CheckpointId;
use crate::io::{Disk, Socket, WallClock};
use crate::memory::Pool;
use crate::metrics::JobTree;
use crate::recovery::{RestoreSettings, take_over};
use crate::runtime::{
    Budget, Controller, JobLinks, Notice, Plan, Report, Reporter, Topology, Work, lay_out,
};
use crate::store::Folder;
use crate::sync::Doorbell;
use crate::{Cluster, Config, Result};

/// A hung commit outlasts every time-out.
const HANG: Duration = Duration::from_secs(86_400);

pub(super) struct Scheduler {
    world: World,
    plan: AttemptPlan,
    pub controller: Controller,
    /// The links to the tasks of all processes. Control messages between processes are not
    /// simulated, only delayed like any notice.
    pub links: JobLinks,
    /// `None` once a core has failed.
    pub cores: Vec<Option<SimCore>>,
    pub memory_bytes: u64,
    reports: mpsc::Receiver<Report>,
    unread: Option<Report>,
    control_at: Option<Duration>,
    /// The notices on their way, each with its time of arrival and its task.
    notices: Vec<(Duration, usize, Notice)>,
    /// The commits and copies that are under way, each with the time at which it is carried out.
    work: Vec<(Duration, Work)>,
    completed: CheckpointId,
    /// How many records the sinks had taken when all were held for the present commit.
    written_when_held: Option<u64>,
}

pub(super) struct Launch<'a> {
    pub graph: &'a dyn Fn() -> Result<Arc<Graph>>,
    pub config: Config,
    pub disk: Arc<dyn Disk>,
    pub folder: Folder,
    pub segment_bytes: usize,
}

impl Scheduler {
    /// Adds each core's pool to `pools`. `None` if the job had already finished.
    pub(super) fn start(
        world: &World,
        plan: &AttemptPlan,
        launch: Launch<'_>,
        pools: &mut Vec<Pool>,
    ) -> Result<Option<Self>> {
        let Launch { graph, config, disk, folder, segment_bytes } = launch;
        let processes = plan.processes.min(config.tasks());
        let graphs = (0..processes).map(|_| graph()).collect::<Result<Vec<_>>>()?;
        let settings = RestoreSettings { processes, ..config.restore_settings(world.wall_time()) };
        let Some(leader_start) = take_over(&graphs[0], &settings, Some(&folder))? else {
            return Ok(None);
        };
        let run = leader_start.assignments.tasks[0].output_attempt;
        if !world.is_new_run(run) {
            return Err(violation(format!("the run number {run} is not above all earlier ones")));
        }
        let configs: Vec<_> = (0..processes)
            .map(|rank| config.clone().cluster(Cluster::new(rank, processes)))
            .collect();
        let names: Vec<_> = configs
            .iter()
            .zip(0..)
            .map(|(config, rank)| (format!("rank {rank}"), config.threads()))
            .collect();
        let sockets = connect(world, plan, &names);
        let (sender, reports) = mpsc::channel();
        let (mut cores, mut memory_bytes, mut laid_out) = (Vec::new(), 0, Vec::new());
        let clock = world.clone();
        let wall_clock: WallClock = Arc::new(move || clock.wall_time());
        for (rank, (config, graph)) in configs.into_iter().zip(graphs).enumerate() {
            let bytes = Budget::new(&graph, &config, segment_bytes).least_bytes()
                + plan.spare_segments * segment_bytes as u64;
            memory_bytes += bytes;
            let flags: Vec<Arc<Flag>> = (0..config.threads()).map(|_| Arc::default()).collect();
            let own = || sockets.iter().filter(|((from, _), _)| from.rank == rank);
            let topology = Topology {
                doorbells: flags.iter().map(|flag| Doorbell::new(flag.clone())).collect(),
                processes: names.clone(),
                sockets: own()
                    .map(|((from, to), socket)| {
                        ((from.core, *to), Box::new(socket.clone()) as Box<dyn Socket>)
                    })
                    .collect(),
            };
            let assignments = leader_start.assignments.of_rank(rank, processes);
            let shared = Plan::new(
                graph,
                config.memory(bytes),
                assignments.attempt,
                segment_bytes,
                Reporter(sender.clone()),
                wall_clock.clone(),
            );
            let (specs, links) = lay_out(
                &shared,
                assignments.tasks,
                leader_start.restored.as_ref(),
                topology,
                JobTree::default(),
            )?;
            for (index, (mut spec, flag)) in specs.into_iter().zip(flags).enumerate() {
                spec.segments += plan.sort_segments;
                spec.sort_segments += plan.sort_segments;
                pools.push(spec.map_slab()?);
                let mut core = SimCore::start(
                    spec,
                    &pools[cores.len()],
                    flag,
                    world,
                    &disk,
                    plan.delay_micros,
                )?;
                core.sockets.extend(
                    own()
                        .filter(|((from, _), _)| from.core == index)
                        .map(|(_, socket)| socket.clone()),
                );
                cores.push(Some(core));
            }
            laid_out.push((shared, links));
        }
        let (leader, mut links) = laid_out.remove(0);
        links.tasks.extend(laid_out.into_iter().flat_map(|(_, links)| links.tasks));
        let controller = Controller::new(leader, leader_start, &links);
        let (unread, control_at, notices) = (None, Some(Duration::ZERO), Vec::new());
        Ok(Some(Self {
            world: world.clone(),
            plan: plan.clone(),
            controller,
            links,
            cores,
            memory_bytes,
            reports,
            unread,
            control_at,
            notices,
            work: Vec::new(),
            completed: CheckpointId::default(),
            written_when_held: None,
        }))
    }

    /// When the next turn could be taken.
    #[cfg(feature = "testing")]
    pub(super) fn next_due(&mut self) -> Option<Duration> {
        self.dues().into_iter().flatten().min()
    }

    /// When each thread can next run: the controller, the notices, the workers, and then the cores.
    fn dues(&mut self) -> Vec<Option<Duration>> {
        self.unread = self.unread.take().or_else(|| self.reports.try_recv().ok());
        let control = if self.unread.is_some() { Some(Duration::ZERO) } else { self.control_at };
        let delivery = self.notices.iter().map(|notice| notice.0).min();
        let work = self.work.iter().map(|work| work.0).min();
        let cores = self.cores.iter().map(|core| core.as_ref()?.due());
        [control, delivery, work].into_iter().chain(cores).collect()
    }

    /// Runs one step of a random runnable thread. Returns false if no thread can ever run again.
    pub(super) fn turn(&mut self) -> bool {
        let dues = self.dues();
        let Some(&first) = dues.iter().flatten().min() else { return false };
        self.world.advance_to(first);
        let now = self.world.now();
        let runnable: Vec<_> =
            (0..dues.len()).filter(|&thread| dues[thread].is_some_and(|due| due <= now)).collect();
        match self.world.choose(&runnable) {
            0 => self.control(now),
            1 => self.deliver(now),
            2 => {
                if let Some((_, work)) = self.work.extract_if(.., |work| work.0 <= now).next() {
                    self.links.reporter.send(work.run());
                }
            }
            thread => {
                if let Some(Err(error)) = self.cores[thread - 3].as_mut().map(SimCore::round) {
                    self.cores[thread - 3] = None;
                    self.links.reporter.send(Report::Failed(error));
                }
            }
        }
        true
    }

    fn deliver(&mut self, now: Duration) {
        let completed = self.completed;
        let is_hold = |&(_, _, notice): &_| matches!(notice, Notice::Hold(id) if id > completed);
        let was_holding = self.notices.iter().any(is_hold);
        for (_, task, notice) in self.notices.extract_if(.., |notice| notice.0 <= now) {
            self.links.tasks[task].deliver(notice);
        }
        // A task may miss the notice, and a later attempt writes to the same sinks.
        let is_certain =
            self.plan.faults.lost_notices == 0 && !matches!(self.plan.end, End::Superseded(_));
        if was_holding && is_certain && !self.notices.iter().any(is_hold) {
            self.written_when_held.get_or_insert(self.world.written());
        }
    }

    fn note_completion(&mut self, id: CheckpointId) {
        if std::mem::replace(&mut self.completed, id) < id
            && self.written_when_held.take().is_some_and(|then| then < self.world.written())
        {
            let message = format!("a sink took records while it was held for checkpoint {}", id.0);
            self.links.reporter.send(Report::Failed(violation(message)));
        }
    }

    /// When a commit or a copy that starts now is carried out.
    fn time_of(&self, work: &Work) -> Duration {
        let AttemptPlan { delay_micros, faults, .. } = &self.plan;
        if !work.is_commit() {
            self.world.soon(delay_micros + self.world.choose(&[0, 100_000]))
        } else if self.world.inject(faults.hung_commits) {
            self.world.now() + HANG
        } else {
            self.world.soon(delay_micros + faults.slow_commit_micros)
        }
    }

    fn control(&mut self, now: Duration) {
        while !self.controller.has_ended()
            && let Some(report) = self.unread.take()
        {
            self.controller.handle(report, now);
            self.unread = self.reports.try_recv().ok();
            if self.world.one_in(8) {
                break;
            }
        }
        self.control_at = self.controller.poll(now);
        for work in self.controller.take_work() {
            self.work.push((self.time_of(&work), work));
        }
        let odds = self.plan.faults.lost_notices;
        for notice in self.controller.take_notices() {
            if let Notice::Complete(id) = notice {
                self.note_completion(id);
            }
            // Lose fewer triggers than other notices: each costs a timeout, and three end the
            // attempt.
            let losses = if matches!(notice, Notice::Trigger(_)) { odds * 3 } else { odds };
            for task in 0..self.links.tasks.len() {
                if !self.world.one_in(losses) {
                    self.notices.push((self.world.soon(self.plan.delay_micros), task, notice));
                }
                if self.world.one_in(odds) {
                    self.notices.push((self.world.soon(60_000), task, notice));
                }
            }
        }
    }
}

/// A socket from each core to each core of another process.
fn connect(
    world: &World,
    plan: &AttemptPlan,
    processes: &[(String, usize)],
) -> BTreeMap<(Peer, Peer), SimSocket> {
    let cores_of = |(rank, (_, cores)): (usize, &(String, usize))| {
        (0..*cores).map(move |core| Peer { rank, core })
    };
    let (cores, mut sockets) = (processes.iter().enumerate().flat_map(cores_of), BTreeMap::new());
    for one in cores.clone() {
        for other in cores.clone().filter(|other| other.rank > one.rank) {
            sockets.extend(
                [(one, other), (other, one)]
                    .into_iter()
                    .zip(SimSocket::pair(world, plan.delay_micros)),
            );
        }
    }
    sockets
}
