//! The engine's own series, and the groups that last as long as a job.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::custom::MetricGroup;
use super::series::{Buckets, Name, Number, Series, Stopwatch, Timestamp, Value};
use super::tree::{Attached, Group, Tree};
use super::twins::History;

const CHECKPOINT_SECONDS: &[f64] = &[0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 60.0];

/// Declares a set of cells, each with the series that shows it. Each set has its own cache lines,
/// so that cores do not contend.
macro_rules! series {
    ($(#[$doc:meta])* $set:ident at $now:ident {
        $($field:ident: $cell:ty => $read:ident($($with:ident)?) $name:literal $help:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Default)]
        #[repr(align(128))]
        pub(crate) struct $set {
            $(pub $field: $cell,)*
        }

        impl Series for $set {
            fn read(&self, $now: Duration, each: &mut dyn FnMut(Name, Value)) {
                $(each(
                    Name { name: concat!("resurge_", $name), help: $help },
                    self.$field.$read($($with)?),
                );)*
            }
        }
    };
}

series! {
    /// The control thread's numbers.
    JobCounters at now {
        checkpoints: Number => counter() "checkpoints_total"
            "Checkpoints completed.",
        failed_checkpoints: Number => counter() "checkpoint_failures_total"
            "Checkpoints given up.",
        checkpoint_seconds: CheckpointTimes => histogram() "checkpoint_duration_seconds"
            "From a completed checkpoint's trigger to the end of its commit.",
        commit_seconds: CheckpointTimes => histogram() "commit_duration_seconds"
            "From the start of a checkpoint's commit to its end, with any retries.",
        committing: Stopwatch => counter(now) "committing_seconds_total"
            "Time spent in commits, the present one included.",
        failed_commits: Number => counter() "commit_failures_total"
            "Tries at a commit that failed.",
        restarts: Number => counter() "restarts_total"
            "Times that the job has restored inside this process.",
        in_flight_bytes: Number => gauge() "checkpoint_in_flight_bytes"
            "Records between tasks in the latest checkpoint.",
        state_bytes: Number => gauge() "checkpoint_state_bytes"
            "Keyed state in the latest checkpoint.",
        written_bytes: Number => counter() "checkpoint_written_bytes_total"
            "Data that completed checkpoints wrote.",
        ack_bytes: Number => counter() "checkpoint_ack_bytes_total"
            "The encoded size of acknowledgements.",
        restore_message_bytes: Number => gauge() "restore_message_bytes"
            "The largest message that told a task what to restore.",
    }
}

series! {
    /// One core's numbers.
    CoreCounters at _now {
        segments: Number => gauge() "segments"
            "Segments in the core's slab.",
        segments_in_use: Number => gauge() "segments_in_use"
            "Segments that the core has lent out.",
    }
}

series! {
    /// One task's numbers.
    TaskCounters at now {
        source_records: Number => counter() "source_records_total"
            "Records that the source emitted.",
        processed_records: Number => counter() "processed_records_total"
            "Records taken from channels, restored ones included.",
        processed_bytes: Number => counter() "processed_bytes_total"
            "Bytes taken from channels, with their framing.",
        sent_bytes: Number => counter() "sent_bytes_total"
            "Bytes handed to channels, with their framing.",
        late_records: Number => counter() "late_records_total"
            "Records that came too late for their windows.",
        set_aside_records: Number => counter() "set_aside_records_total"
            "Records that an operator could not process, and set aside.",
        watermark: Timestamp => gauge() "watermark_seconds"
            "How far event time has come in the task's output, since the epoch.",
        timers: Number => gauge() "timers"
            "Timers in memory. Some may have been cancelled.",
        calls_in_flight: Number => gauge() "calls_in_flight"
            "Async calls that have no answer yet.",
        failed_calls: Number => counter() "call_failures_total"
            "Tries at an async call that failed or timed out.",
        held_for_commit: Stopwatch => counter(now) "held_for_commit_seconds_total"
            "The part of the back-pressure that was a wait for a slow commit.",
        back_pressured: Stopwatch => counter(now) "back_pressured_seconds_total"
            "Time spent waiting for room in a channel or a sink.",
        idle: Stopwatch => counter(now) "idle_seconds_total"
            "Time spent with no input to take.",
        spilled_bytes: Number => counter() "spilled_bytes_total"
            "Bytes written to spill files.",
        read_bytes: Number => counter() "recovery_read_bytes_total"
            "Bytes read to restore state and in-flight records.",
        source_segments_peak: Number => gauge() "recovery_source_segments_peak"
            "The most source segments that the recovery filter has held.",
        backlog_bytes: Number => gauge() "recovery_backlog_bytes"
            "An estimate of the restored bytes still to be processed.",
        state_keys: Number => gauge() "state_keys"
            "Keys in memory.",
        state_expired_keys: Number => counter() "state_expired_keys_total"
            "Keys whose state a sweep of the memory found expired.",
        state_resident_bytes: Number => gauge() "state_resident_bytes"
            "An estimate of the memory that keyed state takes.",
        state_stored_bytes: Number => gauge() "state_stored_bytes"
            "The part of the stored layers that still counts.",
        state_layers: Number => gauge() "state_layers"
            "The most layers that any key group has.",
        state_hits: Number => counter() "state_hits_total"
            "Records whose key needed no lookup in the layers.",
        state_misses: Number => counter() "state_misses_total"
            "Lookups in the layers, for records and for timers.",
        state_flushed_bytes: Number => counter() "state_flushed_bytes_total"
            "Bytes written from memory to new layers.",
        state_compactions: Number => counter() "state_compactions_total"
            "Merges of layers that have ended.",
        state_compacted_bytes: Number => counter() "state_compacted_bytes_total"
            "Bytes that merges of layers have written.",
    }
}

pub(crate) struct CheckpointTimes(Buckets);

impl Default for CheckpointTimes {
    fn default() -> Self {
        Self(Buckets::new(CHECKPOINT_SECONDS))
    }
}

impl CheckpointTimes {
    pub(crate) fn observe(&self, took: Duration) {
        self.0.observe(took.as_secs_f64());
    }

    fn histogram(&self) -> Value {
        self.0.histogram()
    }
}

/// A job's tree. Dropping it empties the tree, whatever handles connectors have kept.
pub(crate) struct JobTree {
    pub(super) tree: Tree,
    pub(super) history: Arc<Mutex<History>>,
    job: Group,
    groups: Vec<Arc<MetricGroup>>,
    series: Vec<Attached>,
}

impl Default for JobTree {
    fn default() -> Self {
        Self::within(Tree::default(), Arc::default())
    }
}

impl JobTree {
    fn within(tree: Tree, history: Arc<Mutex<History>>) -> Self {
        Self { job: tree.group(), tree, history, groups: Vec::new(), series: Vec::new() }
    }

    /// An empty tree for the job's next attempt, which this one's readers see too.
    pub(crate) fn successor(&self) -> Self {
        Self::within(self.tree.clone(), self.history.clone())
    }

    pub(crate) fn add_controller(&mut self) -> Arc<JobCounters> {
        let counters = Arc::<JobCounters>::default();
        self.series.push(self.job.attach(counters.clone()));
        counters
    }

    pub(crate) fn add_core(&mut self, index: usize) -> Arc<CoreCounters> {
        self.keep(self.job.child("core", &index.to_string())).1
    }

    pub(crate) fn add_stage(&mut self, name: &str) -> Arc<MetricGroup> {
        let stage = Arc::new(MetricGroup(self.job.child("stage", name)));
        self.groups.push(stage.clone());
        stage
    }

    pub(crate) fn add_task(
        &mut self,
        stage: &MetricGroup,
        index: usize,
    ) -> (Arc<MetricGroup>, Arc<TaskCounters>) {
        self.keep(stage.0.child("task", &index.to_string()))
    }

    fn keep<S: Series + Default + 'static>(&mut self, group: Group) -> (Arc<MetricGroup>, Arc<S>) {
        let (group, counters) = (Arc::new(MetricGroup(group)), Arc::<S>::default());
        self.series.push(group.0.attach(counters.clone()));
        self.groups.push(group.clone());
        (group, counters)
    }
}
