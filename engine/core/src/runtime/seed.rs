//! What a core is given to start with, and how it grows its tasks from that.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::budget::{
    CHANNEL_SEGMENTS, CHECKPOINT_READ_SEGMENTS, CHECKPOINT_WRITE_SEGMENTS, RECOVERY_QUEUE_SEGMENTS,
    REMOTE_CHANNEL_SEGMENTS, STATE_SEGMENTS,
};
use super::config::Config;
use super::core::{Core, Planted};
use super::graph::{Graph, HeadPlan, Wiring};
use super::intake::{Gated, Intake};
use super::messages::{JobEvent, Letter, Reporter};
use super::snapshot::Snapshots;
use super::task::Task;
use super::throttle::Pacer;
use crate::channel::{
    Connection, Exchange, Gate, Incoming, Lane, Outgoing, Output, Receiver, Sender,
};
use crate::checkpoint::{FlightStaging, Milestone, RecoveryCheckpoints};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{GroupRange, TaskId};
use crate::io::{Io, Socket, Spawner};
use crate::mailbox::Mailbox;
use crate::memory::Pool;
use crate::metrics::{CoreCounters, MetricGroup, TaskCounters};
use crate::operator::{Brake, TaskInfo};
use crate::recovery::{Fetcher, Share};
use crate::spill::SpillQueue;
use crate::state::Keeper;
use crate::store::{Run, Shelf, StageKind};
use crate::sync::Doorbell;

/// What all of a job's cores share.
pub struct Plan {
    pub graph: Graph,
    pub config: Config,
    pub run: u64,
    pub state_dir: Option<Arc<Path>>,
    pub segment_bytes: usize,
    pub spawner: Spawner,
    pub reporter: Reporter,
}

impl Plan {
    pub fn new(
        graph: Graph,
        config: Config,
        run: u64,
        segment_bytes: usize,
        reporter: Reporter,
    ) -> Arc<Self> {
        let (state_dir, spawner) =
            (config.state_dir.as_deref().map(Arc::from), Spawner::like_this_thread());
        Arc::new(Self { graph, config, run, state_dir, segment_bytes, spawner, reporter })
    }

    pub fn tell(&self, event: &JobEvent) {
        event.log();
        self.config.listener.iter().for_each(|listener| listener(event));
    }
}

pub struct CoreSeed {
    pub plan: Arc<Plan>,
    pub doorbell: Arc<Doorbell>,
    pub segments: usize,
    pub counters: Arc<CoreCounters>,
    pub tasks: Vec<TaskSeed>,
    pub connections: Vec<ConnectionSeed>,
}

pub struct ConnectionSeed {
    pub socket: Box<dyn Socket>,
    pub peer: String,
    pub outgoing: Vec<Outgoing>,
    /// Each leads to a gate on this core.
    pub incoming: Vec<Sender>,
}

pub struct TaskSeed {
    pub id: TaskId,
    pub output_run: u64,
    pub mailbox: Mailbox<Letter>,
    pub group: Arc<MetricGroup>,
    pub counters: Arc<TaskCounters>,
    /// By edge, and then in the order of their receivers.
    pub outputs: BTreeMap<usize, Vec<(Lane, Sender)>>,
    pub inputs: Vec<Receiver>,
    pub splits: Vec<Vec<u8>>,
    pub share: Share,
    pub pacer: Option<Pacer>,
}

impl ConnectionSeed {
    fn plant(self, pool: &Pool) -> Connection {
        let reserve = REMOTE_CHANNEL_SEGMENTS;
        let incoming = self
            .incoming
            .into_iter()
            .map(|gate| Incoming::new(gate, pool.account(reserve), reserve));
        Connection::new(self.socket, self.peer, self.outgoing, incoming.collect())
    }
}

impl CoreSeed {
    pub fn map_slab(&self) -> Result<Pool> {
        self.counters.segments.set(self.segments as u64);
        self.map(self.segments)
    }

    /// Builds the core's tasks, on the thread that will run them.
    pub fn plant(mut self, pool: &Pool, io: Io) -> Result<Core> {
        // Nothing floats until the first step, so every account finds its reserve.
        let seeds = std::mem::take(&mut self.tasks);
        let plant = |seed: TaskSeed| {
            let name = format!("the stage of {:?}", self.plan.graph.stages[seed.id.stage].name);
            Error::catch(&name, || self.task(seed, pool, &io)).map(|task| Planted { name, task })
        };
        let tasks = seeds.into_iter().map(plant).collect::<Result<_>>()?;
        let connections = self.connections.into_iter().map(|seed| seed.plant(pool)).collect();
        Ok(Core::new(tasks, connections, pool.clone(), io, self.doorbell, self.counters))
    }

    fn map(&self, segments: usize) -> Result<Pool> {
        Pool::map(segments, self.plan.segment_bytes, self.doorbell.clone()).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot map a core's memory: {cause}"))
                .with_hint("less memory")
        })
    }

    fn task(&self, seed: TaskSeed, pool: &Pool, io: &Io) -> Result<Task> {
        let Plan { graph, config, run, state_dir, spawner, reporter, .. } = &*self.plan;
        let TaskSeed {
            id,
            output_run,
            mailbox,
            group,
            counters,
            outputs,
            inputs,
            splits,
            share,
            pacer,
        } = seed;
        let (parallelism, stage) = (config.tasks(), &graph.stages[id.stage]);
        let groups = GroupRange::of_task(id.index, parallelism);
        let shelf = state_dir.clone().map(|dir| Shelf { io: io.clone(), dir });
        let queue = |reserve| SpillQueue::new(pool.account(reserve), io.clone(), counters.clone());
        let output = |(lane, link)| Output::new(queue(CHANNEL_SEGMENTS), link, lane);
        let exchange =
            |(edge, links): (_, Vec<_>)| (edge, Exchange::new(links.into_iter().map(output)));
        let brake = Rc::<Brake>::default();
        let needs_recovery = share.needs_recovery();
        let mut wiring = Wiring {
            task: TaskInfo {
                index: id.index,
                parallelism,
                run: output_run,
                spawner: spawner.clone(),
                metrics: group,
            },
            groups,
            brake: brake.clone(),
            counters: counters.clone(),
            splits,
            watermarks: share.watermarks,
            exchanges: outputs.into_iter().map(exchange).collect(),
        };
        let intake = match &stage.head {
            HeadPlan::Source { build, .. } => Intake::Source(build(&mut wiring)?, counters),
            HeadPlan::Gate { build, .. } => {
                counters.backlog_bytes.set(share.in_flight.iter().map(Run::live_bytes).sum());
                let keeper = |shelf| {
                    Keeper::new(
                        shelf,
                        pool.account(STATE_SEGMENTS),
                        groups,
                        share.state,
                        counters.clone(),
                    )
                };
                let fetcher = |shelf| {
                    let source = self.map(1)?.account(1);
                    Ok(Fetcher::new(
                        shelf,
                        share.in_flight,
                        config.recovery_mode,
                        source,
                        counters.clone(),
                    ))
                };
                Intake::Gate(Box::new(Gated {
                    gate: Gate::new(
                        id,
                        inputs,
                        needs_recovery.then(|| queue(RECOVERY_QUEUE_SEGMENTS)),
                        io,
                    ),
                    operator: build(&mut wiring)?,
                    keeper: shelf.clone().filter(|_| stage.kind == StageKind::Keyed).map(keeper),
                    fetcher: shelf.clone().filter(|_| needs_recovery).map(fetcher).transpose()?,
                    pacer,
                    counters,
                    reached: Milestone::Running,
                    time: i64::MIN,
                }))
            }
        };
        let snapshots = Snapshots {
            task: id,
            parallelism,
            run: *run,
            shelf,
            staging: FlightStaging {
                read: pool.account(CHECKPOINT_READ_SEGMENTS),
                write: pool.account(CHECKPOINT_WRITE_SEGMENTS),
            },
            copy_backlog: config.recovery_checkpoints == RecoveryCheckpoints::Copy,
            resent: config.send_handles.then(BTreeMap::new),
            running: None,
        };
        Ok(Task::new(mailbox, reporter.clone(), intake, snapshots, brake))
    }
}
