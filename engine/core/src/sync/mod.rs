//! Lock-free building blocks, written against a shim so that loom checks this very code.
#![allow(unsafe_code)]

mod doorbell;
pub mod list;
pub mod queue;
pub mod ring;
pub mod shim;

pub use doorbell::{Doorbell, Signal};
