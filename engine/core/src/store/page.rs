//! Pages: the checksummed pieces of a [`Layer`](super::Layer). They lie end to end, with no padding.
//!
//! A page is a block whose payload begins with its kind. Its address is the layer's salt plus its
//! offset in the layer, so a layer stays valid under any name and at any place in a file.

use serde::{Deserialize, Serialize};

use crate::io::block;
use crate::memory::HEADROOM_BYTES;

/// The block header and the kind.
pub(crate) const HEADER_BYTES: usize = HEADROOM_BYTES + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PageKind {
    /// Records in the order of their hashes.
    Records,
    /// Fences and a filter for the pages of records since the last leaf.
    Leaf,
    /// Fences for leaves, or for other branches.
    Branch,
    /// Timers in the order of their times.
    Timers,
}

/// A page's place in its layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageRef {
    pub offset: u64,
    pub bytes: u32,
}

/// Appends the start of a page, for [`seal`] to fill in.
pub(crate) fn begin(kind: PageKind, to: &mut Vec<u8>) {
    to.extend_from_slice(&[0; HEADROOM_BYTES]);
    to.push(kind as u8);
}

pub(crate) fn seal(salt: u32, offset: u64, page: &mut [u8]) {
    let (header, payload) = page.split_at_mut(HEADROOM_BYTES);
    header.copy_from_slice(&block::header(address(salt, offset), payload));
}

/// The kind of the page that `bytes` begin with and its size, or what is wrong with it.
pub(crate) fn verify(salt: u32, offset: u64, bytes: &[u8]) -> Result<(PageKind, usize), String> {
    const KINDS: [PageKind; 4] =
        [PageKind::Records, PageKind::Leaf, PageKind::Branch, PageKind::Timers];
    let payload = block::verify(address(salt, offset), bytes)?;
    let kind = payload.first().and_then(|&kind| KINDS.get(usize::from(kind)));
    Ok((*kind.ok_or("is of no known kind")?, HEADROOM_BYTES + payload.len()))
}

fn address(salt: u32, offset: u64) -> u32 {
    salt.wrapping_add(offset as u32)
}
