//! Rank 0's start: takes the state folder over, and works out what each task begins with.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::opening::{Opening, Origin};
use super::share::{RestoreMessage, Share};
use super::trial::try_samples;
use super::upgrade::{StageUpgrade, Upgrade};
use crate::checkpoint::CheckpointStore;
use crate::error::Result;
use crate::graph::{Graph, HeadPlan, StagePlan};
use crate::ids::{CheckpointId, GroupRange, TaskId};
use crate::store::{Contents, Folder, Manifest};

/// The part of a job's configuration that a restore needs.
pub(crate) struct RestoreSettings {
    pub origin: Option<Origin>,
    pub parallelism: usize,
    pub processes: usize,
    pub retain: usize,
    /// Keeps restored files until recovery is over, although newer checkpoints hold copies.
    pub pin_restored_files: bool,
    /// Sends each task its whole share, and not a pointer into the manifest. For comparison only.
    pub send_handles: bool,
    /// The time since the epoch.
    pub wall_time: Duration,
}

/// What the controller starts with.
pub(crate) struct LeaderStart {
    pub checkpoint_store: Option<CheckpointStore>,
    /// The highest checkpoint number that has been used.
    pub latest: CheckpointId,
    pub restored: Option<Manifest>,
    /// What each checkpoint's manifest starts as.
    pub blank: Manifest,
    pub assignments: TaskAssignments,
}

/// What tasks start with.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskAssignments {
    pub attempt: u64,
    pub restored: Option<CheckpointId>,
    /// The tasks of the first stage, then those of the second, and so on.
    pub tasks: Vec<TaskAssignment>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TaskAssignment {
    pub id: TaskId,
    /// The number in the names of this attempt's output. It comes from rank 0, since only that
    /// process's sinks have seen which names are taken.
    pub output_attempt: u64,
    pub splits: Vec<Vec<u8>>,
    pub restore: Option<RestoreMessage>,
}

impl TaskAssignments {
    /// The part for one process.
    pub fn of_rank(&self, rank: usize, processes: usize) -> Self {
        let tasks = self.tasks.iter().filter(|task| task.id.index % processes == rank);
        Self { tasks: tasks.cloned().collect(), ..*self }
    }
}

/// Finds what to restore, checks that it fits the job, and claims the folder. Gives `None` if the
/// job had already finished.
pub(crate) fn take_over(
    graph: &Graph,
    settings: &RestoreSettings,
    folder: Option<&Folder>,
) -> Result<Option<LeaderStart>> {
    let check_before_fencing = |found: Option<&Manifest>| {
        deal_splits(graph, &Upgrade::new(graph, found)?)?;
        graph.sinks.iter().try_for_each(|plan| plan.sink.reserve())
    };
    let origin = settings.origin.as_ref();
    let opening = match folder {
        Some(folder) => Some(Opening::new(folder.clone(), origin, check_before_fencing)?),
        None => None,
    };
    // On an object store, the upgrade and `deal_splits` now run a second time. The first time was so
    // that a job that does not fit fences nobody out. Its results cannot be kept, because the
    // earlier attempt may have completed another checkpoint before it was fenced out.
    let restored = opening.as_ref().and_then(|opening| opening.manifest.as_ref());
    let upgrade = Upgrade::new(graph, restored)?;
    if let (Some(opening), Some(manifest)) = (&opening, restored) {
        try_samples(graph, &upgrade, manifest, &opening.source())?;
    }
    let splits = deal_splits(graph, &upgrade)?;
    if let Some(opening) = &opening
        && opening.is_finished()
    {
        opening.folder().sync()?;
        recover_connectors(graph, &upgrade)?;
        return Ok(None);
    }

    let (mut checkpoint_store, restored, latest) = match opening {
        Some(opening) => {
            let (store, restored, latest) =
                opening.claim(settings.retain, settings.pin_restored_files, settings.wall_time)?;
            (Some(store), restored, latest)
        }
        None => (None, None, CheckpointId::default()),
    };
    // The restored checkpoint's output is published before anything is deleted (I13).
    recover_connectors(graph, &upgrade)?;
    if let Some(store) = &mut checkpoint_store {
        store.sweep(latest);
    }

    let attempt = checkpoint_store.as_ref().map_or(0, CheckpointStore::attempt);
    let checkpoint = restored.as_ref().map(|manifest| manifest.id.0);
    tracing::debug!(
        target: "resurge::recovery",
        attempt,
        checkpoint,
        "the state folder is taken over, and the sinks recovered"
    );
    let output_attempt = run_number(graph, attempt, restored.as_ref());
    let parallelism = settings.parallelism;
    let handles = if settings.send_handles { folder } else { None };
    let mut tasks = Vec::new();
    for (stage, (splits, upgrade)) in splits.into_iter().zip(&upgrade.stages).enumerate() {
        for index in 0..parallelism {
            let groups = GroupRange::of_task(index, parallelism);
            let restore = match (&restored, upgrade.place) {
                (Some(manifest), Some(place)) => {
                    Some(restore_message(manifest, place, groups, handles)?)
                }
                _ => None,
            };
            let splits = match graph.stages[stage].is_side_input() {
                // Tasks are dealt to processes in turn, so each process gets one copy.
                true if index < settings.processes => splits.clone(),
                _ => splits.iter().skip(index).step_by(parallelism).cloned().collect(),
            };
            tasks.push(TaskAssignment {
                id: TaskId { stage, index },
                output_attempt,
                splits,
                restore,
            });
        }
    }
    let assignments =
        TaskAssignments { attempt, restored: restored.as_ref().map(|manifest| manifest.id), tasks };
    Ok(Some(LeaderStart { checkpoint_store, latest, restored, blank: upgrade.blank, assignments }))
}

/// The number in the names of this attempt's output, which no earlier run of the job has had.
fn run_number(graph: &Graph, attempt: u64, restored: Option<&Manifest>) -> u64 {
    let raised_by_each = |run| graph.sinks.iter().map(move |plan| plan.sink.run_number(run));
    // A sink that raises even 0 knows which numbers its output has used. It needs no offset, which
    // would make its names long.
    let offset = match restored.map_or(0, |manifest| manifest.job.run_offset) {
        offset if offset > 0 && raised_by_each(0).any(|run| run == 0) => offset,
        _ => 0,
    };
    let run = attempt.saturating_add(offset);
    raised_by_each(run).fold(run, u64::max)
}

/// Asks each source for its splits, given the saved ones. Gives them encoded, stage by stage.
fn deal_splits(graph: &Graph, upgrade: &Upgrade) -> Result<Vec<Vec<Vec<u8>>>> {
    let deal = |(plan, upgrade): (&StagePlan, &StageUpgrade)| match (&plan.head, &plan.state) {
        (HeadPlan::Source { source, .. }, Some(splits)) => {
            let dealt = source.deal(upgrade.splits.as_deref(), splits.stored.form());
            dealt.map_err(|error| error.of_codec_in(format_args!("the source {:?}", plan.name)))
        }
        _ => Ok(Vec::new()),
    };
    graph.stages.iter().zip(&upgrade.stages).map(deal).collect()
}

/// Ends the restored checkpoint's commit, which a crash may have cut short.
fn recover_connectors(graph: &Graph, upgrade: &Upgrade) -> Result<()> {
    graph.sinks.iter().zip(&upgrade.pending).try_for_each(|(plan, pending)| {
        let recovered = plan.sink.recover(pending.as_deref());
        recovered.map_err(|error| error.of_codec_in(format_args!("the sink {:?}", plan.name)))
    })?;
    graph.stages.iter().zip(&upgrade.stages).try_for_each(|(plan, upgrade)| {
        match (&plan.head, &upgrade.splits) {
            (HeadPlan::Source { source, .. }, Some(splits)) => source.acknowledge(splits),
            _ => Ok(()),
        }
    })
}

/// A pointer into the manifest. With `handles`, which is for comparison only, it is instead the
/// task's whole share, with the inline payloads read from that folder.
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
    for layer in share.layers.iter().filter(|layer| layer.file.contents == Contents::Inline) {
        folder.scan_layer(layer, |pages| {
            payloads.push(pages.to_vec());
            Ok(())
        })?;
    }
    Ok(RestoreMessage::Handles { share, payloads })
}
