//! Reads of byte ranges, for files that are not made of blocks.

use std::task::Poll;

use super::driver::Completion;
use crate::error::Result;
use crate::memory::SegmentPart;

/// Where a range is read to.
pub(crate) enum Buffer {
    /// In the slab, so the kernel need not pin it for each read.
    Registered(SegmentPart),
    /// It grows to the size of the read.
    Heap(Vec<u8>),
}

impl Default for Buffer {
    fn default() -> Self {
        Self::Heap(Vec::new())
    }
}

impl Buffer {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::Registered(part) => part.bytes(),
            Self::Heap(bytes) => bytes,
        }
    }

    /// The first `length` bytes, to fill.
    #[inline]
    pub(crate) fn room(&mut self, length: usize) -> &mut [u8] {
        match self {
            Self::Registered(part) => &mut part.bytes_mut()[..length],
            Self::Heap(bytes) => {
                if bytes.len() < length {
                    bytes.resize(length, 0);
                }
                &mut bytes[..length]
            }
        }
    }
}

pub(crate) enum RangeRead {
    /// The page cache had it, so it needed no request.
    Ready(Buffer, usize),
    Pending(Completion),
}

impl RangeRead {
    /// Gives the buffer once, with the number of bytes read. That is less than was asked for only at
    /// the end of the file.
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<Poll<(Buffer, usize)>> {
        match self {
            Self::Ready(buffer, filled) => Ok(Poll::Ready((std::mem::take(buffer), *filled))),
            Self::Pending(read) => {
                Ok(read.take_range().transpose()?.map_or(Poll::Pending, Poll::Ready))
            }
        }
    }
}
