//! Streams, and the operators that need no key.

use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use super::builder::SharedBuilder;
use super::keyed::KeyedStream;
use super::slot::{Slot, Template};
use crate::error::Result;
use crate::graph::{KeyedPlan, Wiring};
use crate::ids::KeyHash;
use crate::operator::{
    Filter, FlatMap, Fork, GateOperator, KeySelector, Next, Out, Push, RecordWriter, Route, Sealed,
    Sink, SinkTail, Tee, Throttle, Unkeyed,
};
use crate::record::{self, Key, Record};
use crate::schema::StoredType;

/// A stream of records of type `T`, which must lead to a sink.
///
/// Operators are fused until a [`key_by`](Self::key_by) or a [`rebalance`](Self::rebalance): a
/// record passes between them with no encoding, in a batch if it is small and borrows nothing. Each task gets a clone of each closure. What a
/// closure keeps for itself is not checkpointed.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow};
/// let flow = Dataflow::new("words");
/// flow.source("lines", Generator::new(100, |n| format!("this is line {n}")))
///     .flat_map::<String>(|line, out| line.split(' ').for_each(|word| out.emit(word.into())))
///     .filter(|word| word.len() > 2)
///     .map(|word| word.to_uppercase())
///     .sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
#[must_use = "a stream must lead to a sink"]
pub struct Stream<T: Record> {
    pub(super) builder: SharedBuilder,
    /// Where the next operator attaches. There are several ends after a union.
    ends: Vec<Slot<T>>,
}

impl<T: Record> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl<T: Record> Stream<T> {
    pub(super) fn new(builder: SharedBuilder, ends: Vec<Slot<T>>) -> Self {
        Self { builder, ends }
    }

    /// Turns each record into an owned one.
    pub fn map<U>(
        self,
        mut function: impl FnMut(T::View<'_>) -> U + Clone + Send + 'static,
    ) -> Stream<U>
    where
        U: for<'a> Record<View<'a> = U>,
    {
        self.flat_map::<U>(move |view, out| out.emit(function(view)))
    }

    /// Keeps the records that `keep` accepts.
    pub fn filter(self, keep: impl FnMut(&T::View<'_>) -> bool + Clone + Send + 'static) -> Self {
        self.fuse(|| {
            let keep = Template::new(keep.clone());
            move |next| Filter { keep: keep.instance(), next }
        })
    }

    /// Emits any number of records for each. They may borrow from it.
    pub fn flat_map<U: Record>(
        self,
        function: impl FnMut(T::View<'_>, &mut Out<'_, U>) + Clone + Send + 'static,
    ) -> Stream<U> {
        self.fuse(|| {
            let function = Template::new(function.clone());
            move |next| FlatMap { function: function.instance(), next }
        })
    }

    /// Puts an operator behind each of the stream's ends. `builder` gives what builds it for a task.
    pub(super) fn fuse<U: Record, P: Push<T> + 'static, B>(
        self,
        builder: impl Fn() -> B,
    ) -> Stream<U>
    where
        B: Fn(Next<U>) -> P + Send + Sync + 'static,
    {
        let fuse = |end: Slot<T>| {
            let (slot, build) = (Slot::new(end.stage), builder());
            let next = slot.clone();
            end.fill(move |wiring| next.build(wiring).map(&build));
            slot
        };
        Stream::new(self.builder, self.ends.into_iter().map(fuse).collect())
    }

    /// Like [`flat_map`](Self::flat_map), with two outputs.
    pub fn fork<U: Record, V: Record>(
        self,
        function: impl FnMut(T::View<'_>, &mut Out<'_, U>, &mut Out<'_, V>) + Clone + Send + 'static,
    ) -> (Stream<U>, Stream<V>) {
        let fuse = |end: Slot<T>| {
            self.builder.borrow_mut().open_ends[end.stage] += 1;
            let slots = (Slot::new(end.stage), Slot::new(end.stage));
            let ((first, second), function) = (slots.clone(), Template::new(function.clone()));
            end.fill(move |wiring| {
                let (first, second) = (first.build(wiring)?, second.build(wiring)?);
                Ok(Fork { function: function.instance(), first, second })
            });
            slots
        };
        let (firsts, seconds) = self.ends.into_iter().map(fuse).unzip();
        (Stream::new(self.builder.clone(), firsts), Stream::new(self.builder, seconds))
    }

    /// Gives every record to each of `N` streams.
    ///
    /// ```
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow};
    /// let flow = Dataflow::new("three uses");
    /// let [all, even, squared] = flow.source("numbers", Generator::new(100, |n| n)).tee();
    /// all.sink("all", Discard::new());
    /// even.filter(|n| n % 2 == 0).sink("even", Discard::new());
    /// squared.map(|n| n * n).sink("squared", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn tee<const N: usize>(self) -> [Self; N]
    where
        for<'a> T::View<'a>: Clone,
    {
        const { assert!(N > 0, "a stream must lead somewhere") };
        let mut copies = std::array::from_fn(|_| Self::new(self.builder.clone(), Vec::new()));
        for end in self.ends {
            self.builder.borrow_mut().open_ends[end.stage] += N - 1;
            let slots: [Slot<T>; N] = std::array::from_fn(|_| Slot::new(end.stage));
            copies.iter_mut().zip(&slots).for_each(|(copy, slot)| copy.ends.push(slot.clone()));
            end.fill(move |wiring| {
                slots.iter().map(|slot| slot.build(wiring)).collect::<Result<_>>().map(Tee)
            });
        }
        copies
    }

    /// The records of both streams, in no particular order between the two.
    pub fn union(mut self, other: Self) -> Self {
        if Rc::ptr_eq(&self.builder, &other.builder) {
            self.ends.extend(other.ends);
        } else {
            self.builder
                .borrow_mut()
                .refuse("a union joins streams of two jobs".into(), "one `Dataflow` for both");
        }
        self
    }

    /// Spreads the records evenly over the tasks. They do not keep their order.
    pub fn rebalance(self) -> Self {
        // A stand-in for a key's hash lets a rescale split these records like any others. Steps of
        // the golden ratio cover every range of hashes evenly.
        let hashes = |wiring: &Wiring| {
            let mut hash = KeyHash::first_in(wiring.groups.start);
            move |_: &T::View<'_>| {
                hash.0 = hash.0.wrapping_add(0x9e37_79b9);
                Ok(hash)
            }
        };
        let name = self.builder.borrow().name_rebalance_after(self.ends[0].stage);
        self.exchange(&name, None, None, hashes, |_, next| Ok(Unkeyed { next }))
    }

    /// Sends each record to the task that owns its key, which `key` borrows from it. A key's
    /// records from one split keep their order.
    pub fn key_by<K: Key + ?Sized>(
        self,
        key: impl for<'a> Fn(&'a T::View<'_>) -> &'a K + Clone + Send + 'static,
    ) -> KeyedStream<T, impl KeySelector<T, Key = K>> {
        KeyedStream::new(self, Borrowed(key, PhantomData))
    }

    /// Like [`key_by`](Self::key_by), for a key that is computed. `key` is called on both sides of
    /// the channel, and must depend on the record alone.
    pub fn key_by_value<K: Key>(
        self,
        key: impl Fn(&T::View<'_>) -> K + Clone + Send + 'static,
    ) -> KeyedStream<T, impl KeySelector<T, Key = K>> {
        KeyedStream::new(self, Computed(key))
    }

    /// Ends the stream in `sink`.
    pub fn sink<S: Sink<Record = T>>(self, name: &str, sink: S) {
        // A task has one writer, so the parts of a union must first meet in one stage.
        let Self { builder, mut ends } = if self.ends.len() > 1 { self.rebalance() } else { self };
        let (end, sink) = (ends.remove(0), Arc::new(sink));
        let pending = record::stored_type::<S::Pending>();
        let form = pending.form();
        let number = builder.borrow_mut().add_sink(end.stage, name, sink.clone(), pending);
        end.fill(move |wiring| {
            Ok(SinkTail::<S>::new(number, sink.open(&wiring.task)?, form, wiring.interrupt.clone()))
        });
    }

    /// Ends this stream's stages with channels to a new stage, whose first operator `head` builds.
    /// A keyed stage has a plan, and a type of state.
    pub(super) fn exchange<U: Record, H, P: GateOperator + 'static>(
        self,
        name: &str,
        keyed: Option<(KeyedPlan, StoredType)>,
        throttle: Option<Throttle>,
        hashes: impl Fn(&Wiring) -> H + Send + Sync + 'static,
        head: impl Fn(&mut Wiring, Next<U>) -> Result<P> + Send + Sync + 'static,
    ) -> Stream<U>
    where
        H: FnMut(&T::View<'_>) -> Result<KeyHash> + 'static,
    {
        let mut builder = self.builder.borrow_mut();
        let (slot, hashes) = (Slot::new(builder.next_stage()), Arc::new(hashes));
        let records = record::stored_type::<T>();
        let sets_aside = keyed.as_ref().is_some_and(|(plan, _)| plan.sets_aside);
        for end in self.ends {
            let (edge, hashes) = (builder.add_edge(end.stage), hashes.clone());
            let records = records.clone();
            end.fill(move |wiring| {
                let (exchange, interrupt) = (wiring.take_exchange(edge), wiring.interrupt.clone());
                let writer = RecordWriter::new(exchange, &records, sets_aside, interrupt);
                Ok(Route { hash: hashes(wiring), writer })
            });
        }
        let next = slot.clone();
        let build = Box::new(move |wiring: &mut Wiring| -> Result<Box<dyn GateOperator>> {
            let next = next.build(wiring)?;
            Ok(Box::new(head(wiring, next)?))
        });
        builder.add_gate_stage(name, records, keyed, throttle, build);
        Stream::new(self.builder.clone(), vec![slot])
    }

    /// Says how the keyed operator that this stream comes straight from cuts time.
    pub(super) fn define_windows(&self, definition: String) {
        let stage = &mut self.builder.borrow_mut().graph.stages[self.ends[0].stage];
        stage.keyed.as_mut().expect("windows are keyed").windows = Some(definition);
    }

    /// Says that the stage which this stream comes straight from makes async calls.
    pub(super) fn mark_calls(&self) {
        let edges = &mut self.builder.borrow_mut().graph.edges;
        edges.iter_mut().for_each(|edge| edge.leads_to_calls |= edge.to == self.ends[0].stage);
    }

    /// Notes a mistake in the job, for its start to report.
    pub(super) fn refuse(&self, message: String, hint: &str) {
        self.builder.borrow_mut().refuse(message, hint);
    }
}

struct Borrowed<F, K: ?Sized>(F, PhantomData<fn(&K)>);

impl<F, K: ?Sized> Sealed for Borrowed<F, K> {
    type Written = ();
}

impl<F: Clone, K: ?Sized> Clone for Borrowed<F, K> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T: Record, K: Key + ?Sized, F> KeySelector<T> for Borrowed<F, K>
where
    F: for<'a> Fn(&'a T::View<'_>) -> &'a K + Clone + Send + 'static,
{
    type Key = K;

    #[inline]
    fn with_key<R>(&self, view: &T::View<'_>, then: impl FnOnce(&K) -> R) -> R {
        then(self.0(view))
    }
}

#[derive(Clone)]
struct Computed<F>(F);

impl<F> Sealed for Computed<F> {
    type Written = ();
}

impl<T: Record, K: Key, F: Fn(&T::View<'_>) -> K + Clone + Send + 'static> KeySelector<T>
    for Computed<F>
{
    type Key = K;

    #[inline]
    fn with_key<R>(&self, view: &T::View<'_>, then: impl FnOnce(&K) -> R) -> R {
        then(&self.0(view))
    }
}

#[cfg(test)]
mod tests {
    use crate::Dataflow;
    use crate::connectors::Discard;
    use crate::test_support::OneNumber;

    #[test]
    fn the_names_under_which_rebalances_are_stored_are_frozen() {
        let flow = Dataflow::new("names");
        let source = |name| flow.source(name, OneNumber(Some(0)));
        let (even, odd) = source("a").fork::<u64, u64>(|_, _, _| {});
        even.rebalance().sink("even", Discard::new());
        odd.union(source("b")).sink("rest", Discard::new());
        let stages = flow.into_graph().unwrap().stages;
        let names: Vec<_> = stages.iter().map(|stage| &stage.name).collect();
        assert_eq!(names, ["a", "rebalance 1 after a", "b", "rebalance 2 after a"]);
    }
}
