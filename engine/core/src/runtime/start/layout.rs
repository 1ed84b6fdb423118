//! Places one process's tasks on its cores, and connects them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::Budget;
use crate::channel::{BacklogPosition, Part, RecoveryFlag, Side, link, remote_link};
use crate::cluster::Peer;
use crate::error::Result;
use crate::graph::HeadPlan;
use crate::ids::{GroupRange, TaskId};
use crate::io::{Socket, SpareCpu};
use crate::mailbox::mailbox;
use crate::metrics::{JobTree, Number};
use crate::operator::Pacer;
use crate::record;
use crate::recovery::{TaskAssignment, Upgrade};
use crate::runtime::control::links::{JobLinks, TaskLink};
use crate::runtime::core::spec::{ConnectionSpec, CoreSpec, Plan, TaskSpec};
use crate::state::StateBudget;
use crate::store::{Manifest, StageKind};
use crate::sync::Doorbell;

const MAILBOX_MESSAGES: usize = 16;

/// What a process runs on, real or simulated.
pub(crate) struct Topology {
    /// The doorbell of each of this process's cores.
    pub doorbells: Vec<Arc<Doorbell>>,
    /// For each process, its name in errors and its number of cores.
    pub processes: Vec<(String, usize)>,
    /// The connection from each core of this process to each core of the others.
    pub sockets: BTreeMap<(usize, Peer), Box<dyn Socket>>,
}

impl Topology {
    /// Tasks are dealt to processes in turn, and a process deals its own to its cores in turn.
    fn place_of(&self, index: usize) -> Peer {
        let rank = index % self.processes.len();
        Peer { rank, core: index / self.processes.len() % self.processes[rank].1 }
    }
}

/// Describes what each of this process's cores is to run: its tasks, their channels, and each
/// task's share of the `restored` manifest.
pub(crate) fn lay_out(
    plan: &Arc<Plan>,
    tasks: Vec<TaskAssignment>,
    restored: Option<&Manifest>,
    mut topology: Topology,
    mut metrics: JobTree,
) -> Result<(Vec<CoreSpec>, JobLinks)> {
    let Plan { graph, config, .. } = &**plan;
    let job_counters = metrics.add_controller();
    let budget = Budget::new(graph, config, plan.segment_bytes);
    let slabs = budget.slabs(config.memory_bytes)?;
    let sort_segments = budget.sort_segments(config.memory_bytes)?;
    let doorbells: Arc<[_]> = topology.doorbells.clone().into();
    let core = |(core, segments): (usize, _)| CoreSpec {
        plan: plan.clone(),
        doorbell: doorbells[core].clone(),
        spare_cpu: SpareCpu { is_permanent: false, cores: doorbells.clone(), own: core },
        segments,
        sort_segments,
        counters: metrics.add_core(core),
        tasks: Vec::new(),
        connections: Vec::new(),
    };
    let mut cores: Vec<_> = slabs.into_iter().enumerate().map(core).collect();

    let (mut specs, mut links, mut tasks) = (BTreeMap::new(), Vec::new(), tasks.into_iter());
    let keyed_stages = graph.stages.iter().filter(|stage| stage.kind == StageKind::Keyed).count();
    let state_bytes = config.state_memory_bytes.unwrap_or(u64::MAX);
    let state_budget = StateBudget::new(state_bytes, keyed_stages * config.own_tasks());
    let upgrade = Upgrade::new(graph, restored)?;
    let saved_records = upgrade.saved_records(graph);
    for (stage, upgrade) in graph.stages.iter().zip(&upgrade.stages) {
        let stage_group = metrics.add_stage(&stage.name);
        let pacer = match &stage.head {
            HeadPlan::Gate { throttle: Some(throttle), .. } => {
                Some(Pacer::new(throttle.clone(), config.own_tasks(), config.tasks()))
            }
            _ => None,
        };
        for TaskAssignment { id, output_attempt, splits, restore } in
            tasks.by_ref().take(config.own_tasks())
        {
            let (address, mailbox) = mailbox(
                MAILBOX_MESSAGES,
                topology.doorbells[topology.place_of(id.index).core].clone(),
            );
            let (group, counters) = metrics.add_task(&stage_group, id.index);
            links.push(TaskLink {
                address,
                operator: stage.name.as_str().into(),
                kind: stage.kind,
                groups: GroupRange::of_task(id.index, config.tasks()),
                counters: counters.clone(),
            });
            if let Some(message) = &restore {
                raise(&job_counters.restore_message_bytes, record::encoded_bytes(message));
            }
            let share = restore
                .zip(restored)
                .map(|(message, manifest)| message.resolve(manifest))
                .unwrap_or_default();
            let (outputs, inputs, pacer) = (BTreeMap::new(), Vec::new(), pacer.clone());
            specs.insert(
                id,
                TaskSpec {
                    id,
                    output_attempt,
                    mailbox,
                    group,
                    counters,
                    outputs,
                    inputs,
                    splits,
                    share,
                    restored: restored.map(|manifest| manifest.id).unwrap_or_default(),
                    pacer,
                    state: upgrade
                        .item_codec(stage)
                        .map(|codec| (state_budget.for_another_task(), codec)),
                    versions: upgrade.records.clone(),
                    saved_records: saved_records.clone(),
                },
            );
        }
    }
    for ((core, _), connection) in connect(plan, &mut topology, &mut specs) {
        cores[core].connections.push(connection);
    }
    specs
        .into_values()
        .for_each(|spec| cores[topology.place_of(spec.id.index).core].tasks.push(spec));
    Ok((
        cores,
        JobLinks {
            reporter: plan.reporter.clone(),
            tasks: links,
            job_counters,
            metrics: Arc::new(metrics),
        },
    ))
}

fn raise(largest: &Number, value: u64) {
    largest.set(largest.get().max(value));
}

/// Every process goes through all of the job's channels in one order, so each end of a connection
/// numbers them alike.
fn connect(
    plan: &Plan,
    topology: &mut Topology,
    specs: &mut BTreeMap<TaskId, TaskSpec>,
) -> BTreeMap<(usize, Peer), ConnectionSpec> {
    let parallelism = plan.config.tasks();
    let connection = |((core, peer), socket): ((usize, Peer), _)| {
        let (name, outgoing, incoming) =
            (topology.processes[peer.rank].0.clone(), Vec::new(), Vec::new());
        ((core, peer), ConnectionSpec { socket, peer: name, outgoing, incoming })
    };
    let mut connections: BTreeMap<_, _> =
        std::mem::take(&mut topology.sockets).into_iter().map(connection).collect();
    let recovery_flags: BTreeMap<_, _> = specs
        .values()
        .map(|spec| (spec.id, RecoveryFlag::new(spec.share.needs_recovery())))
        .collect();
    for (number, edge) in plan.graph.edges.iter().enumerate() {
        let earlier_edges =
            plan.graph.edges[..number].iter().filter(|earlier| earlier.to == edge.to).count();
        for (from, to) in
            (0..parallelism).flat_map(|from| (0..parallelism).map(move |to| (from, to)))
        {
            let (sender, receiver) =
                (TaskId { stage: edge.from, index: from }, TaskId { stage: edge.to, index: to });
            let (start, end) = (topology.place_of(from), topology.place_of(to));
            let doorbell = |place: Peer| topology.doorbells[place.core].clone();
            let output = match (specs.contains_key(&sender), specs.get_mut(&receiver)) {
                (false, None) => continue,
                (true, None) => {
                    let (output, outgoing) = remote_link(doorbell(start));
                    connections
                        .get_mut(&(start.core, end))
                        .expect("cores are fully connected")
                        .outgoing
                        .push(outgoing);
                    output
                }
                (is_local, Some(spec)) => {
                    let (output, input) = link(
                        doorbell(if is_local { start } else { end }),
                        doorbell(end),
                        recovery_flags[&receiver].clone(),
                    );
                    spec.inputs.push(input);
                    if !is_local {
                        connections
                            .get_mut(&(end.core, start))
                            .expect("cores are fully connected")
                            .incoming
                            .push((receiver, output));
                        continue;
                    }
                    output
                }
            };
            let part =
                Part::Channel { input: earlier_edges * parallelism + from, side: Side::Sender };
            let outputs = &mut specs.get_mut(&sender).expect("the sender is here").outputs;
            outputs.entry(number).or_default().push((BacklogPosition { receiver, part }, output));
        }
    }
    connections
}
