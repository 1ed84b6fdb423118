//! A record's bytes: a check (4 bytes), the key (4), the sequence number (8), then the payload.
//!
//! The Flink peer's Java job writes and checks the same bytes.

pub const HEADER_BYTES: usize = 16;
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;

/// A record before it is written, so that an engine can have it written where it needs it.
#[derive(Clone, Copy)]
pub struct RecordSpec<'a> {
    pub seed: u64,
    pub key: u32,
    pub sequence: u64,
    pub size: usize,
    /// The user's row. Without one, the payload is derived from the record's identity.
    pub row: Option<&'a [u8]>,
}

impl RecordSpec<'_> {
    /// The same record without its payload.
    pub fn bare(self) -> Self {
        Self { size: HEADER_BYTES, row: None, ..self }
    }

    /// `record` is `size` bytes long.
    #[inline(always)]
    pub fn write(&self, record: &mut [u8]) {
        let identity = identity(self.seed, self.key, self.sequence);
        let (header, payload) = record.split_at_mut(HEADER_BYTES);
        match self.row {
            Some(row) => payload.copy_from_slice(row),
            None => fill(payload, identity),
        }
        let check_and_key = u64::from(check(identity, payload)) | u64::from(self.key) << 32;
        let fields = u128::from(check_and_key) | u128::from(self.sequence) << 64;
        header.copy_from_slice(&fields.to_le_bytes());
    }
}

/// Zero if the record is too short to have a key: the audit then counts it as corrupted.
#[inline(always)]
pub fn key_of(record: &[u8]) -> u32 {
    u32::from_le_bytes(field(record, 4))
}

#[inline(always)]
pub fn sequence_of(record: &[u8]) -> u64 {
    u64::from_le_bytes(field(record, 8))
}

#[inline(always)]
pub fn is_intact(record: &[u8], seed: u64) -> bool {
    let identity = identity(seed, key_of(record), sequence_of(record));
    let stored = u32::from_le_bytes(field(record, 0));
    record.get(HEADER_BYTES..).is_some_and(|payload| check(identity, payload) == stored)
}

#[inline(always)]
fn field<const N: usize>(record: &[u8], at: usize) -> [u8; N] {
    record.get(at..).and_then(<[u8]>::first_chunk).copied().unwrap_or([0; N])
}

#[inline(always)]
fn identity(seed: u64, key: u32, sequence: u64) -> u64 {
    seed.wrapping_add(key.into()).wrapping_mul(GOLDEN).wrapping_add(sequence)
}

/// No two records have the same payload, so a piece of one inside another fails the check.
#[inline(always)]
fn fill(payload: &mut [u8], identity: u64) {
    let mut word = identity.wrapping_mul(GOLDEN);
    let (words, rest) = payload.as_chunks_mut();
    for bytes in words {
        *bytes = word.to_le_bytes();
        word = word.wrapping_add(GOLDEN);
    }
    for (byte, value) in rest.iter_mut().zip(word.to_le_bytes()) {
        *byte = value;
    }
}

/// Fletcher's two sums: two additions a word, and pieces that change places change the result.
#[inline(always)]
fn check(identity: u64, payload: &[u8]) -> u32 {
    let add = |(sum, sum_of_sums): (u64, u64), value: u64| {
        let sum = sum.wrapping_add(value);
        (sum, sum_of_sums.wrapping_add(sum))
    };
    let (words, rest) = payload.as_chunks();
    let start = (identity, (HEADER_BYTES + payload.len()) as u64);
    let sums = words.iter().map(|bytes| u64::from_le_bytes(*bytes)).fold(start, add);
    let (sum, sum_of_sums) = rest.iter().map(|&byte| byte.into()).fold(sums, add);
    // The second sum is rotated, because a flipped top bit would otherwise cancel out between the
    // two.
    let mixed = sum.wrapping_mul(GOLDEN).wrapping_add(sum_of_sums.rotate_left(32));
    ((mixed ^ mixed >> 32).wrapping_mul(GOLDEN) >> 32) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(size: usize) -> Vec<u8> {
        let mut record = vec![0; size];
        RecordSpec { seed: 7, key: 42, sequence: 5, size, row: None }.write(&mut record);
        record
    }

    #[test]
    fn the_bytes_are_those_that_the_peers_expect() {
        let hex: String = written(28).iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(hex, "6540a8e52a0000000500000000000000d2984df8480422d3e7149877");
    }

    #[test]
    fn every_flipped_bit_and_every_truncation_fails_the_check() {
        for size in [16, 17, 24, 100] {
            let record = written(size);
            assert!(is_intact(&record, 7));
            assert_eq!((key_of(&record), sequence_of(&record)), (42, 5));
            for bit in 0..size * 8 {
                let mut flipped = record.clone();
                flipped[bit / 8] ^= 1 << (bit % 8);
                assert!(!is_intact(&flipped, 7), "bit {bit} of {size} bytes");
            }
            assert!((0..size).all(|kept| !is_intact(&record[..kept], 7)));
        }
    }

    #[test]
    fn fragments_that_change_places_fail_the_check() {
        const FRAGMENT: usize = 32 << 10;
        let mut record = written(HEADER_BYTES + 4 * FRAGMENT);
        record[HEADER_BYTES..][..2 * FRAGMENT].rotate_left(FRAGMENT);
        assert!(!is_intact(&record, 7));
    }
}
