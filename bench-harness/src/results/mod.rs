//! What a scenario measured: the document that `--json` prints, and the other forms it takes.

mod document;
mod growth;
pub mod hlog;
pub mod metric;
pub mod report;
mod spread;
pub mod table;

pub use document::{
    Audit, Document, EngineResult, Host, Params, Percentile, SCHEMA, setting_words,
};
pub use growth::Growth;
pub use spread::{RUNS_TO_JUDGE, Spread};
