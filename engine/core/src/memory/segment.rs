//! A segment is written by one owner, then sealed and shared read-only.

use super::slab::Lease;

/// Left free at the front of each segment, so that a stored block and its header arrive in one read.
pub(crate) const HEADROOM_BYTES: usize = 16;

/// A segment that is being written. Its lease is never shared.
pub struct SegmentMut {
    lease: Lease,
    end: usize,
}

impl SegmentMut {
    pub(super) fn new(lease: Lease) -> Self {
        Self { lease, end: HEADROOM_BYTES }
    }

    /// Every byte, the headroom too.
    #[inline]
    pub fn whole(&mut self) -> &mut [u8] {
        // SAFETY: a `SegmentMut` is made from a sole lease and has no way to share it.
        unsafe { self.lease.bytes_mut() }
    }

    /// The bytes not yet written.
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        let end = self.end;
        &mut self.whole()[end..]
    }

    /// Counts the first `bytes` of the room as written.
    #[inline]
    pub fn advance(&mut self, bytes: usize) {
        self.end += bytes;
    }

    pub fn len(&self) -> usize {
        self.end - HEADROOM_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Cuts all of it into parts of `bytes`. The segment goes home with the last of them.
    pub(crate) fn into_parts(mut self, bytes: usize) -> Vec<SegmentPart> {
        let parts: Vec<_> = self.whole().chunks_exact_mut(bytes).map(std::ptr::from_mut).collect();
        parts.into_iter().map(|bytes| SegmentPart { _lease: self.lease.share(), bytes }).collect()
    }

    pub fn seal(self) -> Segment {
        Segment { lease: self.lease, start: HEADROOM_BYTES, end: self.end }
    }
}

/// A handle to the unread part of a sealed segment. Cloning it copies no bytes.
pub struct Segment {
    lease: Lease,
    start: usize,
    end: usize,
}

impl Segment {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.lease.bytes()[self.start..self.end]
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Drops the first `bytes` from this handle's view.
    pub fn skip(&mut self, bytes: usize) {
        self.start += bytes;
        assert!(self.start <= self.end);
    }

    /// Empties the segment for its last holder to write again, without a trip through the pool.
    pub fn reuse(self) -> Option<SegmentMut> {
        self.lease.is_only_holder().then(|| SegmentMut::new(self.lease))
    }
}

impl Clone for Segment {
    fn clone(&self) -> Self {
        Self { lease: self.lease.share(), start: self.start, end: self.end }
    }
}

/// Some bytes of a segment that nothing else can reach.
pub(crate) struct SegmentPart {
    _lease: Lease,
    bytes: *mut [u8],
}

// SAFETY: it owns its bytes as a `&mut [u8]` would, and a lease may go to any thread.
unsafe impl Send for SegmentPart {}

impl SegmentPart {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the lease keeps the bytes mapped. Parts do not overlap, and hold all of the
        // segment's leases, through which they never read or write.
        unsafe { &*self.bytes }
    }

    #[inline]
    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { &mut *self.bytes }
    }
}
