//! What a scenario measured: the document that `--json` prints, and its table.

mod document;
mod spread;

pub use document::{Audit, Document, EngineResult, Host, Params, Percentile, SCHEMA};
pub use spread::Spread;
