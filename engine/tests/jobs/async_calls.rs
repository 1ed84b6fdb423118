//! The async operator, with calls that the test answers.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::io;
use std::sync::{Arc, Mutex};

use resurge::testing::{TestJob, TestSink, TestSource};
use resurge::{AsyncCalls, Dataflow, RetryPolicy};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::support::ms;

type Answerer = oneshot::Sender<io::Result<&'static str>>;

#[derive(Clone, Default)]
struct Service {
    numbers: TestSource<u16>,
    answered: TestSink<(u64, String)>,
    waiting: Arc<Mutex<BTreeMap<u64, Answerer>>>,
}

impl Service {
    /// Records travel as `N`.
    fn flow<N>(&self, calls: AsyncCalls) -> Dataflow
    where
        N: Copy + From<u16> + Into<u64> + Serialize + DeserializeOwned + 'static,
    {
        let (flow, waiting) = (Dataflow::new("calls"), self.waiting.clone());
        let call = move |number: &N| {
            let (sender, answer) = oneshot::channel();
            waiting.lock().unwrap().insert((*number).into(), sender);
            async { answer.await.unwrap() }
        };
        flow.source("numbers", self.numbers.clone())
            .map(N::from)
            .flat_map_async::<(u64, String), _, _, _>(
                "calls",
                calls,
                call,
                |number, answer, out| {
                    let kind = |error: resurge::Error| {
                        error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind()
                    };
                    out.emit((
                        number.into(),
                        answer.map_or_else(|it| kind(it).to_string(), Into::into),
                    ));
                },
            )
            .sink("answered", self.answered.clone());
        flow
    }

    /// The calls whose futures have not been dropped.
    fn in_flight(&self) -> Vec<u64> {
        let waiting = self.waiting.lock().unwrap();
        waiting
            .iter()
            .filter(|(_, sender)| !sender.is_closed())
            .map(|(number, _)| *number)
            .collect()
    }

    fn answer(&self, number: u64, answer: io::Result<&'static str>) {
        self.waiting.lock().unwrap().remove(&number).unwrap().send(answer).unwrap();
    }
}

#[test]
fn calls_keep_to_their_limit_and_answers_come_out_in_the_order_of_the_records() {
    let service = Service::default();
    let mut job = TestJob::start(service.flow::<u16>(AsyncCalls::new(3))).unwrap();
    (0..9).for_each(|number| service.numbers.push(number));
    job.run().unwrap();
    assert_eq!(service.in_flight(), [0, 1, 2]);
    service.answer(2, Ok("c"));
    service.answer(1, Ok("b"));
    job.run().unwrap();
    assert_eq!((service.in_flight(), service.answered.take()), (vec![0, 3, 4], vec![]));
    service.answer(0, Ok("a"));
    job.run().unwrap();
    assert_eq!(
        service.answered.take(),
        [(0, "a"), (1, "b"), (2, "c")].map(|it| (it.0, it.1.into()))
    );
}

#[test]
fn a_call_is_dropped_at_its_time_out_and_retried_until_the_last_error_is_given() {
    let (service, policy) = (Service::default(), RetryPolicy::new(2).backoff(ms(10), ms(10)));
    let calls = AsyncCalls::new(2).timeout(ms(100)).retries(policy);
    let mut job = TestJob::start(service.flow::<u16>(calls)).unwrap();
    (0..2).for_each(|number| service.numbers.push(number));
    job.advance_clock(ms(100)).unwrap();
    assert_eq!(service.in_flight(), [0_u64; 0]);
    job.advance_clock(ms(10)).unwrap();
    service.answer(0, Err(io::ErrorKind::ConnectionReset.into()));
    job.advance_clock(ms(10)).unwrap();
    service.answer(0, Ok("at last"));
    job.advance_clock(ms(199)).unwrap();
    assert_eq!(service.answered.take(), [(0, "at last".into())]);
    job.advance_clock(ms(1)).unwrap();
    assert_eq!(service.answered.take(), [(1, "timed out".into())]);
}

#[test]
fn a_checkpoint_waits_for_no_call_and_a_changed_program_makes_the_unanswered_ones_again() {
    let service = Service::default();
    let mut job = TestJob::start(service.flow::<u16>(AsyncCalls::new(10))).unwrap();
    (0..3).for_each(|number| service.numbers.push(number));
    job.run().unwrap();
    service.answer(0, Ok("kept"));
    service.answer(2, Ok("lost"));
    job.run().unwrap();
    job.restart(service.flow::<u64>(AsyncCalls::new(10)), 2, ms(1)).unwrap();
    job.run().unwrap();
    assert_eq!(service.in_flight(), [1, 2]);
    [1, 2].into_iter().for_each(|number| service.answer(number, Ok("again")));
    job.run().unwrap();
    let expected = [(0, "kept"), (1, "again"), (2, "again")];
    assert_eq!(service.answered.take(), expected.map(|it| (it.0, it.1.into())));
}
