//! Everything between a job's description and its first step: restore, placement and channels.

use std::sync::{Arc, mpsc};

use super::budget::Budget;
use super::config::Config;
use super::controller::Controller;
use super::graph::{Graph, HeadPlan};
use super::messages::{Letter, Report, Reporter};
use super::seed::{CoreSeed, Plan, TaskSeed};
use super::throttle::Pacer;
use crate::channel::{Curtain, Lane, Part, Side, link};
use crate::checkpoint::{Opening, RecoveryCheckpoints};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{CheckpointId, GroupRange, TaskId};
use crate::io::{Disk, Spawner};
use crate::mailbox::{Address, mailbox};
use crate::metrics::{JobCounters, JobTree, TaskCounters};
use crate::record;
use crate::recovery::{RestoreMessage, Share, match_sinks, match_stages};
use crate::store::{Contents, Folder, Manifest};
use crate::sync::Doorbell;

const MAILBOX_LETTERS: usize = 16;

/// The world that a job runs in, real or simulated.
pub struct Surroundings {
    pub disk: Arc<dyn Disk>,
    pub segment_bytes: usize,
    /// One for each core.
    pub doorbells: Vec<Arc<Doorbell>>,
}

pub struct Prepared {
    pub controller: Controller,
    pub reports: mpsc::Receiver<Report>,
    pub cores: Vec<CoreSeed>,
    pub contacts: Contacts,
}

/// How to reach a job's parts from any thread.
#[derive(Clone)]
pub struct Contacts {
    pub reporter: Reporter,
    /// Stage by stage.
    pub addresses: Vec<Address<Letter>>,
    pub task_counters: Vec<Arc<TaskCounters>>,
    pub job_counters: Arc<JobCounters>,
    pub metrics: Arc<JobTree>,
}

/// Takes over the state folder and lays the job out. `None` if it had already finished.
pub fn prepare(graph: Graph, config: Config, world: Surroundings) -> Result<Option<Prepared>> {
    let slabs = Budget::new(&graph, &config, world.segment_bytes).slabs(config.memory_bytes)?;
    let folder =
        config.state_dir.as_ref().map(|dir| Folder::new(world.disk, dir, world.segment_bytes));
    let fits = |found: Option<&_>| {
        deal_splits(&graph, found, &accept(&graph, found)?)?;
        graph.sinks.iter().try_for_each(|plan| plan.sink.reserve())
    };
    let open = |folder| Opening::new(folder, config.origin.as_ref(), fits);
    let opening = folder.clone().map(open).transpose()?;
    let restored = opening.as_ref().and_then(|opening| opening.manifest.as_ref());
    let places = accept(&graph, restored)?;
    let splits = deal_splits(&graph, restored, &places)?;
    if let Some(opening) = opening.as_ref().filter(|opening| opening.is_finished()) {
        opening.folder().sync()?;
        return recover_sinks(&graph, restored).map(|()| None);
    }

    let pin = config.recovery_checkpoints == RecoveryCheckpoints::Copy;
    let (mut archive, restored, latest) =
        match opening.map(|opening| opening.claim(config.retain, pin)).transpose()? {
            Some((archive, restored, latest)) => (Some(archive), restored, latest),
            None => (None, None, CheckpointId::default()),
        };
    recover_sinks(&graph, restored.as_ref())?;
    archive.iter_mut().for_each(|archive| archive.sweep(latest));

    let (sender, reports) = mpsc::channel();
    let mut metrics = JobTree::default();
    let core_counters: Vec<_> = (0..slabs.len()).map(|core| metrics.add_core(core)).collect();
    let (mut seeds, contacts) =
        seeds(&graph, config.tasks(), &world.doorbells, splits, Reporter(sender), metrics);
    for seed in &mut seeds {
        if let (Some(manifest), Some(folder), Some(stage)) =
            (&restored, &folder, places[seed.id.stage])
        {
            let groups = GroupRange::of_task(seed.id.index, config.tasks());
            let message =
                restore_message(manifest, stage, groups, config.send_handles.then_some(folder))?;
            let largest = &contacts.job_counters.restore_message_bytes;
            largest.set(largest.get().max(record::encoded_bytes(&message)));
            seed.share = message.resolve(manifest);
        }
    }
    connect(&graph, config.tasks(), &world.doorbells, &mut seeds);
    let plan = Arc::new(Plan {
        graph,
        config,
        run: archive.as_ref().map_or(0, |archive| archive.run()),
        state_dir: folder.map(|folder| folder.dir().clone()),
        segment_bytes: world.segment_bytes,
        spawner: Spawner::like_this_thread(),
        reporter: contacts.reporter.clone(),
    });
    let core = |((doorbell, segments), counters)| CoreSeed {
        plan: plan.clone(),
        doorbell,
        segments,
        counters,
        tasks: Vec::new(),
    };
    let mut cores: Vec<_> =
        world.doorbells.into_iter().zip(slabs).zip(core_counters).map(core).collect();
    for seed in seeds {
        let core = seed.id.index % cores.len();
        cores[core].tasks.push(seed);
    }
    let controller = Controller::new(plan, archive, latest, restored.is_some(), &contacts);
    Ok(Some(Prepared { controller, reports, cores, contacts }))
}

/// Refuses a checkpoint of another job. Gives each stage's place in it.
fn accept(graph: &Graph, restored: Option<&Manifest>) -> Result<Vec<Option<usize>>> {
    let Some(manifest) = restored else { return Ok(vec![None; graph.stages.len()]) };
    if manifest.identity != graph.identity {
        let (theirs, ours) = (&manifest.identity, &graph.identity);
        let message =
            format!("the stored state belongs to another job: {theirs:?}, and not {ours:?}");
        return Err(Error::new(ErrorKind::Mismatch, message).with_hint(
            "run that job to resume it, or give this one new state and output folders",
        ));
    }
    match_sinks(manifest, &sink_names(graph))?;
    let stages: Vec<_> =
        graph.stages.iter().map(|stage| (stage.name.as_str(), stage.kind)).collect();
    match_stages(manifest, &stages)
}

fn sink_names(graph: &Graph) -> Vec<&str> {
    graph.sinks.iter().map(|sink| sink.name.as_str()).collect()
}

fn deal_splits(
    graph: &Graph,
    restored: Option<&Manifest>,
    places: &[Option<usize>],
) -> Result<Vec<Vec<Vec<u8>>>> {
    let saved = |place: &Option<usize>| Some(&restored?.stages[(*place)?].splits[..]);
    let deal = |(head, place): (&HeadPlan, _)| match head {
        HeadPlan::Source { source, .. } => source.deal(saved(place)),
        HeadPlan::Gate { .. } => Ok(Vec::new()),
    };
    graph.stages.iter().map(|stage| &stage.head).zip(places).map(deal).collect()
}

fn recover_sinks(graph: &Graph, restored: Option<&Manifest>) -> Result<()> {
    let pending = match restored {
        Some(manifest) => match_sinks(manifest, &sink_names(graph))?,
        None => vec![None; graph.sinks.len()],
    };
    graph.sinks.iter().zip(pending).try_for_each(|(plan, pending)| plan.sink.recover(pending))
}

/// With a folder to read payloads from, the message spells everything out.
fn restore_message(
    manifest: &Manifest,
    stage: usize,
    groups: GroupRange,
    handles: Option<&Folder>,
) -> Result<RestoreMessage> {
    let Some(folder) = handles else {
        return Ok(RestoreMessage::Pointer { checkpoint: manifest.id, stage, groups });
    };
    let (share, mut payloads) = (Share::of(&manifest.stages[stage], groups), Vec::new());
    let inline = share.state.iter().filter(|run| run.file.contents == Contents::Inline);
    let mut blocks: Vec<_> = inline.map(|run| (run.file, run.slots.clone())).collect();
    blocks.dedup();
    for (file, slots) in blocks {
        folder.scan(file, slots, |payload| {
            payloads.push(payload.to_vec());
            Ok(())
        })?;
    }
    Ok(RestoreMessage::Handles { share, payloads })
}

/// A seed for each task, stage by stage, without channels or anything to restore.
fn seeds(
    graph: &Graph,
    parallelism: usize,
    doorbells: &[Arc<Doorbell>],
    splits: Vec<Vec<Vec<u8>>>,
    reporter: Reporter,
    mut metrics: JobTree,
) -> (Vec<TaskSeed>, Contacts) {
    let (mut seeds, mut addresses) = (Vec::<TaskSeed>::new(), Vec::new());
    for (stage, (plan, splits)) in graph.stages.iter().zip(splits).enumerate() {
        let pacer = match &plan.head {
            HeadPlan::Gate { throttle, .. } => throttle.clone().map(Pacer::new),
            HeadPlan::Source { .. } => None,
        };
        let stage_group = metrics.add_stage(&plan.name);
        for index in 0..parallelism {
            let (address, mailbox) =
                mailbox(MAILBOX_LETTERS, doorbells[index % doorbells.len()].clone());
            let (group, counters) = metrics.add_task(&stage_group, index);
            let (outputs, inputs, splits, share) = Default::default();
            let (id, pacer) = (TaskId { stage, index }, pacer.clone());
            seeds.push(TaskSeed {
                id,
                mailbox,
                group,
                counters,
                outputs,
                inputs,
                splits,
                share,
                pacer,
            });
            addresses.push(address);
        }
        for (rank, split) in splits.into_iter().enumerate() {
            seeds[stage * parallelism + rank % parallelism].splits.push(split);
        }
    }
    let task_counters = seeds.iter().map(|seed| seed.counters.clone()).collect();
    let (job_counters, metrics) = (metrics.add_controller(), Arc::new(metrics));
    (seeds, Contacts { reporter, addresses, task_counters, job_counters, metrics })
}

fn connect(graph: &Graph, parallelism: usize, doorbells: &[Arc<Doorbell>], seeds: &mut [TaskSeed]) {
    let doorbell = |index: usize| doorbells[index % doorbells.len()].clone();
    let curtains: Vec<_> =
        seeds.iter().map(|seed| Curtain::new(seed.share.needs_recovery())).collect();
    for (number, edge) in graph.edges.iter().enumerate() {
        for (from, to) in
            (0..parallelism).flat_map(|from| (0..parallelism).map(move |to| (from, to)))
        {
            let target = edge.to * parallelism + to;
            let (sender, receiver) = link(doorbell(from), doorbell(to), curtains[target].clone());
            let part = Part::Channel { input: seeds[target].inputs.len(), side: Side::Sender };
            let lane = Lane { receiver: seeds[target].id, part };
            seeds[target].inputs.push(receiver);
            seeds[edge.from * parallelism + from]
                .outputs
                .entry(number)
                .or_default()
                .push((lane, sender));
        }
    }
}
