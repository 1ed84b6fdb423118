//! What a program says of how it differs from the one that took its checkpoint.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::builder::GraphBuilder;
use super::flow::Dataflow;
use crate::graph::{Graph, TypePlan};
use crate::record;
use crate::schema::Migration;

pub(super) enum Change {
    MigrateState(Migration),
    MigrateRecords(Migration),
    DropField(String),
}

/// # Changing a job
///
/// Stored values are read by name, so many changes to their types need no code. [`start`](Self::start)
/// refuses the others before it writes anything, unless one of these methods allows them.
impl Dataflow {
    /// Turns what `operator` has stored into the program's type: a keyed operator's state, a source's
    /// splits, or a sink's pending output.
    ///
    /// `New` is that type, or the type of the elements in it if it is a window's, a list's or a
    /// map's. `function` runs as each old value is read, perhaps more than once, and never on a value
    /// that was written since. Checkpoints note `label`, so give each migration one of its own.
    /// Several run in the order in which they are given.
    ///
    /// ```
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow};
    /// let flow = Dataflow::new("takings");
    /// flow.source("sales", Generator::new(100, |n| (n % 4, 250_u64)))
    ///     .key_by(|(shop, _)| shop)
    ///     .fold("total", |cents: &mut u64, (_, sale)| *cents += sale)
    ///     .sink("nowhere", Discard::new());
    /// flow.migrate_state("total", "to cents", |euros: f64| (euros * 100.0).round() as u64);
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn migrate_state<Old, New>(
        &self,
        operator: &str,
        label: &str,
        function: impl Fn(Old) -> New + Send + Sync + 'static,
    ) where
        Old: Serialize + DeserializeOwned + 'static,
        New: Serialize + DeserializeOwned + 'static,
    {
        self.note(operator, Change::MigrateState(record::migration(label, function)));
    }

    /// Like [`migrate_state`](Self::migrate_state), for the records that were on their way to
    /// `operator`. It must not change their keys.
    pub fn migrate_records<Old, New>(
        &self,
        operator: &str,
        label: &str,
        function: impl Fn(Old) -> New + Send + Sync + 'static,
    ) where
        Old: Serialize + DeserializeOwned + 'static,
        New: Serialize + DeserializeOwned + 'static,
    {
        self.note(operator, Change::MigrateRecords(record::migration(label, function)));
    }

    /// Says that `field` has been dropped from a struct in `operator`'s state or records, and not
    /// renamed. That is needed only if the same struct has also gained a field.
    pub fn drop_field(&self, operator: &str, field: &str) {
        self.note(operator, Change::DropField(field.to_owned()));
    }

    /// Lets the job start although it no longer has the operator `name`. That one's state is lost,
    /// and so are the records that were on their way to it.
    pub fn drop_state(&self, name: &str) {
        self.builder.borrow_mut().graph.dropped.push(name.to_owned());
    }

    fn note(&self, operator: &str, change: Change) {
        self.builder.borrow_mut().changes.push((operator.to_owned(), change));
    }
}

impl GraphBuilder {
    pub(super) fn apply_changes(&mut self) {
        for (operator, change) in std::mem::take(&mut self.changes) {
            if let Err((message, hint)) = apply(&mut self.graph, &operator, change) {
                self.refuse(message, hint);
            }
        }
        for name in self.graph.dropped.clone() {
            if types_of(&mut self.graph, &name).is_some() {
                let message = format!("the state of {name:?} is to be dropped, but the job has it");
                self.refuse(message, "to start an operator afresh, give it a new name");
            }
        }
    }
}

/// The error is a message and a hint.
fn apply(graph: &mut Graph, operator: &str, change: Change) -> Result<(), (String, &'static str)> {
    let missing =
        |what| (format!("the job has no {what} {operator:?}"), "name the operator as the job does");
    let [state, records] = types_of(graph, operator).ok_or_else(|| missing("operator"))?;
    let (plan, migration) = match change {
        Change::MigrateState(it) => (state.ok_or_else(|| missing("state in"))?, it),
        Change::MigrateRecords(it) => (records.ok_or_else(|| missing("channel to"))?, it),
        Change::DropField(field) => {
            let plans = [state, records].into_iter().flatten();
            plans.for_each(|plan| plan.dropped_fields.push(field.clone()));
            return Ok(());
        }
    };
    if plan.migrations.iter().any(|earlier| earlier.label == migration.label) {
        let message = format!("two migrations of {operator:?} are labelled {:?}", migration.label);
        return Err((message, "a label of its own for each"));
    }
    plan.migrations.push(migration);
    Ok(())
}

/// The types of an operator's state and of its records.
fn types_of<'a>(graph: &'a mut Graph, name: &str) -> Option<[Option<&'a mut TypePlan>; 2]> {
    let stage = graph.stages.iter_mut().find(|stage| stage.name == name);
    let sink = graph.sinks.iter_mut().find(|sink| sink.name == name);
    let of_stage = stage.map(|stage| [stage.state.as_mut(), stage.records.as_mut()]);
    of_stage.or(sink.map(|sink| [Some(&mut sink.pending), None]))
}
