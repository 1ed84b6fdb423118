//! Inserts 100,000 readings into `readings.db`. Kill it and run it again: it resumes.

use resurge::connectors::Generator;
use resurge::{Config, Dataflow};
use sqlite_sink::SqliteSink;

fn main() -> resurge::Result<()> {
    let flow = Dataflow::new("readings");
    flow.source("readings", Generator::new(100_000, |n| (format!("sensor {}", n % 10), n as i64)))
        .sink("database", SqliteSink("readings.db".into()));
    flow.start(Config::default().state_dir("readings.state"))?.wait()
}
