//! The async operator.

use std::error::Error as StdError;
use std::time::Duration;

use super::keyed::KeyedStream;
use super::slot::Template;
use super::stream::Stream;
use crate::error::{Error, Result};
use crate::graph::Wiring;
use crate::ids::KeyHash;
use crate::operator::{CallLimits, Calls, KeySelector, Out, Throttle, Try};
use crate::record::{Record, hash_key};
use crate::retry::RetryPolicy;

type Cause = Box<dyn StdError + Send + Sync>;

/// How [`flat_map_async`](Stream::flat_map_async) makes its calls.
#[derive(Clone, Debug)]
#[must_use]
pub struct AsyncCalls {
    limits: CallLimits,
    #[cfg(feature = "tokio")]
    runtime: Option<tokio::runtime::Handle>,
}

impl AsyncCalls {
    /// Each task has up to `in_flight` calls without an answer. One that waits for a retry counts.
    pub fn new(in_flight: usize) -> Self {
        let (timeout, retries) = (Duration::from_secs(60), RetryPolicy::new(0));
        Self {
            limits: CallLimits { in_flight, timeout, retries },
            #[cfg(feature = "tokio")]
            runtime: None,
        }
    }

    /// How long one try may take: a minute by default. Its future is then dropped, and the try fails
    /// with an error whose source is an [`io::Error`](std::io::Error) of the kind `TimedOut`.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.limits.timeout = timeout;
        self
    }

    /// How a call is retried after any error or time-out. By default it is not.
    pub fn retries(mut self, policy: RetryPolicy) -> Self {
        self.limits.retries = policy;
        self
    }

    /// Spawns each call on `runtime`. Without this a call is polled on its task's core, where tokio's
    /// sockets and timers do not work. It needs the `tokio` feature.
    #[cfg(feature = "tokio")]
    pub fn runtime(self, runtime: tokio::runtime::Handle) -> Self {
        Self { runtime: Some(runtime), ..self }
    }

    fn begin<R: Send + 'static, E: Into<Cause>, F>(&self, call: impl FnOnce() -> F) -> Try<R>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        #[cfg(feature = "tokio")]
        let _context = self.runtime.as_ref().map(tokio::runtime::Handle::enter);
        let call = call();
        let call = async { call.await.map_err(|cause| Error::of_cause(cause.into())) };
        #[cfg(feature = "tokio")]
        if let Some(runtime) = &self.runtime {
            return Box::pin(Spawned(runtime.spawn(call)));
        }
        Box::pin(async { Ok(call.await) })
    }
}

/// A call on the user's runtime. Dropping it aborts the call.
#[cfg(feature = "tokio")]
struct Spawned<T>(tokio::task::JoinHandle<T>);

#[cfg(feature = "tokio")]
impl<T> Future for Spawned<T> {
    type Output = Result<T>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        cx: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Result<T>> {
        // Neither is the call's own failure, for which the job might emit a fallback.
        std::pin::Pin::new(&mut self.0).poll(cx).map_err(|cause| match cause.try_into_panic() {
            Ok(panic) => Error::of_panic(&*panic).within("an async call panicked"),
            Err(_) => Error::new(
                crate::error::ErrorKind::Config,
                "the runtime of the async calls has shut down",
            )
            .with_hint("stop the job before its runtime"),
        })
    }
}

#[cfg(feature = "tokio")]
impl<T> Drop for Spawned<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<T: Record> Stream<T> {
    /// Makes an async call for each record, many at a time, and gives `on_answer` the record with its
    /// answer, or with the last try's error. Each task keeps the order of its records.
    ///
    /// A checkpoint does not wait for calls. It saves their records, so **a call may be made again
    /// after a crash**, while what `on_answer` emits counts exactly once. A savepoint does wait.
    ///
    /// Across a rescale, only [`KeyedStream::flat_map_async`] keeps an order.
    ///
    /// ```
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{AsyncCalls, Config, Dataflow, RetryPolicy};
    /// async fn price_of(item: u64) -> std::io::Result<u64> {
    ///     Ok(item * 100)
    /// }
    ///
    /// let flow = Dataflow::new("prices");
    /// flow.source("items", Generator::new(100, |n| n))
    ///     .flat_map_async::<(u64, u64), _, _, _>(
    ///         "prices",
    ///         AsyncCalls::new(1000).retries(RetryPolicy::new(3)),
    ///         |item| price_of(*item),
    ///         |item, price, out| match price {
    ///             Ok(price) => out.emit((item, price)),
    ///             Err(error) => out.fail(error),
    ///         },
    ///     )
    ///     .sink("nowhere", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn flat_map_async<U: Record, R: Send + 'static, E, F>(
        self,
        name: &str,
        calls: AsyncCalls,
        call: impl FnMut(&T::View<'_>) -> F + Clone + Send + 'static,
        on_answer: impl FnMut(T::View<'_>, Result<R>, &mut Out<'_, U>) + Clone + Send + 'static,
    ) -> Stream<U>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>>,
    {
        // A hash of the sender's own keeps the records on their core.
        let hashes = |wiring: &Wiring| {
            let hash = KeyHash::first_in(wiring.groups.start);
            move |_: &T::View<'_>| Ok(hash)
        };
        self.call_stage(name, (calls, None), hashes, call, on_answer)
    }

    fn call_stage<U: Record, R: Send + 'static, E: Into<Cause>, F, H>(
        self,
        name: &str,
        (calls, throttle): (AsyncCalls, Option<Throttle>),
        hashes: impl Fn(&Wiring) -> H + Send + Sync + 'static,
        mut call: impl FnMut(&T::View<'_>) -> F + Clone + Send + 'static,
        on_answer: impl FnMut(T::View<'_>, Result<R>, &mut Out<'_, U>) + Clone + Send + 'static,
    ) -> Stream<U>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
        H: FnMut(&T::View<'_>) -> Result<KeyHash> + 'static,
    {
        let limits = calls.limits;
        if limits.in_flight == 0 || limits.timeout.is_zero() {
            self.refuse(format!("{name:?} could make no call"), "a limit and a time-out above 0");
        }
        let make_try = move |view: &T::View<'_>| calls.begin(|| call(view));
        let functions = Template::new((make_try, on_answer));
        let answered = self.exchange(name, None, throttle, hashes, move |wiring, next| {
            Ok(Calls::<T, R, U, _, _>::new(
                functions.instance(),
                limits,
                wiring.counters.clone(),
                next,
            ))
        });
        answered.mark_calls();
        answered
    }
}

impl<T: Record, K: KeySelector<T>> KeyedStream<T, K> {
    /// Like [`Stream::flat_map_async`], in the task that owns each record's key. That spreads the calls
    /// over all tasks, and a key's records keep their order through any crash and rescale.
    pub fn flat_map_async<U: Record, R: Send + 'static, E, F>(
        self,
        name: &str,
        calls: AsyncCalls,
        call: impl FnMut(&T::View<'_>) -> F + Clone + Send + 'static,
        on_answer: impl FnMut(T::View<'_>, Result<R>, &mut Out<'_, U>) + Clone + Send + 'static,
    ) -> Stream<U>
    where
        F: Future<Output = Result<R, E>> + Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>>,
    {
        let Self { stream, selector, throttle, on_poison, lifetime } = self;
        if on_poison.is_some() || lifetime.is_some() {
            let message = format!("{name:?} has no state to expire, and cannot set records aside");
            stream.refuse(message, "say that of the keyed operator after it");
        }
        let selector = Template::new(selector);
        let hashes = move |_: &Wiring| {
            let selector = selector.instance();
            move |view: &T::View<'_>| selector.with_key(view, hash_key)
        };
        stream.call_stage(name, (calls, throttle), hashes, call, on_answer)
    }
}
