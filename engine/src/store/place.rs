//! Decides what serves a path.

use std::sync::Arc;

use crate::io::{Disk, LocalDisk};

/// The disk for every path that one job uses. Its threads must share it, and no two jobs may.
pub fn job_disk() -> Arc<dyn Disk> {
    Arc::new(LocalDisk)
}
