//! What stands between the runner and an engine: one measured run at a time.

use std::path::Path;
use std::time::Instant;

use super::{Engine, Measurement};
use crate::cli::Result;
use crate::results::Params;

/// One point of a scenario's sweep: its flags, each with a single value.
pub trait Scenario: clap::Args + Sized {
    const NAME: &str;
    /// The engines that run this scenario with `--processes`.
    const ACROSS_PROCESSES: &[Engine] = &[];

    /// The settings that define the work, whichever engine does it.
    fn params(&self) -> Params;

    /// Refuses, before anything runs, what no engine could measure.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Adds the metrics that follow from the others, and fails a run that missed its purpose.
    fn conclude(&self, _measurement: &mut Measurement) -> Result<()> {
        Ok(())
    }

    /// Where the runs' latency histograms go.
    fn hlog(&self) -> Option<&Path> {
        None
    }
}

/// The ways in which one engine runs a scenario, each a result of its own.
pub type Peers<S> = Vec<Box<dyn Peer<S>>>;

/// One engine in one mode. It lives for the whole sweep, so it can keep a warm process between
/// runs; dropping it must end that process.
pub trait Peer<S> {
    fn version(&self) -> String;

    /// False leaves this peer out at this point. An error refuses the sweep before it starts.
    fn takes(&self, _point: &S) -> Result<bool> {
        Ok(true)
    }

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

/// The members of a `json!({..})` object, without those that are null.
pub fn params(object: serde_json::Value) -> Params {
    let serde_json::Value::Object(mut members) = object else {
        panic!("settings are written as an object");
    };
    members.retain(|_, value| !value.is_null());
    members
}
