//! The headers of a data connection: whatever is accepted has exactly one spelling.
#![no_main]

use resurge::internals::wire::{HEADER_BYTES, Header};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for &bytes in input.as_chunks::<HEADER_BYTES>().0 {
        if let Some(header) = Header::decode(bytes) {
            assert_eq!(header.encode(), bytes);
        }
    }
});
