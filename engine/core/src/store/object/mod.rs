//! State folders on an object store.
//!
//! [`ObjectDisk`] makes a [`bucket::Bucket`] look like the folders that the rest of the engine
//! knows. Only the `s3` module talks to a real server, so the simulator can drive all the others.

mod address;
mod allowance;
pub(crate) mod bucket;
mod cache;
mod disk;
mod download;
mod fencing;
#[cfg(any(test, feature = "simulator"))]
pub(crate) mod memory;
#[cfg(feature = "s3")]
pub(crate) mod s3;
#[cfg(test)]
mod tests;
mod upload;

pub use address::is_url;
pub(crate) use allowance::Sizes;
pub(crate) use disk::ObjectDisk;

use std::io;

use crate::error::{Error, ErrorKind};

/// An error that keeps its kind and hint on its way through [`crate::io::Disk`].
fn refusal(kind: ErrorKind, message: impl Into<String>, hint: &str) -> io::Error {
    io::Error::other(Error::new(kind, message).with_hint(hint))
}

/// Ignores poisoning, since a panic under the lock has already ended the job.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
