//! Matches a checkpoint to a job, and deals it out to tasks.

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{CheckpointId, GroupRange};
use crate::metrics::Rare;
use crate::store::{Extent, Layer, Manifest, StageKind, StageRecord};

/// What a task with a gate restores.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    pub layers: Vec<Layer>,
    pub legacy_state: Vec<Extent>,
    pub in_flight: Vec<Extent>,
    pub watermarks: Vec<(GroupRange, i64)>,
}

/// Tells a task what to restore.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RestoreMessage {
    /// The task looks its share up in the manifest, which each process reads once.
    Pointer { checkpoint: CheckpointId, stage: usize, groups: GroupRange },
    /// Everything spelt out, inline payloads too, as Flink did before FLINK-6484. For comparison.
    Handles { share: Share, payloads: Vec<Vec<u8>> },
}

impl RestoreMessage {
    pub fn resolve(self, manifest: &Manifest) -> Share {
        match self {
            Self::Pointer { checkpoint, stage, groups } => {
                assert_eq!(checkpoint, manifest.id);
                Share::of(&manifest.stages[stage], groups)
            }
            Self::Handles { share, .. } => share,
        }
    }
}

impl Share {
    pub fn of(stage: &StageRecord, groups: GroupRange) -> Self {
        let narrows =
            |extent: &Extent| extent.live.overlap(groups).is_some_and(|live| live != extent.live);
        let again = stage.in_flight.iter().any(|extent| extent.needs_filter() && narrows(extent));
        Rare::RunNarrowedAgain.reached_if(again);
        let watermark = |&(range, time): &(GroupRange, i64)| Some((range.overlap(groups)?, time));
        Self {
            layers: Layer::share(&stage.layers, groups),
            legacy_state: Extent::share(&stage.legacy_state, groups),
            in_flight: Extent::share(&stage.in_flight, groups),
            watermarks: stage.watermarks.iter().filter_map(watermark).collect(),
        }
    }

    /// Whether there is anything to restore, so that the task's gate starts in recovery.
    pub fn needs_recovery(&self) -> bool {
        !(self.layers.is_empty() && self.legacy_state.is_empty() && self.in_flight.is_empty())
    }
}

/// For each of the job's stages, its index in the manifest. Fails if the manifest holds data of a
/// stage that the job lacks.
pub(super) fn match_stages(
    manifest: &Manifest,
    job: &[(&str, StageKind)],
) -> Result<Vec<Option<usize>>> {
    let holds_something = |stage: &&StageRecord| {
        !(stage.splits.is_empty()
            && stage.layers.is_empty()
            && stage.legacy_state.is_empty()
            && stage.in_flight.is_empty())
    };
    let in_job = |stage: &StageRecord| job.contains(&(&stage.name, stage.kind));
    if let Some(stage) = manifest.stages.iter().filter(holds_something).find(|stage| !in_job(stage))
    {
        let kind = match stage.kind {
            StageKind::Source => "source",
            StageKind::Keyed => "keyed operator",
            StageKind::Rebalanced => "rebalance",
        };
        return Err(unmatched(manifest, kind, &stage.name));
    }
    let place = |wanted: &(&str, StageKind)| {
        manifest.stages.iter().position(|stage| (stage.name.as_str(), stage.kind) == *wanted)
    };
    Ok(job.iter().map(place).collect())
}

/// For each of the job's sinks, what it had pending, if it was there at all.
pub(super) fn match_sinks<'a>(
    manifest: &'a Manifest,
    job: &[&str],
) -> Result<Vec<Option<&'a [Vec<u8>]>>> {
    let mut with_pending = manifest.sinks.iter().filter(|sink| !sink.pending.is_empty());
    if let Some(sink) = with_pending.find(|sink| !job.contains(&sink.name.as_str())) {
        return Err(unmatched(manifest, "sink", &sink.name));
    }
    let pending = |name: &&str| manifest.sinks.iter().find(|sink| sink.name == *name);
    Ok(job.iter().map(|name| pending(name).map(|sink| &sink.pending[..])).collect())
}

fn unmatched(manifest: &Manifest, kind: &str, name: &str) -> Error {
    let id = manifest.id.0;
    let message =
        format!("checkpoint {id} holds state of the {kind} {name:?}, which this job lacks");
    Error::new(ErrorKind::Mismatch, message)
        .with_hint("give the operator its old name back, or start over with a new state folder")
}
