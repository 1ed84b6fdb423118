//! State that expires.

use std::time::Duration;

use super::keyed::KeyedStream;
use super::window::milliseconds;
use crate::ids::TimeDomain;
use crate::operator::{KeySelector, Sealed};
use crate::record::Record;
use crate::state::{Lifetime, Written};

/// Selects the same keys, for an operator whose state expires. The function gives a record's event time.
#[derive(Clone)]
struct Expiring<K, F>(K, F);

impl<K: Sealed, F> Sealed for Expiring<K, F> {
    const SETS_ASIDE: bool = K::SETS_ASIDE;
    type Written = Written;
}

impl<T: Record, K: KeySelector<T>, F> KeySelector<T> for Expiring<K, F>
where
    F: Fn(&T::View<'_>) -> Option<i64> + Clone + Send + 'static,
{
    type Key = K::Key;

    #[inline]
    fn with_key<R>(&self, view: &T::View<'_>, then: impl FnOnce(&Self::Key) -> R) -> R {
        self.0.with_key(view, then)
    }

    #[inline]
    fn event_time(&self, view: &T::View<'_>) -> Option<i64> {
        self.1(view)
    }
}

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    /// Has a key's state in the next operator expire once `lifetime` has passed on the wall clock
    /// without a write. The operator then finds none, and it leaves the memory and the store.
    ///
    /// Any method of [`State`](crate::State) that can change it is a write. Timers neither expire nor
    /// keep state alive. The clock goes on while the job is down.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow};
    /// let flow = Dataflow::new("without repeats");
    /// flow.source("requests", Generator::new(100, |n| n / 3))
    ///     .key_by(|request| request)
    ///     .expire_after(Duration::from_secs(3600))
    ///     .process::<(), u64>("seen", |seen, request, out| {
    ///         if seen.get().is_none() {
    ///             seen.set(());
    ///             out.emit(request);
    ///         }
    ///     })
    ///     .sink("nowhere", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn expire_after(
        self,
        lifetime: Duration,
    ) -> KeyedStream<T, impl KeySelector<T, Key = K::Key>> {
        self.expiring(lifetime, TimeDomain::Wall, |_| None)
    }

    /// Like [`expire_after`](Self::expire_after), in event time, which `time` gives for each record.
    ///
    /// A record finds no state if the latest write was `lifetime` or more before its own time, or before
    /// the watermark. So what records that are not late find is the same in every run. A timer counts
    /// as a record of its time, and finds no state that a later record has already found expired.
    pub fn expire_after_event_time(
        self,
        lifetime: Duration,
        time: impl Fn(&T::View<'_>) -> i64 + Clone + Send + 'static,
    ) -> KeyedStream<T, impl KeySelector<T, Key = K::Key>> {
        self.expiring(lifetime, TimeDomain::Event, move |view| Some(time(view)))
    }

    fn expiring<F: Fn(&T::View<'_>) -> Option<i64>>(
        self,
        length: Duration,
        domain: TimeDomain,
        time: F,
    ) -> KeyedStream<T, Expiring<K, F>> {
        let Self { stream, selector, throttle, on_poison, lifetime } = self;
        let milliseconds = milliseconds(length);
        if lifetime.is_some() || milliseconds == 0 {
            let message = format!("state cannot expire after {length:?} here");
            stream.refuse(message, "one lifetime for an operator, of whole milliseconds above 0");
        }
        let lifetime = Some(Lifetime { milliseconds, domain });
        KeyedStream { stream, selector: Expiring(selector, time), throttle, on_poison, lifetime }
    }
}
