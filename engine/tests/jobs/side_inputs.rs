//! Side inputs.

use std::collections::BTreeMap;

use resurge::Dataflow;
use resurge::testing::{TestJob, TestSink, TestSource, simulate};

use crate::support::{ms, with_seeds};

#[derive(Default)]
struct Prices {
    rises: TestSource<(u8, u64)>,
    items: TestSource<u8>,
    priced: TestSink<(u8, u64)>,
}

impl Prices {
    fn flow(&self, awaited: usize) -> Dataflow {
        let flow = Dataflow::new("prices");
        let raise =
            |prices: &mut BTreeMap<u8, u64>, (item, by)| *prices.entry(item).or_default() += by;
        let prices = flow.side_input("rises", self.rises.clone(), raise);
        let mut prices = prices.wait_until(move |prices| prices.len() >= awaited);
        flow.source("items", self.items.clone())
            .rebalance()
            .map(move |item| (item, prices.get()[&item]))
            .sink("priced", self.priced.clone());
        flow
    }
}

#[test]
fn records_wait_for_the_first_updates_and_every_task_has_the_value_after_a_rescale() {
    let prices = Prices::default();
    let mut job = TestJob::start(prices.flow(2)).unwrap();
    prices.items.push(1);
    prices.rises.push((1, 10));
    job.run().unwrap();
    assert_eq!(prices.priced.take(), []);
    [(1, 5), (2, 1)].into_iter().for_each(|rise| prices.rises.push(rise));
    job.run().unwrap();
    assert_eq!(prices.priced.take(), [(1, 15)]);

    // A job that has been ready once does not wait again.
    job.restart(prices.flow(100), 4, ms(1)).unwrap();
    (0..20).for_each(|_| prices.items.push(1));
    prices.items.end();
    job.run().unwrap();
    assert_eq!(prices.priced.take(), [(1, 15); 20]);
    assert!(job.has_finished(), "the side input has not ended, and need not");
}

#[test]
fn a_table_is_read_whole_and_each_update_counts_once_through_crashes() {
    with_seeds(|seed| {
        let rises = TestSource::from_iter((0..200).map(|n| (n % 4, u64::from(n))));
        let prices = Prices { rises, items: (0..4).collect(), ..Prices::default() };
        let simulated = simulate(seed, || prices.flow(usize::MAX)).unwrap();
        assert_eq!(prices.priced.take_sorted(), [(0, 4900), (1, 4950), (2, 5000), (3, 5050)]);
        simulated
    });
}

#[test]
fn a_simulation_whose_main_input_has_not_ended_says_so() {
    let error = simulate(0, || Prices::default().flow(0)).unwrap_err();
    assert!(error.to_string().ends_with("the job does not come to an end"), "{error}");
}
