use std::path::Path;
use std::process::Command;

use resurge::testing::{TestJob, TestSource, simulate};
use resurge::{Dataflow, ErrorKind};
use rusqlite::Connection;
use sqlite_sink::{Reading, SqliteSink};

fn flow(readings: &TestSource<Reading>, database: &Path) -> Dataflow {
    let flow = Dataflow::new("readings");
    flow.source("readings", readings.clone())
        .rebalance()
        .sink("database", SqliteSink(database.into()));
    flow
}

/// How many rows there are, and how many different values.
fn counts(database: &Path) -> (u64, u64) {
    let query = "SELECT count(*), count(DISTINCT value) FROM readings";
    Connection::open(database).unwrap().query_row(query, (), |row| row.try_into()).unwrap()
}

#[test]
fn each_reading_is_inserted_once_through_crashes_and_another_job_is_refused() {
    let readings = TestSource::from_iter((0..500).map(|value| ("sensor".to_owned(), value)));
    for seed in 0..5 {
        let folder = tempfile::tempdir().unwrap();
        let database = folder.path().join("readings.db");
        assert!(simulate(seed, || flow(&readings, &database)).unwrap().crashes > 0);
        assert_eq!(counts(&database), (500, 500));
        assert_eq!(
            TestJob::start(flow(&readings, &database)).unwrap_err().kind(),
            ErrorKind::Mismatch
        );
    }
}

#[test]
fn the_program_adds_nothing_when_it_is_run_again() {
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let mut program = Command::new(env!("CARGO_BIN_EXE_sqlite-sink"));
        assert!(program.current_dir(folder.path()).status().unwrap().success());
        assert_eq!(counts(&folder.path().join("readings.db")), (100_000, 100_000));
    }
}
