//! Side inputs.

use std::marker::PhantomData;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::flow::Dataflow;
use super::slot::Template;
use crate::error::Result;
use crate::graph::{HeadPlan, StagePlan, Wiring};
use crate::operator::{
    NoReader, SavedSideInput, SideInput, SideReader, SideSource, SideSpec, Source, SourceOperator,
};
use crate::record::{self, Record};
use crate::store::StageKind;

impl Dataflow {
    /// Folds the records of `source` into one value that every task can read: rules, or a small table.
    ///
    /// A checkpoint saves the value with the source's position, so each update counts exactly once, and
    /// no restart or rescale takes back one that the saved state has felt. Updates are in no order with
    /// other sources' records, but the job can [wait](SideInput::wait_until) for the first ones.
    ///
    /// A side input holds back neither event time nor the job's end. Each process reads all of `source`,
    /// in one task. The value is copied for each batch of updates, and saved whole.
    ///
    /// ```
    /// # use std::collections::BTreeSet;
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow};
    /// let flow = Dataflow::new("allowed payments");
    /// let add = |blocked: &mut BTreeSet<u64>, card| _ = blocked.insert(card);
    /// let blocked = flow.side_input("blocked", Generator::new(10, |n| n * 7), add);
    /// let mut blocked = blocked.wait_until(|blocked| blocked.len() == 10);
    /// flow.source("cards", Generator::new(100, |n| n))
    ///     .filter(move |card| !blocked.get().contains(card))
    ///     .sink("nowhere", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn side_input<S: Source, V>(
        &self,
        name: &str,
        source: S,
        fold: impl FnMut(&mut V, <S::Record as Record>::View<'_>) + Clone + Send + 'static,
    ) -> SideInput<V>
    where
        V: Clone + Default + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let source = Arc::new(SideSource::<S, V>(source, PhantomData));
        let (side_input, saved) =
            (SideInput::new(V::default()), record::stored_type::<SavedSideInput<S::Split, V>>());
        let parts = Template::new((name.to_owned(), side_input.clone(), fold));
        let (opened, form) = (source.clone(), saved.form());
        let build = Box::new(move |wiring: &mut Wiring| -> Result<Box<dyn SourceOperator>> {
            let Some(saved) = wiring.splits.first() else { return Ok(Box::new(NoReader)) };
            let (name, side_input, fold) = parts.instance();
            let (latch, interrupt) = (wiring.side_inputs.clone(), wiring.interrupt.clone());
            let spec = SideSpec { name, form, latch, interrupt };
            Ok(Box::new(SideReader::open(
                (&opened.0, side_input, fold),
                saved,
                &wiring.task,
                spec,
            )?))
        });
        let mut builder = self.builder.borrow_mut();
        builder.add_stage(StagePlan {
            name: name.to_owned(),
            kind: StageKind::Source,
            head: HeadPlan::Source { source, build, is_side_input: true },
            records: None,
            state: Some(saved.into()),
            keyed: None,
        });
        *builder.open_ends.last_mut().expect("it has just been added") = 0;
        side_input
    }
}
