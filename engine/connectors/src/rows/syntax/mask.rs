//! Finds every place of a byte in a block of 32, as a mask whose bit `n` stands for byte `n`.
//!
//! The compiler does not turn the plain loop into SSE2's `pmovmskb`, and splitting CSV takes about
//! twice as long with that loop. `memchr` is slower still, since fields are short.

pub(super) type Block = [u8; 32];

#[inline]
pub(super) fn equal(block: &Block, byte: u8) -> u32 {
    // This is an `if`, so that the portable branch is compiled on x86-64 too.
    #[cfg(target_arch = "x86_64")]
    if cfg!(target_feature = "sse2") {
        return equal_by_sse2(block, byte);
    }
    equal_by_loop(block, byte)
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn equal_by_sse2(block: &Block, byte: u8) -> u32 {
    use safe_arch::{cmp_eq_mask_i8_m128i, move_mask_i8_m128i, set_splat_i8_m128i};

    let wanted = set_splat_i8_m128i(byte as i8);
    let mask = |half: [u8; 16]| move_mask_i8_m128i(cmp_eq_mask_i8_m128i(half.into(), wanted));
    let halves = block.as_chunks().0;
    mask(halves[0]) as u32 | (mask(halves[1]) as u32) << 16
}

#[inline]
fn equal_by_loop(block: &Block, byte: u8) -> u32 {
    (0..block.len()).fold(0, |mask, index| mask | u32::from(block[index] == byte) << index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_sets_its_own_bit_with_or_without_sse2() {
        for (place, byte) in (0..32).flat_map(|place| [(place, b','), (place, 0xE9)]) {
            let mut block = [b'x'; 32];
            (block[0], block[place]) = (byte, byte);
            assert_eq!([equal(&block, byte), equal_by_loop(&block, byte)], [1 << place | 1; 2]);
        }
    }
}
