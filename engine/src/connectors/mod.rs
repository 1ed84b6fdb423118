//! Sources and sinks, written against the public API alone.

mod discard;
mod generator;

pub use discard::Discard;
pub use generator::Generator;
