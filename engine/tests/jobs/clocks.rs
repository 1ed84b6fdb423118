//! Wall-clock timers, early results, late records in sessions, and time that is held back.

use resurge::testing::{TestJob, TestSink, TestSource, simulate};
use resurge::{Dataflow, JobEvent, Throttle, TimeDomain, Window, Windows};

use crate::support::{ms, with_seeds};

/// Each order times out 100 ms after it was opened, unless it is closed first.
struct Orders {
    events: TestSource<(u64, bool)>,
    timed_out: TestSink<(u64, i64)>,
    throttle: Throttle,
}

impl Orders {
    fn new() -> Self {
        Self {
            events: TestSource::new(),
            timed_out: TestSink::new(),
            throttle: Throttle::unlimited(),
        }
    }

    fn flow(&self) -> Dataflow {
        let flow = Dataflow::new("orders");
        flow.source("events", self.events.clone())
            .key_by(|(order, _)| order)
            .throttle(self.throttle.clone())
            .process_with_timers::<i64, (u64, i64)>(
                "deadlines",
                |deadline, timers, (_, opens), _| match deadline.take() {
                    Some(time) if !opens => timers.cancel_wall(time),
                    _ => timers.set_wall(*deadline.or_insert_with(|| timers.wall_time() + 100)),
                },
                |order, deadline, timers, time, out| {
                    assert_eq!(
                        (timers.firing(), deadline.take()),
                        (Some(TimeDomain::Wall), Some(time))
                    );
                    out.emit((*order, timers.wall_time()));
                },
            )
            .sink("timed out", self.timed_out.clone());
        flow
    }
}

#[test]
fn a_wall_clock_timer_fires_at_its_time_with_no_record_and_no_watermark() {
    let orders = Orders::new();
    let mut job = TestJob::start(orders.flow()).unwrap();
    [(1, true), (2, true)].into_iter().for_each(|event| orders.events.push(event));
    job.advance_clock(ms(30)).unwrap();
    [(2, false), (3, true)].into_iter().for_each(|event| orders.events.push(event));
    job.advance_clock(ms(69)).unwrap();
    assert_eq!(orders.timed_out.take(), []);
    job.advance_clock(ms(1000)).unwrap();
    assert_eq!(orders.timed_out.take(), [(1, 100), (3, 130)]);
}

#[test]
fn an_overdue_timer_waits_for_the_restored_record_that_cancels_it() {
    let orders = Orders::new();
    let mut job = TestJob::start(orders.flow()).unwrap();
    (0..50).for_each(|order| orders.events.push((order, true)));
    job.run().unwrap();
    orders.throttle.set(Some(0));
    (1..50).for_each(|order| orders.events.push((order, false)));
    job.run().unwrap();
    job.restart(orders.flow(), 3, ms(5000)).unwrap();
    job.advance_clock(ms(20)).unwrap();
    assert_eq!(orders.timed_out.take(), [], "the backlog is still there");
    orders.throttle.set(None);
    job.advance_clock(ms(20)).unwrap();
    assert!(matches!(orders.timed_out.take()[..], [(0, 5020..=5040)]));
}

#[test]
fn the_end_of_input_fires_each_wall_clock_timer_once_even_one_that_repeats() {
    let (keys, fired, flow) =
        (TestSource::from_iter([1_u8]), TestSink::new(), Dataflow::new("ticks"));
    flow.source("keys", keys)
        .key_by(|key| key)
        .process_with_timers::<(), (bool, i64)>(
            "ticks",
            |_, timers, _, _| {
                timers.set_wall(50);
                timers.set(70);
            },
            |_, _, timers, time, out| {
                out.emit((timers.firing() == Some(TimeDomain::Wall), time));
                timers.set_wall(time + 1);
            },
        )
        .sink("fired", fired.clone());
    let mut job = TestJob::start(flow).unwrap();
    job.run().unwrap();
    assert!(job.has_finished());
    assert_eq!(fired.take(), [(false, 70), (true, 50)]);
}

type Count = (u8, Window, u64, bool);

fn counts(events: &TestSource<(u8, i64)>, out: &TestSink<Count>, is_early: bool) -> Dataflow {
    let (flow, windows) = (Dataflow::new("counts"), Windows::tumbling(ms(1000)));
    let keyed = flow.source("events", events.clone()).key_by(|(key, _)| key);
    let (time, add) = (|it: &(u8, i64)| it.1, |count: &mut u64, _: &(u8, i64)| *count += 1);
    let (counts, late) = if is_early {
        keyed.window_early("count", windows, ms(10), time, add)
    } else {
        let (counts, late) = keyed.window("count", windows, time, add);
        (counts.map(|(key, window, count)| (key, window, count, true)), late)
    };
    counts.sink("counts", out.clone());
    late.sink("late", TestSink::new());
    flow
}

#[test]
fn early_results_come_for_keys_with_news_and_can_be_switched_off_with_timers_set() {
    let (events, out, window) =
        (TestSource::new(), TestSink::new(), Window { start: 0, end: 1000 });
    let mut job = TestJob::start(counts(&events, &out, true)).unwrap();
    [(1, 5), (1, 6), (2, 7)].into_iter().for_each(|event| events.push(event));
    job.advance_clock(ms(25)).unwrap();
    assert_eq!(out.take_sorted(), [(1, window, 2, false), (2, window, 1, false)]);
    events.push((2, 8));
    job.advance_clock(ms(5)).unwrap();
    assert_eq!(out.take(), [(2, window, 2, false)]);

    // The timer's time on the wall clock lies after the window's end in event time.
    job.advance_clock(ms(2000)).unwrap();
    events.push((1, 9));
    job.run().unwrap();
    job.restart(counts(&events, &out, false), 2, ms(100)).unwrap();
    job.run().unwrap();
    assert_eq!(out.take(), []);
    events.advance_to(1000);
    job.run().unwrap();
    assert_eq!(out.take_sorted(), [(1, window, 3, true), (2, window, 2, true)]);
}

#[test]
fn through_crashes_a_windows_early_results_only_grow_and_its_final_one_comes_last() {
    with_seeds(|seed| {
        let (events, out) = (TestSource::new(), TestSink::new());
        for time in 0..300 {
            events.advance_to(time * 10);
            events.push((time as u8 % 2, time * 10));
        }
        events.end();
        let simulated = simulate(seed, || counts(&events, &out, true)).unwrap();
        let mut results = out.take();
        results.sort_by_key(|(key, window, ..)| (*key, *window));
        let by_window = Vec::from_iter(results.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)));
        assert!(by_window.len() == 6 && results.len() > 6);
        for results in by_window {
            let (last, early) = results.split_last().unwrap();
            assert!(matches!(last, (.., 50, true)) && early.iter().all(|it| !it.3), "{results:?}");
            assert!(results.is_sorted_by_key(|it| it.2), "{results:?}");
        }
        simulated
    });
}

#[test]
fn a_record_behind_the_watermark_joins_an_open_session_only_if_that_is_asked_for() {
    for (admits, session, late_times) in
        [(false, (100, 2), &[80, 95, 103][..]), (true, (95, 4), &[80])]
    {
        let (times, sessions, late) = (TestSource::new(), TestSink::new(), TestSink::new());
        let windows = Windows::session(ms(10), |count: &mut u64, later| *count += later);
        let (flow, windows) =
            (Dataflow::new("visits"), if admits { windows.admit_late() } else { windows });
        let keyed = flow.source("times", times.clone()).key_by_value(|_: &i64| ());
        let (counts, behind) = keyed.window("visit", windows, |time| *time, |count, _| *count += 1);
        counts.map(|((), window, count)| (window.start, count)).sink("sessions", sessions.clone());
        behind.sink("late", late.clone());
        [100, 108].into_iter().for_each(|time| times.push(time));
        times.advance_to(110);
        [80, 95, 103].into_iter().for_each(|time| times.push(time));
        times.end();
        TestJob::start(flow).unwrap().run().unwrap();
        assert_eq!((sessions.take(), &late.take()[..]), (vec![session], late_times));
    }
}

#[test]
fn a_silent_input_that_stops_the_timers_is_named_once_and_an_untimed_one_stops_none() {
    for is_timed in [true, false] {
        let (data, control, fired) = (TestSource::<i64>::new(), TestSource::new(), TestSink::new());
        let flow = Dataflow::new("held back");
        let control = match is_timed {
            true => flow.source("control", control),
            false => flow.untimed_source("control", control),
        };
        flow.source("data", data.clone())
            .union(control.rebalance())
            .key_by(|time| time)
            .process_with_timers::<(), i64>(
                "alerts",
                |_, timers, time, _| timers.set(time),
                |_, _, _, time, out| out.emit(time),
            )
            .sink("fired", fired.clone());
        let mut job = TestJob::start(flow).unwrap();
        data.push(5);
        data.advance_to(9);
        job.advance_clock(ms(60_000)).unwrap();
        let warnings = job.take_events().into_iter().filter_map(|event| match event {
            JobEvent::TimeHeldBack { operator, sources, .. } => {
                Some(format!("{operator} {sources:?}"))
            }
            _ => None,
        });
        let expected = if is_timed {
            (vec![r#"alerts ["control"]"#.into()], vec![])
        } else {
            (vec![], vec![5])
        };
        assert_eq!((Vec::<String>::from_iter(warnings), fired.take()), expected);
    }
}

#[test]
fn at_the_end_of_input_each_event_timer_can_still_cancel_its_keys_time_out() {
    let (flow, timed_out) = (Dataflow::new("many"), TestSink::new());
    flow.source("keys", TestSource::from_iter(0..10_000_u32))
        .key_by(|key| key)
        .process_with_timers::<(), u32>(
            "ends",
            |_, timers, key, _| {
                timers.set_wall(50);
                if key > 0 {
                    timers.set(70);
                }
            },
            |key, _, timers, _, out| match timers.firing() {
                Some(TimeDomain::Wall) => out.emit(*key),
                _ => timers.cancel_wall(50),
            },
        )
        .sink("timed out", timed_out.clone());
    TestJob::start(flow).unwrap().run().unwrap();
    assert_eq!(timed_out.take(), [0]);
}
