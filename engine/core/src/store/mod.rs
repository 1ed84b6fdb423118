//! Checkpoint storage: a flat folder of manifests and of immutable data files that they share.

mod copy;
mod folder;
mod manifest;
mod names;
pub mod object;
mod place;
mod reader;
mod run;
mod writer;

pub use copy::copy_files;
pub use folder::Folder;
pub use manifest::{CheckpointInfo, Manifest, SinkRecord, StageKind, StageRecord};
pub use names::{Contents, FileId, Name};
pub use place::job_disk;
pub use reader::RunReader;
pub use run::Run;
pub use writer::RunWriter;

/// What a task needs to reach the folder from its core.
#[derive(Clone)]
pub struct Shelf {
    pub io: crate::io::Io,
    pub dir: std::sync::Arc<std::path::Path>,
}
