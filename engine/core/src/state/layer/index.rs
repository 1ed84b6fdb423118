//! A layer's index: a tree of fences that is read a page at a time, as lookups need it.
//!
//! ```text
//! leaf or branch: fences u32 | fence ... | in a leaf, the words of its filter, u64 each
//! fence:          the first hash under it u32 | its page's offset u64 | and size u32
//! ```

use std::task::Poll;

use super::file::{LayerFile, PageRead};
use crate::error::Result;
use crate::ids::KeyHash;
use crate::io::Buffer;
use crate::record::frame::malformed;
use crate::store::page::{PageKind, PageRef};

pub(super) const FENCE_BYTES: usize = 16;
/// With six bits set in one word, about one absent hash in 150 passes the filter.
const FILTER_BITS_PER_HASH: usize = 14;

pub(super) type Fence = (KeyHash, PageRef);

/// A hash's word and bits in any filter. This is part of the format.
#[derive(Clone, Copy)]
pub(crate) struct FilterKey {
    word: u32,
    bits: u64,
}

impl FilterKey {
    #[inline]
    pub(crate) fn new(hash: KeyHash) -> Self {
        // A leaf's hashes are neighbours, so their own top bits would all choose one word.
        let mixed = xxhash_rust::xxh3::xxh3_64(&hash.0.to_le_bytes());
        let bits = (0..6).fold(0, |bits, field| bits | 1 << (mixed >> (6 * field) & 63));
        Self { word: (mixed >> 36) as u32, bits }
    }

    #[inline]
    fn word_among(self, words: usize) -> usize {
        ((u64::from(self.word) * words as u64) >> 28) as usize
    }
}

/// Appends the contents of a branch or, with the `hashes` under it, of a leaf.
pub(super) fn append_node(fences: &[Fence], hashes: &[KeyHash], to: &mut Vec<u8>) {
    to.extend_from_slice(&(fences.len() as u32).to_le_bytes());
    for (first, page) in fences {
        let fence =
            u128::from(first.0) | u128::from(page.offset) << 32 | u128::from(page.bytes) << 96;
        to.extend_from_slice(&fence.to_le_bytes());
    }
    let (start, words) = (to.len(), (hashes.len() * FILTER_BITS_PER_HASH).div_ceil(64));
    to.resize(start + 8 * words, 0);
    let filter = to[start..].as_chunks_mut().0;
    for key in hashes.iter().copied().map(FilterKey::new) {
        let word = &mut filter[key.word_among(words)];
        *word = (u64::from_le_bytes(*word) | key.bits).to_le_bytes();
    }
}

pub(crate) struct Node {
    firsts: Box<[KeyHash]>,
    /// The least of them and the greatest, so that a search need not load them.
    span: (u32, u32),
    pages: Box<[PageRef]>,
    below: Below,
}

enum Below {
    Records { filter: Box<[u64]> },
    Nodes(Box<[Subtree]>),
}

impl Node {
    /// `offset` is the page's own.
    pub(crate) fn decode(kind: PageKind, contents: &[u8], offset: u64) -> Result<Self> {
        let (count, rest) = contents.split_first_chunk().ok_or_else(malformed)?;
        let count = u32::from_le_bytes(*count) as usize;
        let (fences, filter) = rest.split_at_checked(count * FENCE_BYTES).ok_or_else(malformed)?;
        let fences = fences.as_chunks().0.iter().map(|fence| u128::from_le_bytes(*fence));
        let page_of = |fence| PageRef { offset: (fence >> 32) as u64, bytes: (fence >> 96) as u32 };
        let pages: Box<[_]> = fences.clone().map(page_of).collect();
        // Each page lies before its parent, so no descent can go round in a circle.
        let is_before = |page: &PageRef| page.offset < offset && u64::from(page.bytes) <= offset;
        let below = match kind {
            _ if count == 0 || !pages.iter().all(is_before) => return Err(malformed()),
            PageKind::Branch => Below::Nodes((0..count).map(|_| Subtree::Unread).collect()),
            PageKind::Leaf if filter.len() >= 8 => {
                let words = filter.as_chunks().0.iter().copied().map(u64::from_le_bytes);
                Below::Records { filter: words.collect() }
            }
            _ => return Err(malformed()),
        };
        let firsts: Box<[_]> = fences.map(|fence| KeyHash(fence as u32)).collect();
        Ok(Self { span: (firsts[0].0, firsts[count - 1].0), firsts, pages, below })
    }

    pub(super) fn is_leaf(&self) -> bool {
        matches!(self.below, Below::Records { .. })
    }

    /// The first page below that may hold `hash` or anything after it.
    pub(crate) fn page_from(&self, hash: KeyHash) -> PageRef {
        self.pages[self.child_of(hash).unwrap_or(0)]
    }

    /// Hashes are spread evenly, so interpolating misses the cache once, where bisecting would
    /// miss it four times in turn.
    #[inline]
    fn child_of(&self, hash: KeyHash) -> Option<usize> {
        let (least, greatest) = self.span;
        let (past, width) = (hash.0.checked_sub(least)?, greatest.saturating_sub(least).max(1));
        let last = self.firsts.len() as u64 - 1;
        let guess = (u64::from(past.min(width)) * last / u64::from(width)) as usize;
        let after = self.firsts[guess + 1..].iter().take_while(|&&first| first <= hash).count();
        self.firsts[..=guess + after].iter().rposition(|&first| first <= hash)
    }

    fn own_bytes(&self) -> usize {
        let below = match &self.below {
            Below::Records { filter } => size_of_val(&**filter),
            Below::Nodes(children) => size_of_val(&**children),
        };
        size_of_val(&*self.firsts) + size_of_val(&*self.pages) + below
    }
}

#[derive(Default)]
pub(super) enum Subtree {
    #[default]
    Unread,
    Reading(Box<PageRead>),
    Read(Node),
}

impl Subtree {
    /// `at` is the page of this subtree's root.
    pub(super) fn locate(
        &mut self,
        file: &LayerFile,
        at: PageRef,
        hash: KeyHash,
        key: FilterKey,
    ) -> Result<Poll<Option<PageRef>>> {
        let Self::Read(node) = self else {
            return match self.poll_read(file, at)? {
                Poll::Ready(()) => self.locate(file, at, hash, key),
                Poll::Pending => Ok(Poll::Pending),
            };
        };
        if let Below::Records { filter } = &node.below
            && filter[key.word_among(filter.len())] & key.bits != key.bits
        {
            return Ok(Poll::Ready(None));
        }
        match (node.child_of(hash), &mut node.below) {
            (Some(child), Below::Nodes(children)) => {
                children[child].locate(file, node.pages[child], hash, key)
            }
            (child, _) => Ok(Poll::Ready(child.map(|child| node.pages[child]))),
        }
    }

    #[cold]
    fn poll_read(&mut self, file: &LayerFile, at: PageRef) -> Result<Poll<()>> {
        let mut read = match std::mem::take(self) {
            Self::Reading(read) => read,
            // Not into a lookup's buffer, since no lookup may come back for this page.
            _ => Box::new(file.read_page(at, Buffer::default())),
        };
        let Poll::Ready(page) = read.poll(file)? else {
            *self = Self::Reading(read);
            return Ok(Poll::Pending);
        };
        let node = Node::decode(page.kind, page.contents(), at.offset)?;
        file.files.index_bytes.set(file.files.index_bytes.get() + node.own_bytes());
        *self = Self::Read(node);
        Ok(Poll::Ready(()))
    }

    pub(super) fn bytes(&self) -> usize {
        match self {
            Self::Read(node @ Node { below: Below::Nodes(children), .. }) => {
                node.own_bytes() + children.iter().map(Self::bytes).sum::<usize>()
            }
            Self::Read(leaf) => leaf.own_bytes(),
            _ => 0,
        }
    }

    /// Gives the memory that this has freed.
    pub(super) fn evict_leaves(&mut self) -> usize {
        match self {
            Self::Read(Node { below: Below::Nodes(children), .. }) => {
                children.iter_mut().map(Self::evict_leaves).sum()
            }
            _ => std::mem::take(self).bytes(),
        }
    }
}
