//! The sizes of requests, and the limits on the bytes that read-ahead, uploads and the cache hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone, Copy)]
pub struct Sizes {
    /// A reader's first request. Each next one doubles, so a short read wastes little.
    pub first_read_bytes: usize,
    pub read_bytes_max: usize,
    pub part_bytes: usize,
    /// How far behind the end of a file a write may still land.
    pub reorder_bytes: usize,
    /// The limit on bytes read ahead, for all files together. Parts being uploaded have the same
    /// limit.
    pub ahead_bytes: usize,
    /// Reads in no order fetch and cache aligned chunks of this size.
    pub chunk_bytes: usize,
    pub cache_bytes_max: u64,
}

impl Sizes {
    /// The sizes for S3, which wants at least 5 MiB in a part.
    pub const S3: Self = Self {
        first_read_bytes: 256 << 10,
        read_bytes_max: 2 << 20,
        part_bytes: 8 << 20,
        reorder_bytes: 1 << 20,
        ahead_bytes: 64 << 20,
        // A request of this size still spends most of its time waiting for the first byte, and is
        // billed like any other. A leaf of a layer's index covers about as much, just before it.
        chunk_bytes: 256 << 10,
        cache_bytes_max: 16 << 30,
    };
}

#[derive(Clone)]
pub(super) struct Allowance(Arc<AtomicUsize>);

/// Bytes taken from an allowance. Dropping the permit gives them back.
pub(super) struct Permit(Allowance, usize);

impl Allowance {
    pub(super) fn new(bytes: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(bytes)))
    }

    pub(super) fn take(&self, bytes: usize) -> Option<Permit> {
        let less = |left: usize| left.checked_sub(bytes);
        let taken = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less);
        taken.ok().map(|_| Permit(self.clone(), bytes))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.0.fetch_add(self.1, Ordering::Relaxed);
    }
}
