//! Files, read and written in checksummed blocks without blocking a core.
//!
//! A [`Disk`] is the blocking file system, real or simulated. Each core has one [`Io`] driver,
//! which passes requests to a [`Backend`]: io_uring, helper threads, or the simulator's.
#![allow(unsafe_code)]

mod backend;
pub(crate) mod block;
mod blocking;
mod disk;
mod driver;
mod park;
mod range;
mod reader;
mod socket;
mod spare_cpu;
mod uring;

pub(crate) use backend::Backend;
#[cfg(test)]
pub(crate) use backend::Op;
#[cfg(any(test, feature = "simulator"))]
pub(crate) use backend::{Outcome, Request};
pub(crate) use blocking::Blocking;
pub(crate) use disk::cannot_sync_folders;
pub(crate) use disk::{Disk, File, LocalDisk, Mode, Scratch};
pub(crate) use driver::{BlockFile, Completion, Io};
pub(crate) use park::{Clock, Parker, Spawner, WallClock, wall_time};
pub(crate) use range::{Buffer, RangeRead};
pub(crate) use reader::BlockReader;
pub(crate) use socket::Socket;
pub(crate) use spare_cpu::SpareCpu;
pub(crate) use uring::Uring;
