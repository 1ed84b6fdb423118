//! Files, read and written in checksummed blocks without blocking a core.
//!
//! A [`Disk`] is the blocking file system, real or simulated. Each core has one [`Io`] driver,
//! which passes requests to a [`Backend`]: io_uring, helper threads, or the simulator's.
#![allow(unsafe_code)]

mod backend;
pub mod block;
mod blocking;
mod disk;
mod driver;
mod park;
mod reader;
mod socket;
mod uring;

pub use backend::Backend;
#[cfg(test)]
pub use backend::Op;
#[cfg(any(test, feature = "internals"))]
pub use backend::{Outcome, Request};
pub use blocking::Blocking;
pub use disk::{Disk, File, LocalDisk, Mode, Scratch};
pub use driver::{BlockFile, Completion, Io};
pub use park::{Clock, Parker, Spawner};
pub use reader::BlockReader;
pub use socket::Socket;
pub use uring::Uring;
