//! A stored value in either form, and one that follows the shape of an earlier type.
#![no_main]

#[path = "../types.rs"]
mod types;

use resurge::internals::stored::read_older_value;
use serde_json::Value;
use types::Account;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = resurge::deserialize::<Value>(bytes);
    let _ = resurge::deserialize::<Account<i64>>(bytes);
    let _ = read_older_value::<Value>(bytes);
    let _ = read_older_value::<Account<i64>>(bytes);
});
