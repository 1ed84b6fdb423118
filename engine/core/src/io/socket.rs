//! A byte stream to another process that never blocks.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};

use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};

/// Transfers may be short, and fail with `WouldBlock` when they would be empty.
pub(crate) trait Socket: Send {
    fn send(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize>;
    /// Returns 0 at the end of the stream.
    fn receive(&mut self, pieces: &mut [IoSliceMut<'_>]) -> io::Result<usize>;
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Socket for TcpStream {
    fn send(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        // A library cannot count on its program to ignore SIGPIPE.
        Ok(sendmsg(self, pieces, &mut SendAncillaryBuffer::default(), SendFlags::NOSIGNAL)?)
    }

    fn receive(&mut self, pieces: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        io::Read::read_vectored(self, pieces)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}
