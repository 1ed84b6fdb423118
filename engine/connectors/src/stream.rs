//! A source that takes its records from async code.

use std::error::Error as StdError;
use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{self, Poll};
use std::time::Duration;

use futures_core::Stream;
use resurge_core::{
    Context, Error, ErrorKind, Out, Record, Result, Source, SourceReader, SourceStatus, SplitClock,
    TaskInfo, Watermark,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

/// How many records a stream may be ahead of its task.
const BUFFERED: usize = 1024;

type Next<T> = Poll<Result<Option<(u64, T)>>>;
type Input<T> = Box<dyn FnMut(&mut task::Context<'_>) -> Next<T>>;
type Open<T> = dyn Fn(Option<u64>) -> Result<Input<T>> + Send + Sync;
type Time<T> = dyn Fn(&T) -> i64 + Send + Sync;

/// Reads a tokio channel or a `Stream`, in one task. It needs the `tokio` feature.
///
/// Each record comes with its **offset** upstream, which must rise, from one run to the next too. A checkpoint saves the latest one.
/// After a restart, upstream must give again all that followed it, and what it gives from before is
/// passed over. [`safe`](Self::safe) says what upstream may forget.
///
/// When the stream ends, or every sender has been dropped, the input has ended for good. To shut a
/// service down and go on later, wait until the last offset is safe, and stop the job first.
///
/// ```
/// use resurge::connectors::{Discard, StreamSource};
/// use resurge::{Config, Dataflow};
///
/// # let state = tempfile::tempdir().unwrap();
/// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
/// let (sender, receiver) = tokio::sync::mpsc::channel(100);
/// let source = StreamSource::from_channel(receiver);
/// let mut safe = source.safe();
/// let flow = Dataflow::new("messages");
/// flow.source("messages", source).sink("nowhere", Discard::new());
/// let job = flow.start(Config::default().state_dir(state.path()))?;
///
/// sender.send((7, "hello".to_owned())).await.unwrap();
/// safe.wait_for(|offset| *offset >= Some(7)).await.unwrap();
/// job.stop_async().await
/// # }).unwrap();
/// ```
pub struct StreamSource<T> {
    open: Box<Open<T>>,
    time: Option<(Arc<Time<T>>, Duration)>,
    idle_after: Option<Duration>,
    safe: watch::Sender<Option<u64>>,
}

impl<T: Send + 'static> StreamSource<T> {
    /// Reads the stream that `open` gives, on `runtime`. At each start and restart, `open` gets the
    /// offset after which to go on, if there is one. An error in the stream fails the job.
    pub fn new<S, E>(
        runtime: Handle,
        open: impl Fn(Option<u64>) -> S + Send + Sync + 'static,
    ) -> Self
    where
        S: Stream<Item = Result<(u64, T), E>> + Send + 'static,
        E: Into<Box<dyn StdError + Send + Sync>> + 'static,
    {
        Self::opened_by(move |after| {
            let _context = runtime.enter();
            let (sender, mut receiver) = mpsc::channel(BUFFERED);
            let forwarder = Forwarder(runtime.spawn(forward(open(after), sender)).abort_handle());
            Ok(Box::new(move |cx| {
                let _running = &forwarder;
                // A stream that was cut off must not pass for one that has ended.
                let cut_off = || {
                    Error::new(
                        ErrorKind::Other,
                        "the source's stream has panicked, or its runtime has shut down",
                    )
                };
                receiver.poll_recv(cx).map(|next| next.unwrap_or_else(|| Err(cut_off())))
            }))
        })
    }

    /// Reads a channel. That cannot be read twice, so the job cannot
    /// [restart](resurge_core::Config::restarts) inside the process; use [`new`](Self::new) for that.
    pub fn from_channel(receiver: mpsc::Receiver<(u64, T)>) -> Self {
        let unread = Mutex::new(Some(receiver));
        Self::opened_by(move |_| {
            let taken = unread.lock().unwrap_or_else(PoisonError::into_inner).take();
            let mut receiver = taken.ok_or_else(|| {
                Error::new(
                    ErrorKind::Config,
                    "the job cannot restart, since its channel cannot be read again",
                )
                .with_hint("`StreamSource::new`, which opens its stream anew")
            })?;
            Ok(Box::new(move |cx| receiver.poll_recv(cx).map(Ok)))
        })
    }

    fn opened_by(open: impl Fn(Option<u64>) -> Result<Input<T>> + Send + Sync + 'static) -> Self {
        Self { open: Box::new(open), time: None, idle_after: None, safe: watch::Sender::new(None) }
    }

    /// Moves event time on: the watermark is the greatest `time` so far, less `lateness`.
    #[must_use]
    pub fn timed(
        self,
        time: impl Fn(&T) -> i64 + Send + Sync + 'static,
        lateness: Duration,
    ) -> Self {
        Self { time: Some((Arc::new(time), lateness)), ..self }
    }

    /// After so long without a record, the source no longer holds back the event time of others.
    #[must_use]
    pub fn idle_after(self, silence: Duration) -> Self {
        Self { idle_after: Some(silence), ..self }
    }

    /// The latest offset whose effects are durable and published, so that it may be acknowledged
    /// upstream. Once the job has started, it is at least the restored one. Only rank 0 hears of it.
    pub fn safe(&self) -> watch::Receiver<Option<u64>> {
        self.safe.subscribe()
    }

    fn announce(&self, offset: Option<u64>) {
        self.safe.send_if_modified(|safe| std::mem::replace(safe, offset) != offset);
    }
}

/// Dropping it ends the tokio task that reads the stream.
struct Forwarder(AbortHandle);

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn forward<T, E: Into<Box<dyn StdError + Send + Sync>>>(
    stream: impl Stream<Item = Result<(u64, T), E>>,
    to: mpsc::Sender<Result<Option<(u64, T)>>>,
) {
    let failure = |cause: E| {
        let cause = cause.into();
        Error::new(ErrorKind::Io, format!("the source's stream has failed: {cause}"))
            .with_source(cause)
    };
    let mut stream = pin!(stream);
    loop {
        let next = std::future::poll_fn(|cx| stream.as_mut().poll_next(cx))
            .await
            .transpose()
            .map_err(failure);
        let is_last = !matches!(next, Ok(Some(_)));
        if to.send(next).await.is_err() || is_last {
            return;
        }
    }
}

impl<T> fmt::Debug for StreamSource<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StreamSource").field("safe", &*self.safe.borrow()).finish_non_exhaustive()
    }
}

/// The one split's position, as checkpoints store it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    offset: Option<u64>,
    clock: SplitClock,
}

impl<T: for<'a> Record<View<'a> = T> + Send> Source for StreamSource<T> {
    type Record = T;
    type Split = Position;
    type Reader = Reader<T>;

    fn splits(&self, restored: Option<Vec<Position>>) -> Result<Vec<Position>> {
        Ok(restored.unwrap_or_else(|| vec![Position::default()]))
    }

    fn open(&self, splits: Vec<Position>, _: &TaskInfo) -> Result<Reader<T>> {
        let open = |position: &Position| Ok::<_, Error>(((self.open)(position.offset)?, *position));
        Ok(Reader {
            split: splits.first().map(open).transpose()?,
            has_passed_restored: false,
            has_warned: false,
            time: self.time.clone(),
            idle_after: self.idle_after,
            active_at: None,
            is_idle: false,
        })
    }

    fn acknowledge(&self, splits: &mut dyn Iterator<Item = Position>) -> Result<()> {
        splits.for_each(|position| self.announce(position.offset));
        Ok(())
    }
}

pub struct Reader<T> {
    split: Option<(Input<T>, Position)>,
    has_passed_restored: bool,
    has_warned: bool,
    time: Option<(Arc<Time<T>>, Duration)>,
    idle_after: Option<Duration>,
    /// When the latest record came, or else the first poll.
    active_at: Option<Duration>,
    is_idle: bool,
}

impl<T: for<'a> Record<View<'a> = T>> SourceReader for Reader<T> {
    type Record = T;
    type Split = Position;

    fn poll(&mut self, out: &mut Out<'_, T>, cx: &mut Context<'_>) -> Result<SourceStatus> {
        let Some((input, position)) = &mut self.split else { return Ok(SourceStatus::Finished) };
        let active_at = self.active_at.get_or_insert(cx.now());
        while out.has_room() {
            let Poll::Ready(next) = input(&mut task::Context::from_waker(cx.waker())) else {
                let idle_at = self.idle_after.map(|silence| active_at.saturating_add(silence));
                self.is_idle = idle_at.is_some_and(|time| time <= cx.now());
                idle_at.filter(|_| !self.is_idle).into_iter().for_each(|time| cx.wake_at(time));
                return Ok(SourceStatus::Idle);
            };
            let Some((offset, record)) = next? else { return Ok(SourceStatus::Finished) };
            (*active_at, self.is_idle) = (cx.now(), false);
            match position.offset.filter(|latest| offset <= *latest) {
                Some(latest) if self.has_passed_restored => return Err(not_rising(latest, offset)),
                // Ends the poll, since what is passed over does not use up the batch.
                Some(restored) => {
                    if !std::mem::replace(&mut self.has_warned, true) {
                        tracing::warn!(target: "resurge::runtime", offset, restored, "a stream's records up to the restored offset are passed over as repeats");
                    }
                    break;
                }
                None => (position.offset, self.has_passed_restored) = (Some(offset), true),
            }
            if let Some((time, lateness)) = &self.time {
                position.clock.admit(time(&record), *lateness);
            }
            out.emit(record);
        }
        Ok(SourceStatus::Active)
    }

    fn positions(&self) -> Vec<Position> {
        self.split.iter().map(|(_, position)| *position).collect()
    }

    fn watermark(&self) -> Watermark {
        match &self.split {
            Some((_, position)) if !self.is_idle => Watermark::At(position.clock.watermark()),
            _ => Watermark::Idle,
        }
    }
}

fn not_rising(latest: u64, offset: u64) -> Error {
    Error::new(ErrorKind::Input, format!("the source's offset {offset} came after {latest}"))
        .with_hint("give each record a higher offset than the one before")
}
