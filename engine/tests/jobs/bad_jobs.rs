use std::fs;

use resurge::connectors::{Discard, Generator};
use resurge::{Config, Dataflow, Error, ErrorKind};

use crate::support::Sums;

fn refusal(flow: Dataflow, config: Config, kind: ErrorKind, words: &str) -> Error {
    let error = flow.start(config).and_then(|job| job.wait()).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    error
}

#[test]
fn too_little_memory_names_the_figure_and_that_figure_is_enough() {
    let sums = Sums::new();
    let least = sums.flow("sum").least_memory(&sums.config(8));
    refusal(sums.flow("sum"), sums.config(8).memory(least - 1), ErrorKind::Config, "7.0 MiB");
    sums.finish(sums.config(8).memory(least));
}

#[test]
fn a_second_job_on_the_same_state_is_turned_away() {
    let sums = Sums::new();
    let _first = sums.start(sums.config(1));
    refusal(sums.flow("sum"), sums.config(1), ErrorKind::Locked, "state");
}

#[test]
fn state_that_the_job_cannot_match_is_refused_by_name() {
    let sums = Sums::new();
    sums.crash_busy(2);
    refusal(sums.flow("total"), sums.config(2), ErrorKind::Mismatch, "\"sum\"");
    sums.finish(sums.config(2));
}

#[test]
fn a_damaged_file_stops_the_job_by_name_and_nothing_is_deleted() {
    let sums = Sums::new();
    sums.crash_busy(2);
    sums.lift_throttle();
    let files: Vec<_> = fs::read_dir(sums.state()).unwrap().map(|entry| entry.unwrap()).collect();
    let mut damaged = 0;
    for file in files.iter().filter(|file| file.metadata().is_ok_and(|file| file.len() > 0)) {
        let (good, name) =
            (fs::read(file.path()).unwrap(), file.file_name().into_string().unwrap());
        let mut flipped = good.clone();
        flipped[20] ^= 1;
        for bad in [&good[..good.len() - 1], &flipped] {
            fs::write(file.path(), bad).unwrap();
            assert!(resurge::verify(sums.state()).is_err());
            refusal(sums.flow("sum"), sums.config(3), ErrorKind::Damaged, &name);
        }
        fs::write(file.path(), good).unwrap();
        damaged += 1;
    }
    assert!(damaged >= 4, "the manifest, state, and two tasks' records");
    sums.finish(sums.config(3));
}

#[test]
fn a_panic_becomes_an_error_that_names_its_stage() {
    let flow = Dataflow::new("panics");
    flow.source("numbers", Generator::new(100, |number| number))
        .key_by(|number| number)
        .fold("fussy", |_: &mut (), number| assert!(number != 13, "unlucky"))
        .sink("out", Discard::new());
    refusal(flow, Config::default(), ErrorKind::Panic, "\"fussy\" panicked: unlucky");
}

#[test]
fn a_stream_without_a_sink_and_a_repeated_name_are_refused() {
    let flow = Dataflow::new("dangling");
    drop(flow.source("numbers", Generator::new(1, |number| number)));
    refusal(flow, Config::default(), ErrorKind::Config, "leads to no sink");
    let flow = Dataflow::new("twins");
    flow.source("twin", Generator::new(1, |number| number)).sink("twin", Discard::new());
    refusal(flow, Config::default(), ErrorKind::Config, "\"twin\"");
}

#[test]
fn a_record_over_the_limit_is_refused_without_being_stored() {
    struct Huge;
    impl resurge::Record for Huge {
        type View<'a> = ();

        fn encode((): &(), to: &mut resurge::Encoder<'_>) -> resurge::Result<()> {
            (0..=resurge::MAX_RECORD_BYTES >> 12).for_each(|_| to.put(&[0; 1 << 12]));
            Ok(())
        }

        fn decode(_: &[u8]) -> resurge::Result<()> {
            Ok(())
        }
    }
    let flow = Dataflow::new("huge");
    let numbers = flow.source("numbers", Generator::new(1, |number| number));
    numbers.flat_map::<Huge>(|_, out| out.emit(())).rebalance().sink("out", Discard::new());
    refusal(flow, Config::default(), ErrorKind::Input, "limit of 1 GiB");
}
