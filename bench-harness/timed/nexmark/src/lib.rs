//! The Nexmark auction benchmark: its events, its queries, and what their output is held against.

mod digest;
mod events;
pub mod export;
mod generator;
mod queries;
mod reference;

pub use digest::{Digest, Digests};
pub use generator::EventFlags;
pub use queries::Query;
pub use reference::expected;
