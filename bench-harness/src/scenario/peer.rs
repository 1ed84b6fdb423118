//! The interface between the runner and an engine, which measures one trial at a time.

use std::path::Path;
use std::time::Instant;

use resurge_cli::Result;

use super::{Engine, Measurement};
use crate::results::Params;

/// One point of a scenario's sweep: its flags, each with a single value.
pub(crate) trait Scenario: clap::Args + Sized {
    const NAME: &str;
    /// The engines that run this scenario with `--processes`.
    const ACROSS_PROCESSES: &[Engine] = &[];
    /// Whether it runs the engines of `--peer`.
    const TAKES_EXTERNAL_PEERS: bool = false;

    /// The settings that define the work, whichever engine does it.
    fn params(&self) -> Params;

    /// Changes the work for all engines, where one of them can do it in one way only.
    fn suit(&mut self, _engines: &[Engine]) {}

    /// Refuses, before anything runs, what no engine could measure.
    fn check(&self) -> Result<()> {
        Ok(())
    }

    /// Adds the metrics that follow from the others, and fails a trial that did not do the work
    /// asked for.
    fn conclude(&self, _measurement: &mut Measurement) -> Result<()> {
        Ok(())
    }

    /// Where the trials' latency histograms go.
    fn hlog(&self) -> Option<&Path> {
        None
    }
}

/// The ways in which one engine runs a scenario, each a result of its own.
pub(crate) type Peers<S> = Vec<Box<dyn Peer<S>>>;

/// One engine in one mode. It lives for the whole sweep, so it can keep a warm process between
/// trials; dropping it must end that process.
pub(crate) trait Peer<S> {
    fn version(&self) -> String;

    /// False leaves this peer out at this point. An error refuses the sweep before it starts.
    fn takes(&self, _point: &S) -> Result<bool> {
        Ok(true)
    }

    /// The engine's own settings at this point. Points that differ neither in these nor in the
    /// scenario's are measured once.
    fn params(&self, point: &S) -> Params;

    /// Runs one trial. An error marks the trial as failed, and the sweep goes on.
    fn measure(&mut self, point: &S, trial: &Trial<'_>) -> Result<Measurement>;
}

/// What the runner provides for one trial.
pub(crate) struct Trial<'a> {
    /// An empty folder on the disk under test, by its absolute path. It is removed after the trial.
    pub scratch: &'a Path,
    pub deadline: Instant,
}

/// The members of a `json!({..})` object, without those that are null.
pub(crate) fn params(object: serde_json::Value) -> Params {
    let serde_json::Value::Object(mut members) = object else {
        panic!("settings are written as an object");
    };
    members.retain(|_, value| !value.is_null());
    members
}
