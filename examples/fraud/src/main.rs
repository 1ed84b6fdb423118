//! `fraud FOLDER [TASKS]` reads `limits.csv` and `events.csv` there, and writes to `alerts/`. Kill it
//! and run it again, with any number of tasks: it resumes.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use fraud::{Event, Limits, Payment};
use resurge::connectors::{FileSink, Row, RowSource};
use resurge::{Config, Dataflow, Error, ErrorKind, Result};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let usage = || Error::new(ErrorKind::Config, "usage: fraud FOLDER [TASKS]");
    let folder = PathBuf::from(arguments.next().ok_or_else(usage)?);
    let tasks = arguments.next().map_or(Ok(2), |tasks| tasks.parse().map_err(|_| usage()))?;

    let flow = Dataflow::new("fraud");
    let rules = RowSource::new([folder.join("limits.csv")], ["country"]).numbers(["cents"]);
    let limits = flow.side_input("limits", rules, |limits: &mut Limits, row| {
        // A rule without a whole number of cents lifts the limit.
        limits.insert(row.get(0).to_owned(), row.get(1).parse().unwrap_or(u64::MAX));
    });
    let columns = ["kind", "id", "card", "country", "cents"];
    let rows = RowSource::new([folder.join("events.csv")], columns).time("time");
    let events = flow.source("events", rows).flat_map::<Event>(|row, out| match event(&row) {
        Ok(event) => out.emit(event),
        Err(error) => out.fail(error),
    });
    // No payment is judged before the whole file of rules has been read.
    fraud::alerts(events, limits.wait_until(|_| false))
        .sink("alerts", FileSink::json_lines(folder.join("alerts")));

    let config = Config::default().state_dir(folder.join("state")).parallelism(tasks);
    flow.start(config.checkpoint_every(Some(Duration::from_millis(20))))?.wait()
}

fn event(row: &Row<'_>) -> Result<Event> {
    match row.get(0) {
        "confirmed" => Ok(Event::Confirmed { id: number(row, 1)? }),
        "paid" => Ok(Event::Paid(Payment {
            id: number(row, 1)?,
            card: number(row, 2)?,
            country: row.get(3).to_owned(),
            cents: number(row, 4)?,
            time_ms: row.time_ms().expect("the source has a time column"),
        })),
        _ => Err(row.error("the kind is neither `paid` nor `confirmed`")),
    }
}

fn number<N: FromStr>(row: &Row<'_>, column: usize) -> Result<N> {
    let text = row.get(column);
    text.parse().map_err(|_| row.error(&format!("{text:?} is not a whole number")))
}
