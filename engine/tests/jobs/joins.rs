//! Interval joins, and one stream that feeds several operators.

use std::ops::RangeInclusive;

use resurge::testing::{TestJob, TestSink, TestSource, simulate};
use resurge::{Dataflow, Either, ErrorKind};

use crate::support::{ms, with_seeds};

/// A key, a time and a number.
type Event = (u8, i64, u16);

#[derive(Default)]
struct Join {
    sides: [TestSource<Event>; 2],
    pairs: TestSink<(Event, Event)>,
    late: TestSink<Event>,
}

impl Join {
    fn flow(&self, offsets: RangeInclusive<i64>) -> Dataflow {
        let flow = Dataflow::new("join");
        let side = |side: usize| {
            flow.source(&side.to_string(), self.sides[side].clone()).key_by(|it| &it.0)
        };
        let (pairs, late) = side(0).interval_join(side(1), "join", offsets, |it| it.1, |it| it.1);
        pairs.sink("pairs", self.pairs.clone());
        late.map(|(Either::Left(it) | Either::Right(it))| it).sink("late", self.late.clone());
        flow
    }
}

#[test]
fn an_interval_join_gives_the_pairs_of_a_plain_loop_through_crashes() {
    with_seeds(|seed| {
        let (mut rng, join) = (fastrand::Rng::with_seed(seed), Join::default());
        let least = rng.i64(-9..5);
        let offsets = least..=least + rng.i64(0..12);
        let [own, other] = join.sides.each_ref().map(|source| {
            let push = |number: u16| {
                let event = (rng.u8(..3), i64::from(number) + rng.i64(0..6), number);
                source.advance_to(number.into());
                source.push(event);
                event
            };
            Vec::from_iter((0..120).map(push))
        });
        join.sides.iter().for_each(TestSource::end);
        let simulated = simulate(seed, || join.flow(offsets.clone())).unwrap();
        let all = own.iter().flat_map(|own| other.iter().map(move |other| (*own, *other)));
        let mut due =
            Vec::from_iter(all.filter(|(a, b)| a.0 == b.0 && offsets.contains(&(b.1 - a.1))));
        due.sort_unstable();
        assert!(!due.is_empty() && join.late.take().is_empty());
        assert_eq!(join.pairs.take_sorted(), due);
        simulated
    });
}

#[test]
fn an_interval_join_lets_records_go_sets_late_ones_aside_and_keeps_its_offsets() {
    let join = Join::default();
    let mut job = TestJob::start(join.flow(0..=10)).unwrap();
    join.sides[0].push((1, 100, 0));
    join.sides.iter().for_each(|side| side.advance_to(110));
    job.run().unwrap();
    [(1, 109, 1), (1, 110, 2), (1, 111, 3)].into_iter().for_each(|it| join.sides[1].push(it));
    join.sides.iter().for_each(|side| side.advance_to(112));
    job.run().unwrap();
    assert_eq!(join.pairs.take(), [((1, 100, 0), (1, 110, 2))]);
    assert_eq!(join.late.take(), [(1, 109, 1)]);
    let sizes = job.take_events().into_iter().filter_map(|event| match event {
        resurge::JobEvent::CheckpointCompleted(info) => Some(info.state_bytes > 0),
        _ => None,
    });
    assert!(sizes.eq([true, false]));
    assert_eq!(job.restart(join.flow(0..=20), 1, ms(1)).unwrap_err().kind(), ErrorKind::Mismatch);
}

#[test]
fn a_tee_after_a_union_gives_each_stream_every_record() {
    let (flow, sinks) = (Dataflow::new("tee"), [(); 3].map(|()| TestSink::new()));
    let source = |name, numbers: [u8; 2]| flow.source(name, TestSource::from_iter(numbers));
    let copies: [_; 3] = source("a", [1, 2]).union(source("b", [3, 4])).tee();
    for (number, (copy, sink)) in copies.into_iter().zip(&sinks).enumerate() {
        copy.sink(&number.to_string(), sink.clone());
    }
    TestJob::start(flow).unwrap().run().unwrap();
    assert_eq!(sinks.map(|sink| sink.take_sorted()), [[1, 2, 3, 4]; 3]);
}
