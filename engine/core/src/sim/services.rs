//! The parts of a simulated job that deal with the world outside its records: async calls, the wall
//! clock, expiry and a side input.

use std::task::Poll;
use std::time::Duration;

use super::job::{Cursor, Padded};
use super::script::{Branch, Item};
use super::sink::{Fact, violation};
use super::world::World;
use crate::{
    AsyncCalls, Context, Dataflow, List, Map, Out, Result, RetryPolicy, Source, SourceReader,
    SourceStatus, Stream, TaskInfo, Throttle, TimeDomain,
};

/// The step in the facts of a branch.
pub(super) const BRANCH: usize = usize::MAX;
/// The job waits for this many updates of its side input.
const UPDATES_AWAITED: u64 = 2;

/// Calls end in any order, and some fail or hang. The steps after this check each key's order.
pub(super) fn calls(
    stream: Stream<Padded>,
    name: &str,
    throttle: &Throttle,
    world: &World,
) -> Stream<Result<Padded, Fact>> {
    let backoff = Duration::from_millis(1);
    let calls = AsyncCalls::new(world.choose(&[2, 50])).timeout(Duration::from_millis(30));
    let calls = calls.retries(RetryPolicy::new(u32::MAX).backoff(backoff, backoff));
    let world = world.clone();
    let call = move |padded: &Padded| {
        let (mut answer, mut polls) = (Some(padded.clone()), world.pick(0..3));
        let (hangs, fails) = (world.one_in(100), world.one_in(20));
        std::future::poll_fn(move |cx| match polls.checked_sub(1) {
            _ if hangs => Poll::Pending,
            None => Poll::Ready(answer.take().filter(|_| !fails).ok_or("a failed call")),
            Some(fewer) => {
                polls = fewer;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        })
    };
    let keyed = stream.key_by(|(item, _)| &item.key).throttle(throttle.clone());
    keyed.flat_map_async::<Result<Padded, Fact>, _, _, _>(
        name,
        calls,
        call,
        |padded, answer, out| match answer {
            Ok(answer) if answer == padded => out.emit(Ok(padded)),
            other => out.fail(violation(format!("{:?} had the answer {other:?}", padded.0))),
        },
    )
}

pub(super) fn branch(
    flow: &Dataflow,
    items: Stream<Item>,
    branch: Branch,
    throttle: &Throttle,
) -> Stream<Fact> {
    match branch {
        Branch::WallTimers => wall_timers(items, throttle),
        Branch::Expiry { lifetime } => expiry(items, lifetime, throttle),
        Branch::WallExpiry => wall_expiry(items, throttle),
        Branch::SideInput => side_input(flow, items, throttle),
    }
}

fn released((split, position): Cursor) -> Fact {
    Fact::Released { step: BRANCH, split, position }
}

/// Holds each item until a wall-clock timer lets it go. An idle timer of event time lies beside that.
fn wall_timers(items: Stream<Item>, throttle: &Throttle) -> Stream<Fact> {
    let keyed = items.key_by_value(Item::colliding_key).throttle(throttle.clone());
    keyed.process_with_timers::<Map<(i64, Cursor), ()>, Fact>(
        "branch",
        |state, timers, item, _| {
            let due = timers.wall_time() + item.position as i64 % 60;
            state.or_default().insert((due, (item.split, item.position)), ());
            timers.set_wall(due);
            timers.set(item.time + 30);
        },
        |key, state, timers, time, out| {
            if timers.firing() == Some(TimeDomain::Event) {
                return;
            }
            let held = state.or_default();
            let due = held.range((time, (0, 0))..(time + 1, (0, 0))).map(|(name, ())| *name);
            let due = Vec::from_iter(due);
            if due.is_empty() || (time > timers.wall_time() && timers.watermark() < i64::MAX) {
                out.fail(violation(format!("{key:?} had no wall-clock timer due at {time}")));
            }
            for name in due {
                held.remove(&name);
                out.emit(released(name.1));
            }
            if held.is_empty() {
                state.take();
            }
        },
    )
}

/// Each item says how many its key has had since its state last expired. The list is saved by patches.
fn expiry(items: Stream<Item>, lifetime: u64, throttle: &Throttle) -> Stream<Fact> {
    let keyed =
        items.key_by_value(|item| (item.split, item.colliding_key())).throttle(throttle.clone());
    let keyed = keyed.expire_after_event_time(Duration::from_millis(lifetime), |item| item.time);
    keyed.process::<List<usize>, Fact>("branch", |state, Item { split, position, .. }, out| {
        let alive = state.or_default();
        alive.push(position);
        out.emit(Fact::Alive { split, position, length: alive.len() });
    })
}

/// The state is the time of its own write, so state that has outlived its lifetime shows.
fn wall_expiry(items: Stream<Item>, throttle: &Throttle) -> Stream<Fact> {
    const LIFETIME: i64 = 20;
    let keyed = items.key_by_value(Item::colliding_key).throttle(throttle.clone());
    keyed.expire_after(Duration::from_millis(LIFETIME as u64)).process_with_timers::<i64, Fact>(
        "branch",
        |written, timers, item, out| {
            if written.get().is_some_and(|written| written + LIFETIME <= timers.wall_time()) {
                out.fail(violation(format!("{item:?} found state that had expired")));
            }
            written.set(timers.wall_time());
            out.emit(released((item.split, item.position)));
        },
        |_, _, _, _, _| {},
    )
}

/// The state is the most updates that its key has seen, which no restart may take back (I20).
fn side_input(flow: &Dataflow, items: Stream<Item>, throttle: &Throttle) -> Stream<Fact> {
    let count = |count: &mut u64, update| {
        assert_eq!(*count, update, "an update of the side input was lost or repeated");
        *count += 1;
    };
    let updates = flow.side_input("updates", Updates::default(), count);
    let mut updates = updates.wait_until(|count| *count >= UPDATES_AWAITED);
    let keyed = items.key_by_value(|item| item.key % 3).throttle(throttle.clone());
    keyed.process::<u64, Fact>("branch", move |seen, item, out| {
        let (before, now) = (seen.get().copied().unwrap_or(UPDATES_AWAITED), *updates.get());
        if now < before {
            out.fail(violation(format!("the side input went back from {before} to {now} (I20)")));
        }
        seen.set(now);
        out.emit(released((item.split, item.position)));
    })
}

/// Counts without end, and slowly enough for a restart to show.
#[derive(Default)]
struct Updates {
    next: u64,
    due: Duration,
}

impl Source for Updates {
    type Record = u64;
    type Split = u64;
    type Reader = Self;

    fn splits(&self, restored: Option<Vec<u64>>) -> Result<Vec<u64>> {
        Ok(restored.unwrap_or_else(|| vec![0]))
    }

    fn open(&self, splits: Vec<u64>, _: &TaskInfo) -> Result<Self> {
        Ok(Self { next: splits[0], due: Duration::ZERO })
    }
}

impl SourceReader for Updates {
    type Record = u64;
    type Split = u64;

    fn poll(&mut self, out: &mut Out<'_, u64>, cx: &mut Context<'_>) -> Result<SourceStatus> {
        if self.due <= cx.now() {
            out.emit(self.next);
            (self.next, self.due) = (self.next + 1, cx.now() + Duration::from_millis(8));
        }
        cx.wake_at(self.due);
        Ok(SourceStatus::Idle)
    }

    fn positions(&self) -> Vec<u64> {
        vec![self.next]
    }
}
