//! The manifest: all that a restore needs, apart from the data files that it refers to.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize, Serializer};

use super::extent::{Extent, unversioned};
use super::layer::Layer;
use super::names::FileId;
use super::types::{OperatorInfo, StageTypes};
use crate::ids::{CheckpointId, GroupRange};
use crate::record;
use crate::schema::History;

/// Stored as one block of any length, whose payload is this in postcard, then each stage's
/// layers, and then `job`. So the order of fields here and in the types below is part of the format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub id: CheckpointId,
    pub identity: String,
    pub parallelism: usize,
    pub during_recovery: bool,
    pub finished: bool,
    /// Whether its folder is a savepoint, which no job may take for its own.
    pub is_savepoint: bool,
    pub written_bytes: u64,
    /// The savepoint or checkpoint that the job was told to start from, if any (I13).
    pub origin: Option<String>,
    pub stages: Vec<StageRecord>,
    pub sinks: Vec<SinkRecord>,
    #[serde(skip)]
    pub job: JobRecord,
}

/// What format 2 adds about the job as a whole. A manifest of format 1 has the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRecord {
    /// When the checkpoint was triggered, in milliseconds since the epoch.
    pub began_ms: Option<i64>,
    /// When all its data was durable.
    pub completed_ms: Option<i64>,
    /// Added to an attempt's number to make its run number. Attempts count from 1 in each state
    /// folder, so a start from a savepoint raises this above every earlier run.
    pub run_offset: u64,
    /// The hash of the manifest of the savepoint that `origin` names. It tells that savepoint from
    /// a later one at the same path (I13).
    pub origin_hash: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageRecord {
    /// The name of the operator at the stage's head, by which a restore finds it.
    pub name: String,
    pub kind: StageKind,
    pub splits: Vec<Vec<u8>>,
    /// Oldest first. Each task's layers follow one another, and no two tasks share a live group.
    #[serde(skip)]
    pub layers: Vec<Layer>,
    /// The keyed state of format 1, in the same order. A stage has this or layers, and never both.
    #[serde(with = "unversioned")]
    pub legacy_state: Vec<Extent>,
    /// What was on its way into this stage, in the order in which it is due.
    #[serde(with = "unversioned")]
    pub in_flight: Vec<Extent>,
    /// How far event time had come for these key groups, so that no fired window reopens.
    pub watermarks: Vec<(GroupRange, i64)>,
    /// Format 1 has none.
    #[serde(skip)]
    pub types: Option<StageTypes>,
}

/// What format 2 adds to a stage: its layers, the version of each extent in flight, and its types.
type StageTrailer = (Vec<Layer>, Vec<u32>, Option<StageTypes>);

impl StageRecord {
    pub fn empty(name: &str, kind: StageKind) -> Self {
        let (splits, layers, legacy_state, in_flight, watermarks, types) = Default::default();
        Self {
            name: name.to_owned(),
            kind,
            splits,
            layers,
            legacy_state,
            in_flight,
            watermarks,
            types,
        }
    }

    /// Whether it holds keys, in state or in flight.
    pub fn holds_keys(&self) -> bool {
        !(self.layers.is_empty() && self.legacy_state.is_empty() && self.in_flight.is_empty())
    }

    pub(super) fn in_flight_bytes(&self) -> u64 {
        total(self.in_flight.iter().map(Extent::live_bytes))
    }

    pub(super) fn keyed_bytes(&self) -> u64 {
        let legacy = self.legacy_state.iter().map(Extent::live_bytes);
        total(self.layers.iter().map(Layer::live_bytes).chain(legacy))
    }

    fn is_well_formed(&self) -> bool {
        (self.layers.is_empty() || self.legacy_state.is_empty())
            && self.watermarks.iter().all(|(groups, _)| groups.start < groups.end)
            && self.types.iter().all(StageTypes::is_well_formed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StageKind {
    Source,
    Keyed,
    Rebalanced,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkRecord {
    pub name: String,
    /// Prepared output that this checkpoint commits.
    #[serde(serialize_with = "as_byte_strings")]
    pub pending: Vec<Vec<u8>>,
    /// Format 1 has none.
    #[serde(skip)]
    pub pending_type: Option<History>,
}

/// A summary of a completed checkpoint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckpointInfo {
    /// Its number. A later checkpoint has a higher one.
    pub id: u64,
    /// The parallelism of the job that took it.
    pub parallelism: usize,
    /// The records that were between tasks, with their 6-byte headers. For a backlog that has
    /// been split by a rescale, this is an estimate that assumes evenly spread keys.
    pub in_flight_bytes: u64,
    /// The stored keyed state, with its index and the old values that are not yet compacted away.
    pub state_bytes: u64,
    /// The data that this checkpoint wrote. It shares the rest with earlier ones.
    pub written_bytes: u64,
    /// Whether restored records were still waiting when it began.
    pub during_recovery: bool,
    /// Whether the job had reached the end of its input.
    pub finished: bool,
    /// When it began by the wall clock, in milliseconds since the epoch. The first release stored
    /// no times.
    pub began_ms: Option<i64>,
    /// When all its data was durable. Its manifest was written, and its output published, after that.
    pub completed_ms: Option<i64>,
    /// What it holds for each operator.
    #[serde(default)]
    pub operators: Vec<OperatorInfo>,
}

impl Manifest {
    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.stages.iter().flat_map(|stage| stage.legacy_state.iter().chain(&stage.in_flight))
    }

    pub fn extents_mut(&mut self) -> impl Iterator<Item = &mut Extent> {
        self.stages
            .iter_mut()
            .flat_map(|stage| stage.legacy_state.iter_mut().chain(&mut stage.in_flight))
    }

    pub fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.stages.iter().flat_map(|stage| &stage.layers)
    }

    pub fn layers_mut(&mut self) -> impl Iterator<Item = &mut Layer> {
        self.stages.iter_mut().flat_map(|stage| &mut stage.layers)
    }

    pub fn files(&self) -> BTreeSet<FileId> {
        self.extents()
            .map(|extent| extent.file)
            .chain(self.layers().map(|layer| layer.file))
            .collect()
    }

    pub fn info(&self) -> CheckpointInfo {
        CheckpointInfo {
            id: self.id.0,
            parallelism: self.parallelism,
            in_flight_bytes: total(self.stages.iter().map(StageRecord::in_flight_bytes)),
            state_bytes: total(self.stages.iter().map(StageRecord::keyed_bytes)),
            written_bytes: self.written_bytes,
            during_recovery: self.during_recovery,
            finished: self.finished,
            began_ms: self.job.began_ms,
            completed_ms: self.job.completed_ms,
            operators: self.operators(),
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let stages = Vec::from_iter(self.stages.iter().map(|stage| {
            let versions = Vec::from_iter(stage.in_flight.iter().map(|extent| extent.version));
            (&stage.layers, versions, &stage.types)
        }));
        let sinks = Vec::from_iter(self.sinks.iter().map(|sink| &sink.pending_type));
        record::to_bytes(&(self, stages, sinks, &self.job)).expect("a manifest is plain data")
    }

    pub fn decode(id: CheckpointId, mut payload: &[u8]) -> Option<Self> {
        let mut manifest: Self = record::take(&mut payload).ok()?;
        // A manifest of format 1 ends here.
        if !payload.is_empty() {
            manifest.add_trailer(payload)?;
        }
        (manifest.id == id && manifest.is_well_formed()).then_some(manifest)
    }

    fn add_trailer(&mut self, trailer: &[u8]) -> Option<()> {
        let (stages, sinks, job): (Vec<StageTrailer>, Vec<Option<History>>, _) =
            record::from_bytes(trailer).ok()?;
        self.job = job;
        let mut fits = stages.len() == self.stages.len() && sinks.len() == self.sinks.len();
        for (stage, (layers, versions, types)) in self.stages.iter_mut().zip(stages) {
            fits &= versions.len() == stage.in_flight.len();
            stage.in_flight.iter_mut().zip(versions).for_each(|(it, version)| it.version = version);
            (stage.layers, stage.types) = (layers, types);
        }
        self.sinks.iter_mut().zip(sinks).for_each(|(sink, history)| sink.pending_type = history);
        fits.then_some(())
    }

    fn is_well_formed(&self) -> bool {
        self.extents().all(Extent::is_well_formed)
            && self.layers().all(Layer::is_well_formed)
            && self.stages.iter().all(StageRecord::is_well_formed)
            && self.sinks.iter().flat_map(|sink| &sink.pending_type).all(History::is_well_formed)
    }
}

/// The same bytes as a list of numbers gives, copied whole. A sink may stage megabytes.
fn as_byte_strings<S: Serializer>(values: &[Vec<u8>], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(values.iter().map(|bytes| serde_bytes::Bytes::new(bytes)))
}

fn total(sizes: impl Iterator<Item = u64>) -> u64 {
    sizes.fold(0, u64::saturating_add)
}
