//! The simulated job, written against the public API. Its operators check each record as it passes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::evolving::Evolving;
use super::script::{DISORDER, Item, Script, Shape, Step, TOTAL_MILLISECONDS};
use super::services;
use super::sink::{Fact, PublishedLog, violation};
use crate::{
    Context, Dataflow, List, Map, Out, Result, Source, SourceReader, SourceStatus, Stream,
    TaskInfo, Throttle, Watermark, Window, Windows,
};

pub(super) type Padded = (Item, Vec<u8>);
/// A split, and the position in it.
pub(super) type Cursor = (usize, usize);

pub(super) fn describe(
    script: &Arc<Script>,
    published_log: &PublishedLog,
    throttle: &Throttle,
    attempt: u64,
) -> Dataflow {
    let flow = Dataflow::new("simulation");
    let sources = 1 + usize::from(script.two_sources);
    let read = |number: usize| {
        let splits =
            (number..script.splits.len()).step_by(sources).map(|split| (split, 0)).collect();
        let (source, script) = (Bursts { script: script.clone(), splits }, script.clone());
        flow.source(&format!("source {number}"), source).flat_map::<Padded>(
            move |(split, position), out| {
                let burst = script.splits[split][position..].iter().take(script.burst);
                burst.for_each(|item| out.emit((*item, item.padding())));
            },
        )
    };
    let mut stream = (0..sources).map(read).reduce(Stream::union).expect("there is a source");
    if let Some(branch) = script.branch {
        let [rest, copies] = stream.tee();
        let facts = services::branch(&flow, copies.map(|(item, _)| item), branch, throttle);
        facts.sink("the branch's facts", published_log.sink("branch"));
        stream = rest;
    }
    for (number, step) in script.steps.iter().enumerate() {
        if let Some((_, shape)) = script.windows.filter(|(before, _)| *before == number) {
            stream = with_windows(stream, shape, published_log);
        }
        let name = format!("step {number}");
        let both = match step {
            Step::Rebalance => {
                stream = stream.rebalance();
                continue;
            }
            Step::Ordered => ordered(stream, number, throttle),
            Step::Tally => tally(stream, number, throttle),
            Step::Queue => queue(stream, number, throttle),
            Step::Timers => timers(stream, number, throttle),
            Step::Calls => services::calls(stream, &name, throttle, &published_log.world),
            Step::Evolving => {
                Evolving { step: number, throttle, published_log }.describe(&flow, stream, attempt)
            }
        };
        let (rest, facts) = both.fork::<Padded, Fact>(|either, rest, facts| match either {
            Ok(padded) => rest.emit(padded),
            Err(fact) => facts.emit(fact),
        });
        facts.sink(&format!("{name}'s facts"), published_log.sink(&name));
        stream = rest;
    }
    let passed = stream.flat_map::<Fact>(|(item, padding), out| match padding == item.padding() {
        true => out.emit(Fact::Passed { split: item.split, position: item.position }),
        false => out.fail(violation(format!("{item:?} is corrupt"))),
    });
    passed.sink("passed", published_log.sink("passed"));
    flow
}

/// The state says which rank is due next from each split, so a record that is lost, repeated or out
/// of order shows at once. So does state that is stale, or has come back after its deletion.
fn ordered(
    stream: Stream<Padded>,
    step: usize,
    throttle: &Throttle,
) -> Stream<Result<Padded, Fact>> {
    let keyed = stream.key_by(|(item, _)| &item.key).throttle(throttle.clone());
    keyed.process_to_end::<BTreeMap<usize, u32>, Result<Padded, Fact>>(
        &format!("step {step}"),
        |due, (item, padding), out| {
            let rank = due.lookup(&item.split).copied().unwrap_or(0);
            if rank != item.rank {
                out.fail(violation(format!("{item:?} came where rank {rank} was due")));
            }
            let _ = if item.ends_episode {
                due.remove(&item.split)
            } else {
                due.insert(item.split, rank + 1)
            };
            out.emit(Ok((item, padding)));
        },
        move |key, due, out| {
            due.into_iter()
                .for_each(|(split, length)| out.emit(Err(Fact::Open { step, key, split, length })))
        },
    )
}

fn tally(stream: Stream<Padded>, step: usize, throttle: &Throttle) -> Stream<Result<Padded, Fact>> {
    let keyed = stream.key_by_value(|(item, _)| item.other_key()).throttle(throttle.clone());
    keyed.process_to_end::<u64, Result<Padded, Fact>>(
        &format!("step {step}"),
        |count, padded, out| {
            *count.or_default() += 1;
            out.emit(Ok(padded));
        },
        move |key, count, out| out.emit(Err(Fact::Tally { step, key, count })),
    )
}

/// An element that is lost or repeated, in a patch or anywhere else, is so in the facts too.
fn queue(stream: Stream<Padded>, step: usize, throttle: &Throttle) -> Stream<Result<Padded, Fact>> {
    let released = move |(split, position)| Err(Fact::Released { step, split, position });
    let keyed = stream.key_by_value(|(item, _)| item.colliding_key()).throttle(throttle.clone());
    keyed.process_to_end::<List<Cursor>, Result<Padded, Fact>>(
        &format!("step {step}"),
        move |state, padded, out| {
            let held = state.or_default();
            held.push((padded.0.split, padded.0.position));
            if held.len() > 12 {
                out.emit(released(held.pop_front().expect("it is not empty")));
            }
            out.emit(Ok(padded));
        },
        move |_, held, out| held.iter().for_each(|&cursor| out.emit(released(cursor))),
    )
}

/// Items are released at even times. Each has an odd timer too, which its release cancels.
fn timers(
    stream: Stream<Padded>,
    step: usize,
    throttle: &Throttle,
) -> Stream<Result<Padded, Fact>> {
    let keyed = stream.key_by_value(|(item, _)| item.colliding_key()).throttle(throttle.clone());
    keyed.process_with_timers::<Map<(i64, Cursor), ()>, Result<Padded, Fact>>(
        &format!("step {step}"),
        |state, timers, padded, out| {
            let Item { time, split, position, .. } = padded.0;
            let due = (time + 60) & !1;
            state.or_default().insert((due, (split, position)), ());
            timers.set(due);
            timers.set(due + 31);
            out.emit(Ok(padded));
        },
        move |key, state, timers, time, out| {
            timers.cancel(time + 31);
            let held = state.or_default();
            let due = Vec::from_iter(
                held.range((time, (0, 0))..(time + 1, (0, 0))).map(|(name, ())| *name),
            );
            if due.is_empty() {
                out.fail(violation(format!(
                    "{key:?} had no timer at {time}, where nothing is due"
                )));
            }
            for name @ (_, (split, position)) in due {
                held.remove(&name);
                out.emit(Err(Fact::Released { step, split, position }));
            }
            if held.is_empty() {
                state.take();
            }
        },
    )
}

fn with_windows(
    stream: Stream<Padded>,
    shape: Shape,
    published_log: &PublishedLog,
) -> Stream<Padded> {
    let (rest, copies) = stream.fork::<Padded, Item>(|padded, rest, copies| {
        copies.emit(padded.0);
        rest.emit(padded);
    });
    let windows = match shape {
        Shape::Sliding { size, slide, .. } => {
            Windows::sliding(Duration::from_millis(size), Duration::from_millis(slide))
        }
        Shape::Session { gap } => {
            Windows::session(Duration::from_millis(gap), |count, later| *count += later)
        }
    };
    let keyed = copies.key_by(|item| &item.key);
    let (time, add) = (|item: &Item| item.time, |count: &mut u64, _: &Item| *count += 1);
    let (counts, late) = if let Shape::Sliding { by_pane: true, .. } = shape {
        let (counts, late) =
            keyed.aggregate("window", windows, time, add, |sum, more| *sum += more);
        (counts, late.map(|_| Fact::Late))
    } else {
        let (counts, late) = keyed.window("window", windows, time, add);
        (counts, late.map(|_| Fact::Late))
    };
    // A second window shows whether time ever runs ahead of the first one's results.
    let (counts, again) =
        counts.fork::<Fact, (i64, u64)>(|(key, Window { start, end }, count), facts, again| {
            facts.emit(Fact::Window { key, start, end, count });
            again.emit((end - 1, count));
        });
    let windows = Windows::tumbling(Duration::from_millis(TOTAL_MILLISECONDS as u64));
    let (totals, late_counts) = again.key_by_value(|_| ()).window(
        "total",
        windows,
        |(time, _)| *time,
        |total, (_, count)| *total += count,
    );
    counts.sink("windows", published_log.sink("windows"));
    totals
        .map(|((), window, count)| Fact::Total { start: window.start, count })
        .sink("totals", published_log.sink("totals"));
    late.sink("late", published_log.sink("late"));
    late_counts.map(|_| Fact::Late).sink("late counts", published_log.sink("late counts"));
    rest
}

/// Emits cursors, each of which the next operator turns into a burst of items.
struct Bursts {
    script: Arc<Script>,
    splits: Vec<Cursor>,
}

impl Source for Bursts {
    type Record = Cursor;
    type Split = Cursor;
    type Reader = Self;

    fn splits(&self, restored: Option<Vec<Cursor>>) -> Result<Vec<Cursor>> {
        Ok(restored.unwrap_or_else(|| self.splits.clone()))
    }

    fn open(&self, splits: Vec<Cursor>, _: &TaskInfo) -> Result<Self> {
        Ok(Self { script: self.script.clone(), splits })
    }
}

impl SourceReader for Bursts {
    type Record = Cursor;
    type Split = Cursor;

    fn poll(&mut self, out: &mut Out<'_, Cursor>, _: &mut Context<'_>) -> Result<SourceStatus> {
        while out.has_room() {
            self.splits.retain(|&(split, position)| position < self.script.splits[split].len());
            let Some(cursor) =
                self.splits.iter_mut().min_by_key(|(split, position)| position + split * 3)
            else {
                return Ok(SourceStatus::Finished);
            };
            out.emit(*cursor);
            cursor.1 += self.script.burst;
        }
        Ok(SourceStatus::Active)
    }

    fn positions(&self) -> Vec<Cursor> {
        self.splits.clone()
    }

    fn watermark(&self) -> Watermark {
        let slowest = self.splits.iter().map(|&(_, position)| position as i64 - DISORDER).min();
        slowest.map_or(Watermark::Idle, Watermark::At)
    }
}
