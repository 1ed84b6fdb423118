//! Keyed streams, and the operators that keep state by key.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::slot::Template;
use super::stream::Stream;
use crate::graph::Wiring;
use crate::operator::{
    EventTime, KeySelector, Keyed, Logic, Out, State, Throttle, Timed, Timers, Untimed,
};
use crate::record::{Record, hash_key};
use crate::state::StateValue;
use crate::store::StageKind;

/// A stream whose records go to the task that owns their key.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow};
/// let flow = Dataflow::new("takings by shop");
/// flow.source("sales", Generator::new(100, |n| (format!("shop {}", n % 4), 250_u64)))
///     .key_by(|(shop, _)| shop.as_str())
///     .fold("takings", |total: &mut u64, (_, cents)| *total += cents)
///     .map(|(shop, total)| format!("{shop} took {total} cents"))
///     .sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
#[must_use = "a stream must lead to a sink"]
pub struct KeyedStream<T: Record, K> {
    pub(super) stream: Stream<T>,
    pub(super) selector: K,
    pub(super) throttle: Option<Throttle>,
}

impl<T: Record, K> fmt::Debug for KeyedStream<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedStream").field("throttle", &self.throttle).finish_non_exhaustive()
    }
}

pub(super) type OwnedKey<T, K> = <<K as KeySelector<T>>::Key as ToOwned>::Owned;

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    pub(super) fn new(stream: Stream<T>, selector: K) -> Self {
        Self { stream, selector, throttle: None }
    }

    /// Limits the rate at which the next operator takes records.
    pub fn throttle(self, throttle: Throttle) -> Self {
        Self { throttle: Some(throttle), ..self }
    }

    /// Calls `on_record` for each record, with its key's state.
    pub fn process<S, U>(
        self,
        name: &str,
        on_record: impl FnMut(&mut State<'_, S>, T::View<'_>, &mut Out<'_, U>) + Clone + Send + 'static,
    ) -> Stream<U>
    where
        S: StateValue,
        U: Record,
    {
        self.keyed(name, on_record, None::<fn(OwnedKey<T, K>, S, &mut Out<'_, U>)>)
    }

    /// Like [`process`](Self::process). When the input ends, `on_end` takes each key's state.
    pub fn process_to_end<S, U>(
        self,
        name: &str,
        on_record: impl FnMut(&mut State<'_, S>, T::View<'_>, &mut Out<'_, U>) + Clone + Send + 'static,
        on_end: impl FnMut(<K::Key as ToOwned>::Owned, S, &mut Out<'_, U>) + Clone + Send + 'static,
    ) -> Stream<U>
    where
        S: StateValue,
        U: Record,
    {
        self.keyed(name, on_record, Some(on_end))
    }

    /// Like [`process`](Self::process), with timers. As the watermark reaches one, `on_timer` is
    /// called with its key and time. Timers fire in order of time, and all fire when the input ends.
    pub fn process_with_timers<S, U>(
        self,
        name: &str,
        on_record: impl FnMut(&mut State<'_, S>, &mut Timers<'_>, T::View<'_>, &mut Out<'_, U>)
        + Clone
        + Send
        + 'static,
        on_timer: impl FnMut(&K::Key, &mut State<'_, S>, &mut Timers<'_>, i64, &mut Out<'_, U>)
        + Clone
        + Send
        + 'static,
    ) -> Stream<U>
    where
        S: StateValue,
        U: Record,
    {
        let functions = Template::new((on_record, on_timer));
        self.stage(name, move |wiring| {
            let time = EventTime::new(wiring.groups, &wiring.watermarks, wiring.counters.clone());
            Timed::<S, _, _>::new(functions.instance(), time)
        })
    }

    /// Adds each record to its key's state, and emits each key with its state when the input ends.
    pub fn fold<S>(
        self,
        name: &str,
        mut add: impl FnMut(&mut S, T::View<'_>) + Clone + Send + 'static,
    ) -> Stream<(<K::Key as ToOwned>::Owned, S)>
    where
        S: Default + Serialize + DeserializeOwned + 'static,
    {
        self.process_to_end::<S, (OwnedKey<T, K>, S)>(
            name,
            move |state, view, _| add(state.or_default(), view),
            |key, state, out| out.emit((key, state)),
        )
    }

    fn keyed<S, U, F, E>(self, name: &str, on_record: F, on_end: Option<E>) -> Stream<U>
    where
        S: StateValue,
        U: Record,
        F: FnMut(&mut State<'_, S>, T::View<'_>, &mut Out<'_, U>) + Clone + Send + 'static,
        E: FnMut(OwnedKey<T, K>, S, &mut Out<'_, U>) + Clone + Send + 'static,
    {
        let functions = Template::new((on_record, on_end));
        self.stage(name, move |_| Untimed::<S, F, E>::new(functions.instance()))
    }

    /// Starts a keyed stage. `logic` makes the logic for each of its tasks.
    fn stage<U: Record, L: Logic<T, K::Key, U> + 'static>(
        self,
        name: &str,
        logic: impl Fn(&Wiring) -> L + Send + Sync + 'static,
    ) -> Stream<U> {
        let (senders, receivers) =
            (Template::new(self.selector.clone()), Template::new(self.selector));
        let hashes = move |_: &Wiring| {
            let selector = senders.instance();
            move |view: &T::View<'_>| selector.with_key(view, hash_key)
        };
        self.stream.exchange(name, StageKind::Keyed, self.throttle, hashes, move |wiring, next| {
            Keyed::new(
                receivers.instance(),
                logic(wiring),
                wiring.state.take().expect("a keyed stage has state"),
                next,
                wiring.interrupt.clone(),
            )
        })
    }
}
