//! What a core is to run, in a form that can be sent to its thread and built there.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use super::{Core, NamedTask};
use crate::channel::{
    BacklogPosition, Connection, Exchange, Gate, Incoming, Outgoing, Output, Receiver, Sender,
};
use crate::checkpoint::{InFlightStaging, RecoveryCheckpoints, SavedRecords};
use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Graph, HeadPlan, Wiring};
use crate::ids::{CheckpointId, GroupRange, TaskId};
use crate::io::{Io, Socket, SpareCpu, Spawner, WallClock};
use crate::mailbox::Mailbox;
use crate::memory::{Account, Pool};
use crate::metrics::{CoreCounters, MetricGroup, TaskCounters};
use crate::operator::{BatchInterrupt, Pacer, SideInputLatch, TaskInfo};
use crate::recovery::{Fetcher, Share, TaskRecovery};
use crate::runtime::config::Config;
use crate::runtime::messages::{Reporter, TaskMessage};
use crate::runtime::start::budget::{
    CHANNEL_SEGMENTS, CHECKPOINT_READ_SEGMENTS, CHECKPOINT_WRITE_SEGMENTS, RECOVERY_QUEUE_SEGMENTS,
    REMOTE_CHANNEL_SEGMENTS, STATE_SEGMENTS,
};
use crate::runtime::task::Task;
use crate::runtime::task::input::{GateInput, TaskInput};
use crate::runtime::task::snapshot::Snapshots;
use crate::runtime::task::stall::StallWatch;
use crate::schema::Versions;
use crate::spill::SpillQueue;
use crate::state::{ItemCodec, LayerFiles, LegacyLoader, Restored, StateBudget, StateSpec};
use crate::store::StoreHandle;
use crate::sync::Doorbell;

/// A process keeps this many files open for lookups: half of the usual limit on open files.
const LOOKUP_FILES_MAX: usize = 512;
const TASK_LOOKUP_FILES_MIN: usize = 8;

/// What all of a job's cores share.
pub(crate) struct Plan {
    pub graph: Arc<Graph>,
    pub config: Config,
    pub attempt: u64,
    pub state_dir: Option<Arc<Path>>,
    pub segment_bytes: usize,
    pub spawner: Spawner,
    pub reporter: Reporter,
    pub wall_clock: WallClock,
    side_inputs: Arc<SideInputLatch>,
}

impl Plan {
    pub(crate) fn new(
        graph: Arc<Graph>,
        config: Config,
        attempt: u64,
        segment_bytes: usize,
        reporter: Reporter,
        wall_clock: WallClock,
    ) -> Arc<Self> {
        let (state_dir, spawner) =
            (config.state_dir.as_deref().map(Arc::from), Spawner::like_this_thread());
        let side_inputs = graph.stages.iter().filter(|stage| stage.is_side_input()).count();
        let side_inputs = Arc::new(SideInputLatch::new(side_inputs));
        Arc::new(Self {
            graph,
            config,
            attempt,
            state_dir,
            segment_bytes,
            spawner,
            reporter,
            wall_clock,
            side_inputs,
        })
    }
}

pub(crate) struct CoreSpec {
    pub plan: Arc<Plan>,
    pub doorbell: Arc<Doorbell>,
    pub spare_cpu: SpareCpu,
    pub segments: usize,
    /// How many of `segments` are set aside for checkpoints to sort into.
    pub sort_segments: usize,
    pub counters: Arc<CoreCounters>,
    pub tasks: Vec<TaskSpec>,
    pub connections: Vec<ConnectionSpec>,
}

pub(crate) struct ConnectionSpec {
    pub socket: Box<dyn Socket>,
    pub peer: String,
    pub outgoing: Vec<Outgoing>,
    /// For each channel that arrives on this connection, its task on this core and the way to it.
    pub incoming: Vec<(TaskId, Sender)>,
}

pub(crate) struct TaskSpec {
    pub id: TaskId,
    pub output_attempt: u64,
    pub mailbox: Mailbox<TaskMessage>,
    pub group: Arc<MetricGroup>,
    pub counters: Arc<TaskCounters>,
    /// The task's outgoing channels by edge, each edge's in the order of their receivers.
    pub outputs: BTreeMap<usize, Vec<(BacklogPosition, Sender)>>,
    pub inputs: Vec<Receiver>,
    pub splits: Vec<Vec<u8>>,
    pub share: Share,
    /// The checkpoint that the job starts from.
    pub restored: CheckpointId,
    pub pacer: Option<Pacer>,
    /// For a keyed stage.
    pub state: Option<(StateBudget, ItemCodec)>,
    /// Of its records, for a stage with a gate.
    pub versions: Option<Arc<Versions>>,
    pub saved_records: Arc<[SavedRecords]>,
}

/// A core's pool, and the accounts in it that have more than one user.
struct Accounts<'a> {
    pool: &'a Pool,
    /// For the copies of checkpoints. A task with a long queue can use all that is set aside.
    staging: Account,
    /// The recovery queue of each task that has one. Its remote channels lend it their segments.
    recovery: BTreeMap<TaskId, Account>,
}

impl ConnectionSpec {
    fn build(self, accounts: &Accounts<'_>) -> Connection {
        let build = |(task, gate)| {
            let reserve = REMOTE_CHANNEL_SEGMENTS;
            let mut incoming = Incoming::new(gate, accounts.pool.account(reserve), reserve);
            if let Some(recovery) = accounts.recovery.get(&task) {
                incoming.lend_to(recovery.clone());
            }
            incoming
        };
        let incoming = self.incoming.into_iter().map(build).collect();
        Connection::new(self.socket, self.peer, self.outgoing, incoming)
    }
}

impl CoreSpec {
    pub(crate) fn map_slab(&self) -> Result<Pool> {
        self.counters.segments.set(self.segments as u64);
        self.map(self.segments)
    }

    /// Builds the core's tasks, on the thread that will run them.
    pub(crate) fn build(mut self, pool: &Pool, io: Io) -> Result<Core> {
        // No floating segment is taken before the first step, so every account that is opened here
        // gets its full reserve.
        let specs = std::mem::take(&mut self.tasks);
        let recovering = specs.iter().filter(|spec| spec.share.needs_recovery());
        let accounts = Accounts {
            pool,
            staging: pool.account(specs.len() * CHECKPOINT_WRITE_SEGMENTS + self.sort_segments),
            recovery: recovering.map(|it| (it.id, pool.account(RECOVERY_QUEUE_SEGMENTS))).collect(),
        };
        let build = |spec: TaskSpec| {
            let name = format!("the stage of {:?}", self.plan.graph.stages[spec.id.stage].name);
            Error::catch(&name, || self.task(spec, &accounts, &io))
                .map(|task| NamedTask { name, task })
        };
        let tasks = specs.into_iter().map(build).collect::<Result<_>>()?;
        let connections = self.connections.into_iter().map(|spec| spec.build(&accounts)).collect();
        io.set_spare_cpu(self.spare_cpu);
        Ok(Core::new(tasks, connections, pool.clone(), io, self.doorbell, self.counters))
    }

    fn map(&self, segments: usize) -> Result<Pool> {
        Pool::map(segments, self.plan.segment_bytes, self.doorbell.clone()).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot map a core's memory: {cause}"))
                .with_hint("less memory")
        })
    }

    fn restored(
        &self,
        share: &mut Share,
        checkpoint: CheckpointId,
        store: Option<&StoreHandle>,
        segments: &Account,
    ) -> Restored {
        let (layers, legacy) =
            (std::mem::take(&mut share.layers), std::mem::take(&mut share.legacy_state));
        let store = store.filter(|_| !legacy.is_empty());
        let legacy = store.map(|store| LegacyLoader::new(store.clone(), legacy, segments.clone()));
        Restored { checkpoint, layers, legacy, mode: self.plan.config.restore_mode }
    }

    fn task(&self, spec: TaskSpec, accounts: &Accounts<'_>, io: &Io) -> Result<Task> {
        let Accounts { pool, staging, recovery } = accounts;
        let Plan { graph, config, attempt, state_dir, spawner, reporter, .. } = &*self.plan;
        let TaskSpec { id, counters, mut share, versions, saved_records, .. } = spec;
        let (parallelism, stage) = (config.tasks(), &graph.stages[id.stage]);
        let groups = GroupRange::of_task(id.index, parallelism);
        let store = state_dir.clone().map(|dir| StoreHandle { io: io.clone(), dir });
        let queue = |account| SpillQueue::new(account, io.clone(), counters.clone());
        let output =
            |(position, link)| Output::new(queue(pool.account(CHANNEL_SEGMENTS)), link, position);
        let exchange = |(edge, links): (usize, Vec<_>)| {
            let mut exchange = Exchange::new(links.into_iter().map(output));
            exchange.leads_to_calls = graph.edges[edge].leads_to_calls;
            (edge, exchange)
        };
        let interrupt = Rc::<BatchInterrupt>::default();
        let needs_recovery = share.needs_recovery();
        let state = spec.state.map(|(budget, codec)| {
            let segments = pool.account(STATE_SEGMENTS);
            let restored = self.restored(&mut share, spec.restored, store.as_ref(), &segments);
            let open_max = (LOOKUP_FILES_MAX / budget.tasks()).max(TASK_LOOKUP_FILES_MIN);
            let files =
                LayerFiles::new(io.clone(), state_dir.clone(), (*attempt, id), segments, open_max);
            let lifetime = stage.keyed.as_ref().and_then(|keyed| keyed.lifetime);
            StateSpec {
                groups,
                files,
                budget,
                restored,
                codec,
                lifetime,
                counters: counters.clone(),
            }
        });
        let mut wiring = Wiring {
            task: TaskInfo {
                index: id.index,
                parallelism,
                run: spec.output_attempt,
                spawner: spawner.clone(),
                metrics: spec.group,
            },
            groups,
            interrupt: interrupt.clone(),
            counters: counters.clone(),
            wall_clock: self.plan.wall_clock.clone(),
            side_inputs: self.plan.side_inputs.clone(),
            splits: spec.splits,
            watermarks: share.watermarks,
            state,
            exchanges: spec.outputs.into_iter().map(exchange).collect(),
        };
        let input = match &stage.head {
            HeadPlan::Source { build, .. } => TaskInput::Source(build(&mut wiring)?, counters),
            HeadPlan::Gate { build, .. } => {
                let fetcher = |store| -> Result<_> {
                    let source = self.map(1)?.account(1);
                    Ok(Fetcher::new(
                        store,
                        share.in_flight,
                        config.recovery_mode,
                        source,
                        counters.clone(),
                    ))
                };
                TaskInput::Gate(Box::new(GateInput {
                    gate: Gate::new(id, spec.inputs, recovery.get(&id).cloned().map(queue), io),
                    operator: build(&mut wiring)?,
                    recovery: TaskRecovery::new(
                        id,
                        store.clone().filter(|_| needs_recovery).map(fetcher).transpose()?,
                        versions.expect("a gate has a type of records"),
                        counters.clone(),
                    ),
                    pacer: spec.pacer,
                    counters,
                    time: i64::MIN,
                    queries: Vec::new(),
                    stall: StallWatch::new(graph, id.stage, parallelism),
                }))
            }
        };
        let snapshots = Snapshots {
            task: id,
            parallelism,
            attempt: *attempt,
            store,
            copy_buffers: InFlightStaging {
                read: pool.account(CHECKPOINT_READ_SEGMENTS),
                write: staging.clone(),
                may_sort: self.sort_segments > 0,
            },
            saved_records,
            copy_backlog: config.recovery_checkpoints == RecoveryCheckpoints::Copy,
            send_handles: config.send_handles,
            running: None,
        };
        let awaited = (!stage.is_side_input()).then_some(wiring.side_inputs);
        Ok(Task::new(spec.mailbox, reporter.clone(), input, snapshots, interrupt, awaited))
    }
}
