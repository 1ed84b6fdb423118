//! State that expires.

use resurge::connectors::Discard;
use resurge::testing::{TestJob, TestSink, TestSource};
use resurge::{Dataflow, ErrorKind, Out, State, Windows};

use crate::support::{config, ms, total, until};

/// A key, a time, and whether the record writes.
type Event = (u64, i64, bool);

#[derive(Clone, Copy)]
enum Expires {
    Never,
    ByWall,
    ByEvent,
}

/// Emits how many writes each record's key has had. The lifetime is 100 ms.
fn counts(events: &TestSource<Event>, out: &TestSink<u64>, expires: Expires) -> Dataflow {
    let count = |count: &mut State<'_, u64>, (_, _, writes): Event, out: &mut Out<'_, u64>| {
        if writes {
            *count.or_default() += 1;
        }
        out.emit(count.get().copied().unwrap_or(0));
    };
    let flow = Dataflow::new("counts");
    let keyed = flow.source("events", events.clone()).key_by(|(key, ..)| key);
    let counts = match expires {
        Expires::Never => keyed.process("count", count),
        Expires::ByWall => keyed.expire_after(ms(100)).process("count", count),
        Expires::ByEvent => {
            keyed.expire_after_event_time(ms(100), |it| it.1).process("count", count)
        }
    };
    counts.sink("out", out.clone());
    flow
}

#[test]
fn a_write_keeps_state_alive_on_the_wall_clock_and_a_read_or_a_restart_does_not() {
    let (events, out) = (TestSource::new(), TestSink::new());
    let mut job = TestJob::start(counts(&events, &out, Expires::ByWall)).unwrap();
    for (writes, then) in [(true, 99), (true, 99), (false, 1), (false, 0), (true, 60)] {
        events.push((1, 0, writes));
        job.advance_clock(ms(then)).unwrap();
    }
    assert_eq!(out.take(), [1, 2, 2, 0, 1]);
    job.restart(counts(&events, &out, Expires::ByWall), 2, ms(39)).unwrap();
    assert_eq!(job.state("count", &1_u64, |count: &u64| *count).unwrap(), Some(1));
    job.advance_clock(ms(1)).unwrap();
    assert_eq!(job.state("count", &1_u64, |count: &u64| *count).unwrap(), None);
}

#[test]
fn in_event_time_the_records_own_time_decides_with_or_without_a_watermark() {
    let (events, out) = (TestSource::new(), TestSink::new());
    let mut job = TestJob::start(counts(&events, &out, Expires::ByEvent)).unwrap();
    [1000, 1099, 1050, 1198, 1298].into_iter().for_each(|time| events.push((1, time, true)));
    events.advance_to(1397);
    job.advance_clock(ms(9000)).unwrap();
    assert_eq!(out.take(), [1, 2, 3, 4, 1]);
    assert_eq!(job.state("count", &1_u64, |count: &u64| *count).unwrap(), Some(1));
    events.advance_to(1398);
    job.run().unwrap();
    assert_eq!(job.state("count", &1_u64, |count: &u64| *count).unwrap(), None);
}

#[test]
fn a_restart_does_not_turn_the_event_time_of_expiry_back() {
    let (events, out) = (TestSource::new(), TestSink::new());
    let mut job = TestJob::start(counts(&events, &out, Expires::ByEvent)).unwrap();
    events.push((1, 1000, true));
    // The sweep at the first of these is the last for half a lifetime.
    for time in [1090, 1100] {
        events.advance_to(time);
        job.run().unwrap();
    }
    let flow = Dataflow::new("counts");
    flow.untimed_source("events", events)
        .key_by(|(key, ..)| key)
        .expire_after_event_time(ms(100), |it| it.1)
        .process::<u64, u64>("count", |_, _, _| {})
        .sink("out", out);
    job.restart(flow, 2, ms(1)).unwrap();
    assert_eq!(job.state("count", &1_u64, |count: &u64| *count).unwrap(), None);
}

#[test]
fn state_from_before_the_expiry_gets_a_whole_lifetime() {
    let (events, out) = (TestSource::new(), TestSink::new());
    let mut job = TestJob::start(counts(&events, &out, Expires::Never)).unwrap();
    events.push((1, 0, true));
    job.run().unwrap();
    job.restart(counts(&events, &out, Expires::ByWall), 1, ms(1000)).unwrap();
    job.advance_clock(ms(99)).unwrap();
    assert_eq!(job.state("count", &1_u64, |count: &u64| *count).unwrap(), Some(1));
    job.advance_clock(ms(1)).unwrap();
    assert_eq!(job.state("count", &1_u64, |count: &u64| *count).unwrap(), None);
}

#[test]
fn a_timer_finds_the_state_of_its_own_time_after_any_outage_and_keeps_none_alive() {
    let (keys, found) = (TestSource::new(), TestSink::new());
    let describe = || {
        let flow = Dataflow::new("timers");
        flow.source("keys", keys.clone())
            .key_by(|key: &u8| key)
            .expire_after(ms(100))
            .process_with_timers::<(), (i64, bool)>(
                "repeat",
                |state, timers, _, _| {
                    state.set(());
                    timers.set_wall(60);
                },
                |_, state, timers, time, out| {
                    out.emit((time, state.get().is_some()));
                    timers.set_wall(time * 2);
                },
            )
            .sink("found", found.clone());
        flow
    };
    let mut job = TestJob::start(describe()).unwrap();
    keys.push(1);
    job.run().unwrap();
    job.restart(describe(), 1, ms(200)).unwrap();
    job.run().unwrap();
    assert_eq!(found.take(), [(60, true), (120, false)]);
}

#[test]
fn expired_keys_leave_the_memory_and_the_store_with_no_further_record() {
    for state_memory in [0, 1 << 30] {
        let (events, out, dir) = (TestSource::new(), TestSink::new(), tempfile::tempdir().unwrap());
        (0..30_000).for_each(|key| events.push((key, 0, true)));
        let config = config(dir.path(), 2).state_memory(state_memory);
        let job = counts(&events, &out, Expires::ByEvent).start(config).unwrap();
        until(|| job.stats().processed_records == 30_000);
        assert!(job.checkpoint().unwrap().state_bytes > 30_000 * 16);
        let was_in_memory = total(&job.metrics(), "state_keys") == 30_000.0;
        assert_eq!(was_in_memory, state_memory > 0);
        events.advance_to(100);
        assert!((0..2000).any(|_| job.checkpoint().unwrap().state_bytes == 0));
        until(|| total(&job.metrics(), "state_keys") == 0.0);
        assert_eq!(total(&job.metrics(), "watermark_seconds{stage=\"count\""), 0.2);
    }
}

#[test]
fn an_expiry_that_would_be_ignored_is_refused() {
    let describe = |mistake: u8| {
        let flow = Dataflow::new("mistakes");
        let keyed = |name| flow.source(name, TestSource::<i64>::new()).key_by(|time| time);
        let expiring = keyed("times").expire_after(ms(mistake.into()));
        match mistake {
            0 => expiring.fold("zero", |_: &mut (), _| {}).sink("out", Discard::new()),
            1 => expiring
                .connect(keyed("other"))
                .fold("half", |_: &mut (), _| {})
                .sink("out", Discard::new()),
            _ => {
                let (all, late) = expiring.window(
                    "window",
                    Windows::tumbling(ms(5)),
                    |it| *it,
                    |_: &mut (), _| {},
                );
                all.sink("out", Discard::new());
                late.sink("late", Discard::new());
            }
        }
        flow
    };
    for mistake in 0..3 {
        let error = TestJob::start(describe(mistake)).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains("expire"),
            "{error}"
        );
    }
}
