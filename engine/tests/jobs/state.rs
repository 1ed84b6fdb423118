//! List and map state, through a crash and a rescale.

use std::collections::BTreeMap;

use resurge::connectors::Generator;
use resurge::{Dataflow, State, Throttle};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::{Collect, config, until};

const RECORDS: u64 = 200_000;
const KEYS: u64 = 100;

/// Each key's state at the end of a job that was checkpointed with two tasks and finished with three.
fn final_states<S>(change: fn(&mut State<'_, S>, u64)) -> Vec<(u64, S)>
where
    S: Clone + Ord + Send + Serialize + DeserializeOwned + 'static,
{
    let (dir, out) = (tempfile::tempdir().unwrap(), Collect::<(u64, S)>::new());
    let throttle = Throttle::per_second(10_000);
    let start = |parallelism| {
        let flow = Dataflow::new("collections");
        flow.source("numbers", Generator::new(RECORDS, |number| number))
            .key_by_value(|number| number % KEYS)
            .throttle(throttle.clone())
            .process_to_end::<S, (u64, S)>(
                "collect",
                move |state, number, _| change(state, number),
                |key, state, out| out.emit((key, state)),
            )
            .sink("out", out.clone());
        flow.start(config(dir.path(), parallelism)).unwrap()
    };
    let job = start(2);
    // The second checkpoint must hold changes made in place to what the first one saved.
    for _ in 0..2 {
        let before = job.stats().processed_records;
        until(|| job.stats().processed_records > before + 500);
        assert!(job.checkpoint().unwrap().state_bytes > 0);
    }
    drop(job);
    assert!(out.sorted().is_empty(), "the job had finished");
    throttle.set(None);
    start(3).wait().unwrap();
    out.sorted()
}

#[test]
fn a_list_keeps_each_element_once_and_in_order() {
    let lists = final_states::<Vec<(usize, u64)>>(|list, number| {
        list.push((list.elements().len(), number));
    });
    assert!(lists.iter().map(|(key, _)| *key).eq(0..KEYS));
    for (key, list) in lists {
        let (places, mut numbers): (Vec<_>, Vec<_>) = list.into_iter().unzip();
        assert!(places.into_iter().eq(0..numbers.len()));
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq((key..RECORDS).step_by(KEYS as usize)));
    }
}

#[test]
fn a_map_keeps_its_entries_and_goes_with_the_last_one() {
    const COUNT: u64 = u64::MAX;
    // Each name is switched an even number of times. Only the even keys hold a count as well.
    let maps = final_states::<BTreeMap<u64, u64>>(|map, number| {
        let name = number / KEYS % 5;
        if map.remove(&name).is_none() {
            assert_eq!(map.insert(name, number), None);
        }
        if number.is_multiple_of(2) {
            let count = map.lookup(&COUNT).copied();
            assert_eq!(map.insert(COUNT, count.unwrap_or(0) + 1), count);
        }
    });
    let counted = |key| (key, BTreeMap::from([(COUNT, RECORDS / KEYS)]));
    assert_eq!(maps, (0..KEYS).step_by(2).map(counted).collect::<Vec<_>>());
}

#[test]
fn a_state_that_has_outgrown_one_table_per_group_survives_a_rescale() {
    const KEYS: u64 = 1_600_000;
    let (dir, out) = (tempfile::tempdir().unwrap(), Collect::<u64>::new());
    let throttle = Throttle::unlimited();
    let start = |parallelism| {
        let flow = Dataflow::new("many keys");
        let hold = throttle.clone();
        flow.source("numbers", Generator::new(2 * KEYS, |number| number))
            .key_by_value(|number| number % KEYS)
            .throttle(throttle.clone())
            .fold("sum", move |sum: &mut u64, number| {
                if number == KEYS + KEYS / 4 {
                    hold.set(Some(0));
                }
                *sum += number;
            })
            .flat_map::<u64>(|(key, sum), out| {
                if sum != 2 * key + KEYS || key % 100_000 == 0 {
                    out.emit(key);
                }
            })
            .sink("wrong keys and a sample", out.clone());
        flow.start(config(dir.path(), parallelism)).unwrap()
    };
    let job = start(1);
    until(|| job.stats().processed_records > KEYS + KEYS / 4);
    assert!(!job.checkpoint().unwrap().finished);
    drop(job);
    throttle.set(None);
    start(3).wait().unwrap();
    assert_eq!(out.sorted(), Vec::from_iter((0..KEYS).step_by(100_000)));
}
