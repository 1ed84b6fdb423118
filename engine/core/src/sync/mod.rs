//! Lock-free building blocks, written against a shim so that loom checks this very code.
#![allow(unsafe_code)]

mod doorbell;
pub(crate) mod list;
pub(crate) mod queue;
pub(crate) mod ring;
pub(crate) mod shim;

pub use doorbell::{Doorbell, Signal};
