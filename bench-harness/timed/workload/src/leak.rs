//! The shape of the `leak` scenario's input, which is the same for every engine.

/// Splits are assigned in turn to this many slots, each of which has one open at a time. A record's
/// key is its slot, so the audit's state does not grow.
pub const SLOTS: u64 = 120;
pub const RECORDS_PER_SPLIT: u64 = 4;
pub const RECORD_BYTES: usize = 16;
