//! What stands between the runner and an engine: one measured run at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use hdrhistogram::Histogram;

use super::{CommonFlags, Engine};
use crate::cli::Result;
use crate::results::{Audit, Params};

/// One point of a scenario's sweep: its flags, each with a single value.
pub trait Scenario: clap::Args + Sized {
    const NAME: &str;

    /// The settings that define the work, whichever engine does it.
    fn params(&self) -> Params;

    /// The ways in which `engine` runs this scenario, each a result of its own.
    fn peers(engine: Engine, flags: &CommonFlags) -> Result<Peers<Self>>;
}

pub type Peers<S> = Vec<Box<dyn Peer<S>>>;

/// One engine in one mode. It lives for the whole sweep, so it can keep a warm process between
/// runs; dropping it must end that process.
pub trait Peer<S> {
    fn version(&self) -> String;

    /// The engine's own settings at this point. Points that differ neither in these nor in the
    /// scenario's are measured once.
    fn params(&self, point: &S) -> Params;

    /// Runs once. An error marks this run as failed, and the sweep goes on.
    fn measure(&mut self, point: &S, run: &Run<'_>) -> Result<Measurement>;
}

/// What the runner provides for one run.
pub struct Run<'a> {
    /// An empty folder on the disk under test, by its absolute path. It is removed after the run.
    pub scratch: &'a Path,
    pub deadline: Instant,
}

/// What one run gave. The runner fails it if the audit is not clean.
#[derive(Default)]
pub struct Measurement {
    pub metrics: BTreeMap<String, f64>,
    pub audit: Audit,
    /// Settings that are known only once the engine runs.
    pub params: Params,
    /// In nanoseconds. The runner derives the percentile metrics and the `.hlog` file from it.
    pub latencies: Option<Histogram<u64>>,
}

impl Measurement {
    pub fn set(&mut self, metric: &str, value: f64) {
        self.metrics.insert(metric.to_owned(), value);
    }
}

/// The members of a `json!({..})` object, without those that are null.
pub fn params(object: serde_json::Value) -> Params {
    let serde_json::Value::Object(mut members) = object else {
        panic!("settings are written as an object");
    };
    members.retain(|_, value| !value.is_null());
    members
}
