//! The stored form of a segment. Block `n` of a file starts at `n` times the segment size.
//!
//! ```text
//! "RSG" | format version u8 | payload length u32 | address u32 | CRC-32C of the payload u32 | payload
//! ```
//!
//! The address is a hash of the file's name plus the block's number, so a sound block in the
//! wrong place is refused like a corrupt one.

use crate::memory::HEADROOM_BYTES;

/// The version that is written. Blocks of version 1 differ only in what their payloads mean.
const FORMAT_VERSION: u8 = 2;
const MAGIC: [u8; 3] = *b"RSG";

pub(crate) type Header = [u8; HEADROOM_BYTES];

pub(crate) fn address(file_name: &str, slot: u64) -> u32 {
    xxhash_rust::xxh3::xxh3_64(file_name.as_bytes()).wrapping_add(slot) as u32
}

pub(crate) fn header(address: u32, payload: &[u8]) -> Header {
    header_of(FORMAT_VERSION, address, payload.len(), crc_fast::crc32_iscsi(payload))
}

fn header_of(version: u8, address: u32, payload_bytes: usize, checksum: u32) -> Header {
    let [a, b, c] = MAGIC;
    let tag = u32::from_le_bytes([a, b, c, version]);
    let words = [tag, payload_bytes as u32, address, checksum];
    bytemuck::cast(words.map(u32::to_le_bytes))
}

/// A copy of `payload` with its header in front.
pub(crate) fn whole(file_name: &str, slot: u64, payload: &[u8]) -> Vec<u8> {
    [&header(address(file_name, slot), payload), payload].concat()
}

/// The size of the block that begins with these bytes, header included. `None` if the header is
/// incomplete.
pub(crate) fn size(block: &[u8]) -> Option<usize> {
    let length = block.get(..HEADROOM_BYTES)?[4..].first_chunk()?;
    Some(HEADROOM_BYTES + u32::from_le_bytes(*length) as usize)
}

/// Computes the payload's checksum. `None` if `block` is cut short.
pub(crate) fn checksum(block: &[u8]) -> Option<u32> {
    block.get(HEADROOM_BYTES..size(block)?).map(crc_fast::crc32_iscsi)
}

/// The payload of `block`, or what is wrong with it.
pub(crate) fn verify(address: u32, block: &[u8]) -> Result<&[u8], String> {
    verify_summed(address, block, checksum(block))
}

/// Like [`verify`], for a block whose [`checksum`] has been taken.
pub(crate) fn verify_summed(
    address: u32,
    block: &[u8],
    checksum: Option<u32>,
) -> Result<&[u8], String> {
    if let Some([version, ..]) = block.strip_prefix(&MAGIC)
        && *version > FORMAT_VERSION
    {
        return Err(format!("has format version {version}, which needs a newer Resurge"));
    }
    let (size, checksum) = size(block).zip(checksum).ok_or("is cut short")?;
    let (stored, payload) = block[..size].split_at(HEADROOM_BYTES);
    let version = stored[MAGIC.len()];
    let is_sound = version > 0 && stored == header_of(version, address, payload.len(), checksum);
    if is_sound { Ok(payload) } else { Err("fails its checksum".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_cut_or_move_is_noticed() {
        let block = [&header(7, b"payload")[..], b"payload"].concat();
        assert_eq!(verify(7, &block).unwrap(), b"payload");
        assert!(verify(8, &block).is_err());
        for bit in 0..block.len() * 8 {
            let mut flipped = block.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(verify(7, &flipped).is_err() && verify(7, &block[..bit / 8]).is_err());
        }
    }
}
