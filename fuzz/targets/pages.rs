//! The payload of a layer's page, past its checksum: its kind, and then records or an index.
#![no_main]

use resurge::internals::KeyHash;
use resurge::internals::stored::{read_records, search_index};
use resurge::{List, Map};

const OFFSET: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    match payload {
        [0, records @ ..] => {
            let _ = read_records::<u64, List<u64>>(records);
            let _ = read_records::<String, Map<String, u64>>(records);
            let _ = read_records::<u64, serde_json::Value>(records);
        }
        [kind, node @ ..] => {
            for hash in [0, 1, 0x4000_0000, 0x9E37_79B9, u32::MAX] {
                let below = search_index(*kind == 1, node, OFFSET, KeyHash(hash));
                assert!(below.unwrap_or(0) < OFFSET, "a descent could go round in a circle");
            }
        }
        [] => {}
    }
});
