//! Keyed streams, and the operators that keep state by key.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::slot::{Slot, Template};
use super::stream::Stream;
use crate::graph::{CheckKey, KeyedPlan, Wiring};
use crate::operator::{
    Clocks, KeySelector, Keyed, Logic, Out, PoisonGuard, PoisonRecord, Sealed, State, Throttle,
    Timed, Timers, Untimed,
};
use crate::record::{self, Record, hash_key, key_text};
use crate::state::{KeyTimers, Lifetime, Persist, StateValue, changed_key_function, skip_key};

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
    pub(super) on_poison: Option<OnPoison>,
    pub(super) lifetime: Option<Lifetime>,
}

/// Describes where the next operator's poison records go, once that operator has its stage.
type OnPoison = Box<dyn FnOnce(Stream<PoisonRecord>)>;

/// Selects the same keys, for an operator that sets poison records aside.
#[derive(Clone)]
struct Guarded<K>(K);

impl<K: Sealed> Sealed for Guarded<K> {
    const SETS_ASIDE: bool = true;
    type Written = K::Written;
}

impl<T: Record, K: KeySelector<T>> KeySelector<T> for Guarded<K> {
    type Key = K::Key;

    #[inline]
    fn with_key<R>(&self, view: &T::View<'_>, then: impl FnOnce(&Self::Key) -> R) -> R {
        self.0.with_key(view, then)
    }

    #[inline]
    fn event_time(&self, view: &T::View<'_>) -> Option<i64> {
        self.0.event_time(view)
    }
}

impl<T: Record, K> fmt::Debug for KeyedStream<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyedStream").field("throttle", &self.throttle).finish_non_exhaustive()
    }
}

pub(super) type OwnedKey<T, K> = <<K as KeySelector<T>>::Key as ToOwned>::Owned;

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    pub(super) fn new(stream: Stream<T>, selector: K) -> Self {
        Self { stream, selector, throttle: None, on_poison: None, lifetime: None }
    }

    /// Limits the rate at which the next operator takes records.
    pub fn throttle(self, throttle: Throttle) -> Self {
        Self { throttle: Some(throttle), ..self }
    }

    /// Has the next operator go on past a record that makes it panic, or that cannot be decoded.
    ///
    /// Such a record leaves its key's state and timers as they were, and nothing that it emitted is
    /// passed on. It is counted, and goes exactly once into the stream that `describe` is given. A
    /// panic in a timer or in a later operator still fails the job, and so does [`Out::fail`].
    ///
    /// The key's state is encoded before each record, so this is slow where that is large.
    ///
    /// ```
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow};
    /// let flow = Dataflow::new("shares");
    /// flow.source("orders", Generator::new(100, |n| (n % 4, n)))
    ///     .key_by(|(shop, _)| shop)
    ///     .set_aside(|poisoned| poisoned.sink("poisoned", Discard::new()))
    ///     .fold("total", |total: &mut u64, (_, buyers)| *total += 1000 / buyers)
    ///     .sink("nowhere", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn set_aside(
        self,
        describe: impl FnOnce(Stream<PoisonRecord>) + 'static,
    ) -> KeyedStream<T, impl KeySelector<T, Key = K::Key>> {
        let Self { stream, selector, throttle, on_poison, lifetime } = self;
        if on_poison.is_some() {
            stream.refuse("one operator sets records aside twice".into(), "one `set_aside`");
        }
        KeyedStream {
            stream,
            selector: Guarded(selector),
            throttle,
            on_poison: Some(Box::new(describe)),
            lifetime,
        }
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
    /// It is also called for [wall-clock timers](Timers::set_wall).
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
            let time = Clocks::new(wiring.groups, &wiring.watermarks, wiring.counters.clone());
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
        let Self { stream, selector, throttle, on_poison, lifetime } = self;
        let plan = KeyedPlan {
            key: record::stored_type::<OwnedKey<T, K>>(),
            skip_key: skip_key::<OwnedKey<T, K>>,
            check_key: check_key(name, Template::new(selector.clone())),
            has_patches: L::State::PATCHES,
            has_timers: L::Timers::CAN_BE_SET,
            windows: None,
            sets_aside: K::SETS_ASIDE,
            lifetime,
        };
        let (senders, receivers) = (Template::new(selector.clone()), Template::new(selector));
        let hashes = move |_: &Wiring| {
            let selector = senders.instance();
            move |view: &T::View<'_>| selector.with_key(view, hash_key)
        };
        let builder = stream.builder.clone();
        let poisoned = Slot::<PoisonRecord>::new(builder.borrow().next_stage());
        let (keyed, slot) = (Some((plan, L::State::stored_type())), poisoned.clone());
        let output = stream.exchange(name, keyed, throttle, hashes, move |wiring, next| {
            let (state, mut guard) = (wiring.state.take().expect("a keyed stage has state"), None);
            if K::SETS_ASIDE {
                let operator = (&*state.codec.operator, state.codec.state_form);
                let counters = wiring.counters.clone();
                guard = Some(Box::new(PoisonGuard::new(operator, slot.build(wiring)?, counters)));
            }
            let clocks = (wiring.wall_clock.clone(), wiring.restored_time());
            Ok(Keyed::new((receivers.instance(), logic(wiring)), state, clocks, next, guard))
        });
        if let Some(describe) = on_poison {
            builder.borrow_mut().open_ends[poisoned.stage] += 1;
            describe(Stream::new(builder, vec![poisoned]));
        }
        output
    }
}

fn check_key<T: Record, K: KeySelector<T>>(operator: &str, selector: Template<K>) -> CheckKey {
    let operator = operator.to_owned();
    Box::new(move |hash, bytes| {
        selector.instance().with_key(&T::decode(bytes)?, |key| match hash_key(key)? == hash {
            true => Ok(()),
            false => Err(changed_key_function(&operator, &key_text(key))),
        })
    })
}
