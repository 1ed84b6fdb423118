//! Checkpoint storage: a flat folder of manifests and of immutable data files that they share.

mod copy;
mod extent;
mod folder;
mod job_disk;
mod manifest;
mod names;
pub mod object;
mod reader;
mod writer;

pub use copy::copy_files;
pub use extent::Extent;
pub use folder::Folder;
pub use job_disk::job_disk;
pub use manifest::{CheckpointInfo, Manifest, SinkRecord, StageKind, StageRecord};
pub use names::{Contents, FileId, Name};
pub use reader::ExtentReader;
pub use writer::ExtentWriter;

/// What a task needs to reach the state folder from its core.
#[derive(Clone)]
pub struct StoreHandle {
    pub io: crate::io::Io,
    pub dir: std::sync::Arc<std::path::Path>,
}
