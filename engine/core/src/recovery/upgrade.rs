//! Matches a checkpoint to the program that starts from it, operator by operator and type by type.
//! It reads and writes nothing, so every process comes to the same result by itself (I17).

use std::sync::Arc;

use crate::checkpoint::SavedRecords;
use crate::error::{Error, ErrorKind, Result};
use crate::graph::{Graph, KeyedPlan, SinkPlan, StagePlan, TypePlan};
use crate::schema::{Changes, History, Refusal, Versions, is_same_key};
use crate::state::ItemCodec;
use crate::store::{Manifest, SinkRecord, StageKind, StageRecord, StageTypes};

/// How this program reads the restored checkpoint, if there is one, and what its own will say.
pub(crate) struct Upgrade {
    pub stages: Vec<StageUpgrade>,
    /// For each sink, what it had pending if it was there at all, in the program's type.
    pub(super) pending: Vec<Option<Vec<Vec<u8>>>>,
    /// The manifest of this program's checkpoints, before any task has added to it.
    pub blank: Manifest,
}

pub(crate) struct StageUpgrade {
    /// Its index in the restored manifest, if it is there.
    pub(super) place: Option<usize>,
    /// A source's splits if it was there, in the program's type.
    pub(super) splits: Option<Vec<Vec<u8>>>,
    pub records: Option<Arc<Versions>>,
    pub(super) state: Option<Arc<Versions>>,
}

/// One stored type of one operator, as messages name it.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub operator: &'a str,
    pub role: &'a str,
}

impl Upgrade {
    /// Fails if the program cannot restore all of the checkpoint as it was.
    pub(crate) fn new(graph: &Graph, restored: Option<&Manifest>) -> Result<Self> {
        restored.into_iter().try_for_each(|manifest| check_names(graph, manifest))?;
        let blank = Manifest { identity: graph.identity.clone(), ..Manifest::default() };
        let mut upgrade = Self { stages: Vec::new(), pending: Vec::new(), blank };
        let (stages, sinks) =
            restored.map(|it| (&it.stages[..], &it.sinks[..])).unwrap_or_default();
        for plan in &graph.stages {
            let place = stages.iter().position(|stored| is_same_stage(plan, stored));
            upgrade.add_stage(plan, place, place.map(|place| &stages[place]))?;
        }
        for plan in &graph.sinks {
            upgrade.add_sink(plan, sinks.iter().find(|stored| stored.name == plan.name))?;
        }
        Ok(upgrade)
    }

    fn add_stage(
        &mut self,
        plan: &StagePlan,
        place: Option<usize>,
        stored: Option<&StageRecord>,
    ) -> Result<()> {
        let (operator, mut blank) = (&*plan.name, StageRecord::empty(&plan.name, plan.kind));
        let stored = stored.unwrap_or(&blank);
        let types = stored.types.as_ref();
        if let (Some(keyed), Some(types)) = (&plan.keyed, types) {
            check_keyed(operator, keyed, stored, types)?;
        }
        let records = plan.records.as_ref().map(|plan| {
            let history = types.and_then(|types| types.records.as_ref());
            Subject { operator, role: "records" }
                .upgrade(plan, history, |it| stored.holds_records_of(it))
        });
        let history = types.and_then(|types| types.state.as_ref());
        let subject =
            Subject { operator, role: if plan.keyed.is_some() { "state" } else { "splits" } };
        let state = plan
            .state
            .as_ref()
            .map(|plan| subject.upgrade(plan, history, |it| stored.holds_state_of(it)));
        let (records, state) = (records.transpose()?, state.transpose()?);
        let (mut splits, mut patches_from) = (None, None);
        match (&plan.keyed, &state) {
            (Some(keyed), Some(state)) => {
                patches_from = check_patches(subject, keyed, stored, state)?
            }
            (None, Some(state)) if place.is_some() => {
                splits = Some(subject.convert(state, history, &stored.splits)?)
            }
            _ => {}
        }
        blank.types = Some(StageTypes {
            records: records.as_ref().map(|versions| versions.history.clone()),
            state: state.as_ref().map(|versions| versions.history.clone()),
            key: plan.keyed.as_ref().map(|keyed| keyed.key.shape.clone()),
            windows: plan.keyed.as_ref().and_then(|keyed| keyed.windows.clone()),
            patches_from,
        });
        self.blank.stages.push(blank);
        self.stages.push(StageUpgrade {
            place,
            splits,
            records: records.map(Arc::new),
            state: state.map(Arc::new),
        });
        Ok(())
    }

    fn add_sink(&mut self, plan: &SinkPlan, stored: Option<&SinkRecord>) -> Result<()> {
        let subject = Subject { operator: &plan.name, role: "pending output" };
        let history = stored.and_then(|stored| stored.pending_type.as_ref());
        let is_stored = |version| {
            stored.is_some_and(|stored| !stored.pending.is_empty())
                && history.is_none_or(|history| history.latest.number == version)
        };
        let versions = subject.upgrade(&plan.pending, history, is_stored)?;
        let pending = stored.map(|stored| subject.convert(&versions, history, &stored.pending));
        self.pending.push(pending.transpose()?);
        let (name, pending_type) = (plan.name.clone(), Some(versions.history));
        self.blank.sinks.push(SinkRecord { name, pending: Vec::new(), pending_type });
        Ok(())
    }

    /// For each stage, how a checkpoint treats the records on their way to it.
    pub(crate) fn saved_records(&self, graph: &Graph) -> Arc<[SavedRecords]> {
        let of_stage = |(plan, upgrade): (&StagePlan, &StageUpgrade)| {
            let checked =
                plan.records.as_ref().filter(|it| it.stored.needs_checks() && !plan.sets_aside());
            SavedRecords {
                operator: plan.name.clone(),
                version: upgrade.records.as_deref().map_or(0, Versions::latest),
                decode: checked.map(|records| records.stored.decode),
            }
        };
        graph.stages.iter().zip(&self.stages).map(of_stage).collect()
    }
}

impl StageUpgrade {
    /// For a keyed stage.
    pub(crate) fn item_codec(&self, plan: &StagePlan) -> Option<ItemCodec> {
        let (key, state) = (&plan.keyed.as_ref()?.key, &plan.state.as_ref()?.stored);
        let versions = self.state.as_ref()?;
        Some(ItemCodec {
            operator: plan.name.clone(),
            key_form: key.form(),
            state_form: state.form(),
            needs_checks: key.needs_checks() || state.needs_checks(),
            version: versions.latest(),
            older: versions.has_older().then(|| versions.clone()),
        })
    }
}

impl Subject<'_> {
    fn upgrade(
        self,
        plan: &TypePlan,
        stored: Option<&History>,
        is_stored: impl Fn(u32) -> bool,
    ) -> Result<Versions> {
        let changes =
            Changes { migrations: &plan.migrations, dropped_fields: &plan.dropped_fields };
        let shape = &plan.stored.shape;
        match stored {
            Some(history) => history.upgrade(shape, changes, is_stored).map_err(|refusal| {
                let (old, new) = (&history.latest.shape.name, &shape.name);
                let names =
                    if old == new { format!("`{new}`") } else { format!("`{old}` to `{new}`") };
                self.refuse(Refusal { cause: format!("{} (in {names})", refusal.cause), ..refusal })
            }),
            None if is_stored(0) && !changes.migrations.is_empty() => {
                Err(self.refuse(Refusal::new(
                    "the first release stored no shape, from which a migration could start",
                    "run the old types on this release for one checkpoint, and change them then",
                )))
            }
            None => Ok(Versions::first(shape, changes)),
        }
    }

    fn convert(
        self,
        versions: &Versions,
        stored: Option<&History>,
        values: &[Vec<u8>],
    ) -> Result<Vec<Vec<u8>>> {
        let (version, mut scratch) =
            (stored.map_or(0, |history| history.latest.number), Vec::new());
        let convert =
            |bytes: &Vec<u8>| versions.current(version, bytes, &mut scratch).map(<[u8]>::to_vec);
        values.iter().map(convert).collect::<Result<_>>().map_err(|error| self.unreadable(&error))
    }

    pub(super) fn refuse(self, Refusal { cause, remedy }: Refusal) -> Error {
        let Self { operator, role } = self;
        let method = if role == "records" { "migrate_records" } else { "migrate_state" };
        let remedy = remedy
            .replace("give a migration", &format!("give a migration with `Dataflow::{method}`"));
        let message =
            format!("this program does not fit the stored {role} of {operator:?}: {cause}");
        Error::new(ErrorKind::Mismatch, message)
            .with_hint(format!("{remedy}; the old program can still resume"))
    }

    pub(super) fn unreadable(self, error: &Error) -> Error {
        self.refuse(Refusal::new(
            error.to_string(),
            "make the type read its old values, or give a migration",
        ))
    }
}

fn is_same_stage(plan: &StagePlan, stored: &StageRecord) -> bool {
    plan.name == stored.name && plan.kind == stored.kind
}

/// Refuses a checkpoint of another job, or one with data of an operator that has gone.
fn check_names(graph: &Graph, manifest: &Manifest) -> Result<()> {
    if manifest.identity != graph.identity {
        let (theirs, ours) = (&manifest.identity, &graph.identity);
        let message =
            format!("the stored state belongs to another job: {theirs:?}, and not {ours:?}");
        return Err(Error::new(ErrorKind::Mismatch, message).with_hint(
            "run that job to resume it, or give this one new state and output folders",
        ));
    }
    let sinks = manifest.sinks.iter().filter(|stored| {
        !stored.pending.is_empty() && graph.sinks.iter().all(|plan| plan.name != stored.name)
    });
    let stages = manifest.stages.iter().filter(|stored| {
        (stored.holds_keys() || !stored.splits.is_empty())
            && !graph.stages.iter().any(|plan| is_same_stage(plan, stored))
    });
    let stages = stages.map(|stored| match stored.kind {
        StageKind::Source => ("source", &stored.name),
        StageKind::Keyed => ("keyed operator", &stored.name),
        StageKind::Rebalanced => ("rebalance", &stored.name),
    });
    let mut gone = sinks.map(|stored| ("sink", &stored.name)).chain(stages);
    let Some((kind, name)) = gone.find(|(_, name)| !graph.dropped.contains(name)) else {
        return Ok(());
    };
    let id = manifest.id.0;
    let message =
        format!("checkpoint {id} holds state of the {kind} {name:?}, which this job lacks");
    Err(Error::new(ErrorKind::Mismatch, message).with_hint(format!(
        "give the operator its old name back, or let its state go with `Dataflow::drop_state({name:?})`"
    )))
}

/// Refuses the changes to a keyed operator that no migration can make up for.
fn check_keyed(
    operator: &str,
    plan: &KeyedPlan,
    stored: &StageRecord,
    types: &StageTypes,
) -> Result<()> {
    let refuse = |role, cause: String, keep: &str| {
        let remedy = format!(
            "{keep}, or give the operator a new name and drop the old one's state with `Dataflow::drop_state`"
        );
        Err(Subject { operator, role }.refuse(Refusal::new(cause, remedy)))
    };
    if let Some(old) = types.key.as_ref().filter(|old| !is_same_key(old, &plan.key.shape))
        && stored.holds_keys()
    {
        let cause = format!("they were `{old}`, and are now `{}`", plan.key.shape);
        return refuse("keys", cause, "keep the key's type");
    }
    // Once time has moved, a new window could overlap one that has been emitted.
    let has_begun = stored.watermarks.iter().any(|(_, time)| *time > i64::MIN);
    if types.windows != plan.windows && (has_begun || stored.holds_state_of(u32::MAX)) {
        let [old, new] =
            [&types.windows, &plan.windows].map(|it| it.as_deref().unwrap_or("no windows"));
        return refuse("windows", format!("it had {old}, and now has {new}"), "keep the windows");
    }
    if !plan.has_timers && stored.layers.iter().any(|layer| layer.timers_from.0 != [None; 2]) {
        return refuse("timers", "it can no longer fire them".into(), "keep `process_with_timers`");
    }
    Ok(())
}

/// A patch can only be applied to a `List` or a `Map`. Gives the first version that may have any.
fn check_patches(
    subject: Subject<'_>,
    plan: &KeyedPlan,
    stored: &StageRecord,
    state: &Versions,
) -> Result<Option<u32>> {
    let first = stored.types.as_ref().and_then(|types| types.patches_from);
    match first.filter(|_| stored.holds_state_of(u32::MAX)) {
        None => Ok(plan.has_patches.then(|| state.latest())),
        Some(first) if plan.has_patches && state.takes_patches_from(first) => Ok(Some(first)),
        Some(_) => Err(subject.refuse(Refusal::new(
            "a `List` or a `Map` is stored by element, and cannot be changed as a whole",
            "keep it one, and migrate its elements",
        ))),
    }
}
