//! What a scenario measured: the document that `--json` prints, and the other forms it takes.

mod document;
mod growth;
pub(crate) mod hlog;
pub(crate) mod metric;
pub(crate) mod report;
mod spread;
pub(crate) mod table;

pub(crate) use document::{Document, EngineResult, Host, Params, Percentile, SCHEMA};
pub(crate) use growth::Growth;
pub(crate) use spread::{MIN_TRIALS_TO_COMPARE, Spread};
