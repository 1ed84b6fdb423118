//! A stored sample of each kind of state that came with format 2. Never change it or its job.

use std::ops::Range;
use std::path::{Path, PathBuf};

use resurge::connectors::Discard;
use resurge::testing::TestSource;
use resurge::{CheckpointMode, Dataflow, Job, List, Map, Stream, TimeDomain, Windows};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::stored::copy_of;
use crate::support::{Collect, config, ms, until};

/// A key and a time.
type Event = (u64, i64);

/// The sample's two checkpoints come after the first two of these.
const PHASES: [Range<i64>; 3] = [0..300, 300..320, 320..400];
const HOUR: u64 = 3_600_000;

/// Each phase has a wider `N`, so that stored shapes are read too.
#[derive(Default, Serialize, Deserialize)]
struct Tally<N> {
    times: Vec<N>,
}

fn events(times: Range<i64>) -> impl Iterator<Item = Event> {
    times.map(|time| (time as u64 % if time < 300 { 7 } else { 3 }, time))
}

/// Each operator keeps all that it has seen, and emits that only when the input ends.
fn describe<N>(source: &TestSource<Event>, out: &Collect<String>) -> Dataflow
where
    N: From<u16> + Default + Serialize + DeserializeOwned + 'static,
{
    let flow = Dataflow::new("stored kinds");
    let factors =
        flow.side_input("factors", TestSource::from_iter([2, 3]), |sum: &mut i64, it| *sum += it);
    let mut factor = factors.wait_until(|sum| *sum == 5);
    let branches: [_; 8] = flow.source("events", source.clone()).tee();
    let [list, map, json, tally, timers, panes, left, right] =
        branches.map(|branch| branch.key_by_value(|(key, _)| *key));
    let time = |event: &Event| event.1;

    let list = list.expire_after_event_time(ms(HOUR), time).process_to_end::<List<i64>, _>(
        "list",
        |list, (_, time), _| {
            let list = list.or_default();
            list.push(time);
            if time % 5 == 0 {
                list.pop_front();
            }
        },
        |key, list, out| out.emit(format!("list {key} {list:?}")),
    );
    let map = map.process_to_end::<Map<i64, i64>, _>(
        "map",
        |map, (_, time), _| {
            map.or_default().insert(time, -time);
            map.or_default().remove(&(time / 4));
        },
        |key, map, out| out.emit(format!("map {key} {map:?}")),
    );
    let json = json.process_to_end::<Value, _>(
        "described",
        move |value, (_, time), _| {
            let sum = value.get().and_then(|it| it["sum"].as_i64()).unwrap_or(0);
            value.set(json!({"sum": sum + time * factor.get(), "rest": [null, 0.5, "text"]}));
        },
        |key, value, out| out.emit(format!("described {key} {value}")),
    );
    let tally = tally.process_to_end::<Tally<N>, _>(
        "changed type",
        |tally, (_, time), _| tally.or_default().times.push((time as u16).into()),
        |key, tally, out| out.emit(format!("changed type {key} {}", json!(tally))),
    );
    let timers = timers.process_with_timers::<(), _>(
        "timers",
        |_, timers, (_, time), _| match time % 2 {
            0 => timers.set(time),
            _ => timers.set_wall(i64::MAX - time),
        },
        |key, _, timers, time, out| {
            let is_wall = timers.firing() == Some(TimeDomain::Wall);
            out.emit(format!("timer {key} {time} {is_wall}"));
        },
    );
    let (panes, late) = panes.aggregate(
        "panes",
        Windows::sliding(ms(100), ms(50)),
        time,
        |sum: &mut i64, event| *sum += event.1,
        |sum, more| *sum += more,
    );
    late.sink("late panes", Discard::new());
    let panes = panes.map(|(key, window, sum)| format!("window {key} {} {sum}", window.start));
    let (pairs, late) = left.interval_join(right, "pairs", 1..=30, time, time);
    late.sink("late pairs", Discard::new());
    let pairs =
        pairs.key_by_value(|(left, _)| left.0).fold("paired", |sum: &mut i64, (left, right)| {
            *sum += left.1 * right.1;
        });
    let pairs = pairs.map(|(key, sum)| format!("pairs {key} {sum}"));

    let all = [list, map, json, tally, timers, panes, pairs].into_iter().reduce(Stream::union);
    all.unwrap().sink("out", out.clone());
    flow
}

/// Leaves a layer from each of two programs. The second has patches.
fn store(state: &Path) {
    let (source, out) = (TestSource::new(), Collect::new());
    let run = |flow: Dataflow, phase: &Range<i64>| {
        events(phase.clone()).for_each(|event| source.push(event));
        let config = config(state, 1).retain(1).checkpoint_mode(CheckpointMode::Aligned);
        let job = flow.start(config).unwrap();
        until(|| has_read(&job, phase.end - 1));
        job.stop().unwrap();
    };
    run(describe::<u32>(&source, &out), &PHASES[0]);
    run(describe::<i64>(&source, &out), &PHASES[1]);
    assert_eq!(out.sorted(), [""; 0]);
}

fn has_read(job: &Job, time: i64) -> bool {
    let (key, _) = events(time..time + 1).next().unwrap();
    let has_time = move |map: &Map<i64, i64>| map.get(&time).is_some();
    job.state("map", &key, has_time).unwrap() == Some(true)
}

fn assert_opens(sample: &Path) {
    let finish = |state: &Path, source| {
        let out = Collect::new();
        describe::<i128>(&source, &out).start(config(state, 3)).unwrap().wait().unwrap();
        out.sorted()
    };
    let wanted = finish(tempfile::tempdir().unwrap().path(), events(0..PHASES[2].end).collect());
    assert_eq!(wanted.len(), 5 * 7 + 400 + 9 * 3 + 7 * 4);
    // What was read before is gone from the input, so it can only come from the sample.
    let unread = (0..PHASES[2].start).map(|_| (99, 0)).chain(events(PHASES[2].clone()));
    assert_eq!(finish(copy_of(sample).path(), unread.collect()), wanted);
}

#[test]
fn every_kind_of_state_of_version_2_opens() {
    assert_opens(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/v2/kinds"));
}

/// With `RESURGE_SAMPLE` naming a folder, this leaves a sample of today's format there.
#[test]
fn every_kind_of_state_that_is_stored_today_opens() {
    let scratch = tempfile::tempdir().unwrap();
    let samples =
        std::env::var_os("RESURGE_SAMPLE").map_or(scratch.path().to_owned(), PathBuf::from);
    store(&samples.join("kinds"));
    assert_opens(&samples.join("kinds"));
}
