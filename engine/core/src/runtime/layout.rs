//! Places one process's tasks on its cores, and connects them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::budget::Budget;
use super::contacts::{Contact, Contacts};
use super::graph::HeadPlan;
use super::seed::{ConnectionSeed, CoreSeed, Plan, TaskSeed};
use super::takeover::TaskBriefing;
use super::throttle::Pacer;
use crate::channel::{Curtain, Lane, Part, Side, link, remote_link};
use crate::cluster::Peer;
use crate::error::Result;
use crate::ids::TaskId;
use crate::io::Socket;
use crate::mailbox::mailbox;
use crate::metrics::{JobTree, Number};
use crate::record;
use crate::store::{Manifest, StageKind};
use crate::sync::Doorbell;

const MAILBOX_LETTERS: usize = 16;

/// What a process runs on, real or simulated.
pub struct Site {
    /// One for each of this process's cores.
    pub doorbells: Vec<Arc<Doorbell>>,
    /// For each process, its name in errors and its number of cores.
    pub processes: Vec<(String, usize)>,
    /// From each core here to each core elsewhere.
    pub sockets: BTreeMap<(usize, Peer), Box<dyn Socket>>,
}

impl Site {
    /// Tasks are dealt to processes in turn, and a process deals its own to its cores in turn.
    fn home(&self, index: usize) -> Peer {
        let rank = index % self.processes.len();
        Peer { rank, core: index / self.processes.len() % self.processes[rank].1 }
    }
}

/// `restored` is the manifest that the `tasks` point to.
pub fn lay_out(
    plan: &Arc<Plan>,
    tasks: Vec<TaskBriefing>,
    restored: Option<&Manifest>,
    mut site: Site,
) -> Result<(Vec<CoreSeed>, Contacts)> {
    let Plan { graph, config, .. } = &**plan;
    let mut metrics = JobTree::default();
    let job_counters = metrics.add_controller();
    let slabs = Budget::new(graph, config, plan.segment_bytes).slabs(config.memory_bytes)?;
    let core = |(core, segments): (usize, _)| {
        let (doorbell, counters) = (site.doorbells[core].clone(), metrics.add_core(core));
        CoreSeed {
            plan: plan.clone(),
            doorbell,
            segments,
            counters,
            tasks: Vec::new(),
            connections: Vec::new(),
        }
    };
    let mut cores: Vec<_> = slabs.into_iter().enumerate().map(core).collect();

    let (mut seeds, mut contacts, mut tasks) = (BTreeMap::new(), Vec::new(), tasks.into_iter());
    for stage in &graph.stages {
        let stage_group = metrics.add_stage(&stage.name);
        let pacer = match &stage.head {
            HeadPlan::Gate { throttle: Some(throttle), .. } => {
                Some(Pacer::new(throttle.clone(), config.own_tasks(), config.tasks()))
            }
            _ => None,
        };
        for TaskBriefing { id, output_run, splits, restore } in
            tasks.by_ref().take(config.own_tasks())
        {
            let (address, mailbox) =
                mailbox(MAILBOX_LETTERS, site.doorbells[site.home(id.index).core].clone());
            let (group, counters) = metrics.add_task(&stage_group, id.index);
            contacts.push(Contact {
                address,
                is_source: stage.kind == StageKind::Source,
                counters: counters.clone(),
            });
            restore.iter().for_each(|message| {
                raise(&job_counters.restore_message_bytes, record::encoded_bytes(message))
            });
            let share = restore
                .zip(restored)
                .map(|(message, manifest)| message.resolve(manifest))
                .unwrap_or_default();
            let (outputs, inputs, pacer) = (BTreeMap::new(), Vec::new(), pacer.clone());
            seeds.insert(
                id,
                TaskSeed {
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
                },
            );
        }
    }
    for ((core, _), connection) in connect(plan, &mut site, &mut seeds) {
        cores[core].connections.push(connection);
    }
    seeds.into_values().for_each(|seed| cores[site.home(seed.id.index).core].tasks.push(seed));
    Ok((
        cores,
        Contacts {
            reporter: plan.reporter.clone(),
            tasks: contacts,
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
    site: &mut Site,
    seeds: &mut BTreeMap<TaskId, TaskSeed>,
) -> BTreeMap<(usize, Peer), ConnectionSeed> {
    let parallelism = plan.config.tasks();
    let connection = |((core, peer), socket): ((usize, Peer), _)| {
        let (name, outgoing, incoming) =
            (site.processes[peer.rank].0.clone(), Vec::new(), Vec::new());
        ((core, peer), ConnectionSeed { socket, peer: name, outgoing, incoming })
    };
    let mut connections: BTreeMap<_, _> =
        std::mem::take(&mut site.sockets).into_iter().map(connection).collect();
    let curtains: BTreeMap<_, _> =
        seeds.values().map(|seed| (seed.id, Curtain::new(seed.share.needs_recovery()))).collect();
    for (number, edge) in plan.graph.edges.iter().enumerate() {
        let earlier_edges =
            plan.graph.edges[..number].iter().filter(|earlier| earlier.to == edge.to).count();
        for (from, to) in
            (0..parallelism).flat_map(|from| (0..parallelism).map(move |to| (from, to)))
        {
            let (sender, receiver) =
                (TaskId { stage: edge.from, index: from }, TaskId { stage: edge.to, index: to });
            let (start, end) = (site.home(from), site.home(to));
            let doorbell = |home: Peer| site.doorbells[home.core].clone();
            let output = match (seeds.contains_key(&sender), seeds.get_mut(&receiver)) {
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
                (is_local, Some(seed)) => {
                    let (output, input) = link(
                        doorbell(if is_local { start } else { end }),
                        doorbell(end),
                        curtains[&receiver].clone(),
                    );
                    seed.inputs.push(input);
                    if !is_local {
                        connections
                            .get_mut(&(end.core, start))
                            .expect("cores are fully connected")
                            .incoming
                            .push(output);
                        continue;
                    }
                    output
                }
            };
            let part =
                Part::Channel { input: earlier_edges * parallelism + from, side: Side::Sender };
            let outputs = &mut seeds.get_mut(&sender).expect("the sender is here").outputs;
            outputs.entry(number).or_default().push((Lane { receiver, part }, output));
        }
    }
    connections
}
