//! Keyed operators with two inputs.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keyed::KeyedStream;
use super::window::{Window, Windows, WithLate};
use crate::operator::{KeySelector, Sealed};
use crate::record::{Either, OneOf, Record};

#[derive(Clone)]
struct Both<L, R>(L, R);

impl<L: Sealed, R: Sealed> Sealed for Both<L, R> {
    const SETS_ASIDE: bool = L::SETS_ASIDE || R::SETS_ASIDE;
    type Written = ();
}

impl<L: Record, R: Record, KL, KR> KeySelector<OneOf<L, R>> for Both<KL, KR>
where
    KL: KeySelector<L>,
    KR: KeySelector<R, Key = KL::Key>,
{
    type Key = KL::Key;

    #[inline]
    fn with_key<T>(
        &self,
        view: &Either<L::View<'_>, R::View<'_>>,
        then: impl FnOnce(&Self::Key) -> T,
    ) -> T {
        match view {
            Either::Left(left) => self.0.with_key(left, then),
            Either::Right(right) => self.1.with_key(right, then),
        }
    }
}

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    /// Brings two streams with one type of key together, so that the next operator sees both with
    /// one state per key. Event time moves at the pace of the slower.
    pub fn connect<R: Record, KR: KeySelector<R, Key = K::Key>>(
        self,
        other: KeyedStream<R, KR>,
    ) -> KeyedStream<OneOf<T, R>, impl KeySelector<OneOf<T, R>, Key = K::Key>> {
        let left = self.stream.flat_map::<OneOf<T, R>>(|view, out| out.emit(Either::Left(view)));
        let right = other.stream.flat_map::<OneOf<T, R>>(|view, out| out.emit(Either::Right(view)));
        let (selector, throttle) =
            (Both(self.selector, other.selector), self.throttle.or(other.throttle));
        if self.on_poison.is_some() && other.on_poison.is_some() {
            left.refuse(
                "both inputs of one operator set records aside".into(),
                "one `set_aside`, which covers both",
            );
        }
        if self.lifetime.or(other.lifetime).is_some() {
            let hint = "say it after `connect`; a join drops its state by itself";
            left.refuse("the state of one input of an operator cannot expire".into(), hint);
        }
        let on_poison = self.on_poison.or(other.on_poison);
        KeyedStream { stream: left.union(right), selector, throttle, on_poison, lifetime: None }
    }
}

impl<T, K> KeyedStream<T, K>
where
    T: Clone + Serialize + DeserializeOwned + 'static,
    K: KeySelector<T>,
{
    /// Emits each pair of records, one from each stream, that share a key and a window. The second
    /// stream has the records whose windows had all been emitted.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow, Windows};
    /// let flow = Dataflow::new("orders paid in the same minute");
    /// let events = Generator::new(100, |n| (n, n as i64 * 1000)).timed(|n| n as i64 * 1000);
    /// let orders = flow.source("orders", events.clone()).key_by(|(order, _)| order);
    /// let payments = flow.source("payments", events).key_by(|(order, _)| order);
    /// let (minutes, time) = (Windows::tumbling(Duration::from_secs(60)), |it: &(u64, i64)| it.1);
    /// let (pairs, late) = orders.join(payments, "paid", minutes, time, time);
    /// pairs.sink("pairs", Discard::new());
    /// late.sink("late", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn join<R, KR>(
        self,
        other: KeyedStream<R, KR>,
        name: &str,
        windows: Windows<(Vec<T>, Vec<R>)>,
        own_time: impl Fn(&T) -> i64 + Clone + Send + 'static,
        other_time: impl Fn(&R) -> i64 + Clone + Send + 'static,
    ) -> WithLate<(Window, T, R), OneOf<T, R>>
    where
        R: Clone + Serialize + DeserializeOwned + 'static,
        KR: KeySelector<R, Key = K::Key>,
    {
        let time = move |either: &Either<T, R>| match either {
            Either::Left(own) => own_time(own),
            Either::Right(other) => other_time(other),
        };
        let (sides, late) =
            self.connect(other).window(name, windows, time, |sides, either| match either {
                Either::Left(own) => sides.0.push(own.clone()),
                Either::Right(other) => sides.1.push(other.clone()),
            });
        let pairs = sides.flat_map::<(Window, T, R)>(|(_, window, (owns, others)), out| {
            for own in owns {
                others.iter().for_each(|other| out.emit((window, own.clone(), other.clone())));
            }
        });
        (pairs, late)
    }
}
