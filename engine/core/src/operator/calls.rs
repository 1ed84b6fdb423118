//! The head of an async stage: polls each record's call, times it out and retries it.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Poll, Wake, Waker};
use std::time::Duration;

use super::batch::Next;
use super::context::Context;
use super::head::{GateOperator, Progress};
use super::out::{Chain, Out, Visit};
use crate::channel::{Consume, LookAhead};
use crate::error::{Error, Result};
use crate::ids::{BucketIndex, KeyHash};
use crate::metrics::{Rare, TaskCounters};
use crate::record::Record;
use crate::retry::RetryPolicy;

/// A queue keeps this many times the limit in calls, answered or not. So one slow call does not stop
/// those behind it from being made.
const WINDOW_IN_LIMITS: usize = 4;

/// One try at a call. The outer error fails the job, and the inner one only the try.
pub(crate) type Try<R> = Pin<Box<dyn Future<Output = Result<Result<R>>>>>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct CallLimits {
    pub in_flight: usize,
    pub timeout: Duration,
    pub retries: RetryPolicy,
}

/// A call's queue, and its number there.
type CallId = (usize, u64);

enum Call<R> {
    Open(OpenCall<R>),
    Answered(Result<R>),
}

struct OpenCall<R> {
    /// `None` while it waits for a retry.
    running: Option<Try<R>>,
    /// When it times out, or is retried.
    due: Duration,
    retries: u32,
    /// Empty if there are no retries.
    record: Vec<u8>,
    waker: Waker,
}

struct Queue<R> {
    /// The number of the first of `calls`.
    first: u64,
    calls: VecDeque<Call<R>>,
}

/// Notes which call to poll, and wakes its task.
struct CallWaker {
    id: CallId,
    woken: mpsc::Sender<CallId>,
    task: Waker,
}

impl Wake for CallWaker {
    fn wake(self: Arc<Self>) {
        // The send fails only if the task has ended.
        let _ = self.woken.send(self.id);
        self.task.wake_by_ref();
    }
}

pub(crate) struct Calls<T, R, U: Record, F, G> {
    make_try: F,
    on_answer: G,
    limits: CallLimits,
    queues: Vec<Queue<R>>,
    /// The queue from which the gate feeds.
    turn: usize,
    /// Every call that is open, by when it is due.
    open: BTreeSet<(Duration, CallId)>,
    woken: (mpsc::Sender<CallId>, mpsc::Receiver<CallId>),
    /// The task's waker and its time, as of the latest tick.
    waker: Waker,
    now: Duration,
    counters: Arc<TaskCounters>,
    next: Next<U>,
    record: std::marker::PhantomData<T>,
}

impl<T: Record, R, U: Record, F: FnMut(&T::View<'_>) -> Try<R>, G> Calls<T, R, U, F, G> {
    pub(crate) fn new(
        (make_try, on_answer): (F, G),
        limits: CallLimits,
        counters: Arc<TaskCounters>,
        next: Next<U>,
    ) -> Self {
        let (queues, turn, open, now, record) = Default::default();
        let (woken, waker) = (mpsc::channel(), Waker::noop().clone());
        Self {
            make_try,
            on_answer,
            limits,
            queues,
            turn,
            open,
            woken,
            waker,
            now,
            counters,
            next,
            record,
        }
    }

    fn open_call(&mut self, (queue, number): CallId) -> Option<&mut OpenCall<R>> {
        let Queue { first, calls } = &mut self.queues[queue];
        match calls.get_mut(usize::try_from(number.checked_sub(*first)?).ok()?)? {
            Call::Open(call) => Some(call),
            Call::Answered(_) => None,
        }
    }

    /// A wake-up may come late, from a try that has ended.
    fn poll(&mut self, id: CallId) -> Result<()> {
        let Some(OpenCall { running: Some(running), waker, .. }) = self.open_call(id) else {
            return Ok(());
        };
        if let Poll::Ready(answer) = running.as_mut().poll(&mut task::Context::from_waker(waker)) {
            self.end_try(id, answer?);
        }
        Ok(())
    }

    fn end_try(&mut self, id: CallId, answer: Result<R>) {
        let (now, policy) = (self.now, self.limits.retries);
        self.counters.failed_calls.add(answer.is_err().into());
        let call = self.open_call(id).expect("it was running");
        if let (Err(_), Some(delay)) = (&answer, policy.delay(call.retries)) {
            call.retries += 1;
            return self.set(id, None, now.saturating_add(delay));
        }
        let due = call.due;
        self.open.remove(&(due, id));
        let Queue { first, calls } = &mut self.queues[id.0];
        calls[(id.1 - *first) as usize] = Call::Answered(answer);
    }

    fn set(&mut self, id: CallId, running: Option<Try<R>>, due: Duration) {
        let call = self.open_call(id).expect("it is open");
        call.running = running;
        let earlier = std::mem::replace(&mut call.due, due);
        self.open.remove(&(earlier, id));
        self.open.insert((due, id));
    }

    /// Times a try out, or begins the next.
    fn attend(&mut self, id: CallId) -> Result<()> {
        let timeout = self.limits.timeout;
        let call = self.open_call(id).expect("only open calls are due");
        if call.running.is_some() {
            Rare::CallTimedOut.reached();
            let message = format!("a call had no answer within {timeout:?}");
            let cause = io::Error::new(io::ErrorKind::TimedOut, message);
            self.end_try(id, Err(Error::of_cause(cause.into())));
            return Ok(());
        }
        Rare::CallRetried.reached();
        let record = call.record.clone();
        let running = (self.make_try)(&T::decode(&record)?);
        self.set(id, Some(running), self.now.saturating_add(timeout));
        self.poll(id)
    }
}

impl<T: Record, R, U: Record, F: FnMut(&T::View<'_>) -> Try<R>, G> LookAhead
    for Calls<T, R, U, F, G>
{
    fn may_start(&mut self, queue: usize) -> bool {
        let held = self.queues.get(queue).map_or(0, |queue| queue.calls.len());
        self.open.len() < self.limits.in_flight && held / WINDOW_IN_LIMITS < self.limits.in_flight
    }

    fn start(&mut self, queue: usize, record: &[u8]) -> Result<()> {
        if self.queues.len() <= queue {
            self.queues.resize_with(queue + 1, || Queue { first: 0, calls: VecDeque::new() });
        }
        let running = Some((self.make_try)(&T::decode(record)?));
        let Queue { first, calls } = &mut self.queues[queue];
        let id = (queue, *first + calls.len() as u64);
        let waker =
            Arc::new(CallWaker { id, woken: self.woken.0.clone(), task: self.waker.clone() });
        let record =
            if self.limits.retries.delay(0).is_some() { record.to_vec() } else { Vec::new() };
        let due = self.now.saturating_add(self.limits.timeout);
        calls.push_back(Call::Open(OpenCall {
            running,
            due,
            retries: 0,
            record,
            waker: waker.into(),
        }));
        self.open.insert((due, id));
        self.poll(id)
    }

    fn turn_to(&mut self, queue: usize, limit: usize) -> usize {
        self.turn = queue;
        let calls = self.queues.get(queue).into_iter().flat_map(|queue| &queue.calls);
        calls.take(limit).take_while(|call| matches!(call, Call::Answered(_))).count()
    }
}

impl<T: Record, R, U: Record, F, G> Consume for Calls<T, R, U, F, G>
where
    F: FnMut(&T::View<'_>) -> Try<R>,
    G: FnMut(T::View<'_>, Result<R, Error>, &mut Out<'_, U>),
{
    fn record(&mut self, _: KeyHash, _: BucketIndex, bytes: &[u8]) -> Result<()> {
        let queue = &mut self.queues[self.turn];
        let Some(Call::Answered(answer)) = queue.calls.pop_front() else {
            unreachable!("a record was fed before its answer")
        };
        queue.first += 1;
        (self.on_answer)(T::decode(bytes)?, answer, &mut self.next.out());
        Ok(())
    }

    fn look_ahead(&mut self) -> Option<&mut dyn LookAhead> {
        Some(self)
    }

    fn is_interrupted(&self) -> bool {
        self.next.interrupt.is_raised()
    }
}

impl<T, R, U: Record, F, G> Chain for Calls<T, R, U, F, G> {
    fn tails(&mut self, visit: &mut Visit<'_>) -> Result<()> {
        self.next.tails(visit)
    }
}

impl<T: Record, R, U: Record, F, G> GateOperator for Calls<T, R, U, F, G>
where
    F: FnMut(&T::View<'_>) -> Try<R>,
    G: FnMut(T::View<'_>, Result<R, Error>, &mut Out<'_, U>),
{
    /// Answers go before time-outs, so that a task that was held back fails no call that has one.
    fn tick(&mut self, _: bool, _: usize, cx: &mut Context<'_>) -> Result<Progress> {
        self.now = cx.now();
        self.waker.clone_from(cx.waker());
        // Collected first, since a poll may wake its own call again.
        let woken = Vec::from_iter(self.woken.1.try_iter());
        woken.iter().try_for_each(|&id| self.poll(id))?;
        let due = self.open.iter().take_while(|(due, _)| *due <= self.now);
        Vec::from_iter(due.map(|(_, id)| *id)).into_iter().try_for_each(|id| self.attend(id))?;
        if let Some((due, _)) = self.open.first() {
            cx.wake_at(*due);
        }
        self.counters.calls_in_flight.set(self.open.len() as u64);
        Ok(Progress::Done)
    }
}
