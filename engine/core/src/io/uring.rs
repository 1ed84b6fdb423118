//! The io_uring back end.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;

use io_uring::{IoUring, Probe, opcode, squeue, types};

use super::backend::{Backend, Op, Outcome, ReadBy, Request};
use super::blocking::Blocking;
use super::disk::{File, PUNCH_HOLE};
use super::park::Spawner;
use crate::memory::Slab;
use crate::sync::shim;

const ENTRIES: u32 = 256;
/// The kernel's limit on one registered buffer.
const REGISTERED_BYTES_MAX: usize = 1 << 30;

pub(crate) struct Uring {
    ring: IoUring,
    /// Boxed, because the kernel holds pointers into each.
    running: slab::Slab<Box<Running>>,
    /// Completions that were taken to make room for a submission.
    collected: Vec<(usize, Outcome)>,
    /// Opens files, so that every open goes through the [`Disk`](super::Disk); the kernel would
    /// hand an open to a thread too. It also serves files without a descriptor, and reads meant for
    /// a helper.
    helper: Blocking,
    registered: Option<shim::Arc<Slab>>,
}

struct Running {
    id: usize,
    file: Arc<dyn File>,
    op: Op,
    pieces: [libc::iovec; 2],
}

impl Uring {
    /// A ring, if the kernel allows one that can do all we need.
    pub(crate) fn ring() -> io::Result<IoUring> {
        let ring = IoUring::new(ENTRIES)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        let needed = [opcode::Read::CODE, opcode::Writev::CODE, opcode::Fallocate::CODE];
        if ring.params().is_feature_nodrop() && needed.iter().all(|&op| probe.is_supported(op)) {
            Ok(ring)
        } else {
            Err(io::Error::other("this kernel's io_uring is too old"))
        }
    }

    pub(crate) fn new(ring: IoUring, helper: Blocking, spawner: &Spawner) -> Self {
        // Keep the kernel's workers off the pinned core. Older kernels refuse this, which is
        // harmless.
        let _ = ring.submitter().register_iowq_aff(&spawner.cpu_set());
        Self { ring, running: slab::Slab::new(), collected: Vec::new(), helper, registered: None }
    }

    /// Lets reads into `slab` and writes from it skip the pinning of pages, if the locked-memory limit allows.
    pub(crate) fn register(&mut self, slab: shim::Arc<Slab>) -> io::Result<()> {
        let span = slab.span();
        if span.len() > REGISTERED_BYTES_MAX {
            return Err(io::Error::other("a core's slab is over 1 GiB"));
        }
        let buffer = libc::iovec { iov_base: span.cast(), iov_len: span.len() };
        // SAFETY: `registered` keeps the mapping alive until after the ring is dropped.
        unsafe { self.ring.submitter().register_buffers(&[buffer])? };
        self.registered = Some(slab);
        Ok(())
    }

    fn entry(&self, running: &mut Running) -> squeue::Entry {
        let file =
            types::Fd(running.file.descriptor().expect("a ring serves real files").as_raw_fd());
        match &mut running.op {
            Op::Read { offset, into, done, .. } => {
                self.read(file, &mut into.whole()[*done..], *offset + *done as u64)
            }
            Op::ReadRange { offset, bytes, into, done } => {
                self.read(file, &mut into.room(*bytes)[*done..], *offset + *done as u64)
            }
            Op::WriteRange { offset, bytes, done } => {
                self.write(file, &bytes[*done..], *offset + *done as u64)
            }
            Op::Write { offset, block, done } => match block.pieces(*done) {
                [[], whole] => self.write(file, whole, *offset + *done as u64),
                pieces => {
                    running.pieces = pieces.map(iovec);
                    let write = opcode::Writev::new(file, running.pieces.as_ptr(), 2);
                    write.offset(*offset + *done as u64).build()
                }
            },
            Op::Sync => opcode::Fsync::new(file).flags(types::FsyncFlags::DATASYNC).build(),
            Op::Discard { offset, bytes } => {
                let mode = PUNCH_HOLE.bits() as i32;
                opcode::Fallocate::new(file, *bytes).offset(*offset).mode(mode).build()
            }
        }
    }

    fn read(&self, file: types::Fd, room: &mut [u8], offset: u64) -> squeue::Entry {
        let (start, length) = (room.as_mut_ptr(), room.len() as u32);
        if self.is_registered(start) {
            opcode::ReadFixed::new(file, start, length, 0).offset(offset).build()
        } else {
            opcode::Read::new(file, start, length).offset(offset).build()
        }
    }

    fn write(&self, file: types::Fd, bytes: &[u8], offset: u64) -> squeue::Entry {
        let (start, length) = (bytes.as_ptr(), bytes.len() as u32);
        if self.is_registered(start) {
            opcode::WriteFixed::new(file, start, length, 0).offset(offset).build()
        } else {
            opcode::Write::new(file, start, length).offset(offset).build()
        }
    }

    /// A segment from another core is not: each ring would count its slab as locked memory again.
    fn is_registered(&self, start: *const u8) -> bool {
        let holds = |span: *mut [u8]| start.addr().wrapping_sub(span.addr()) < span.len();
        self.registered.as_ref().is_some_and(|slab| holds(slab.span()))
    }

    fn enter(&mut self, completions: usize) {
        if let Err(cause) = self.ring.submit_and_wait(completions) {
            let passing = [libc::EINTR, libc::EAGAIN, libc::EBUSY].map(Some);
            assert!(passing.contains(&cause.raw_os_error()), "io_uring stopped working: {cause}");
        }
    }

    fn collect(&mut self) {
        for completion in self.ring.completion() {
            let Running { id, op, .. } = *self.running.remove(completion.user_data() as usize);
            let code = completion.result();
            let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            self.collected.push((id, Outcome::Done(op, result)));
        }
    }
}

fn iovec(piece: &[u8]) -> libc::iovec {
    libc::iovec { iov_base: piece.as_ptr().cast_mut().cast(), iov_len: piece.len() }
}

impl Backend for Uring {
    fn submit(&mut self, id: usize, request: Request) {
        let is_for_ring = match &request {
            Request::Open(..)
            | Request::Remove(_)
            | Request::Do(_, Op::Read { by: ReadBy::Helper(_), .. }) => false,
            Request::Do(file, _) => file.descriptor().is_some(),
        };
        if !is_for_ring {
            return self.helper.submit(id, request);
        }
        let Some(Request::Do(file, op)) = self.helper.submit_if_cached(id, request) else { return };
        let mut running = Box::new(Running { id, file, op, pieces: [iovec(&[]); 2] });
        let entry = self.entry(&mut running).user_data(self.running.insert(running) as u64);
        // SAFETY: the file, buffer and vectors stay in `running` until the completion is collected.
        while unsafe { self.ring.submission().push(&entry) }.is_err() {
            // Before Linux 5.12, a ring whose completions have overflowed takes no submission.
            self.collect();
            self.enter(0);
        }
    }

    fn reap(&mut self, wait: bool, finished: &mut Vec<(usize, Outcome)>) {
        finished.append(&mut self.collected);
        self.helper.reap(wait && self.running.is_empty(), finished);
        while !self.running.is_empty() {
            let waits = wait && finished.is_empty();
            let queue = self.ring.submission();
            let has_news = !queue.is_empty() || queue.cq_overflow();
            drop(queue);
            if waits || has_news {
                self.enter(waits.into());
            }
            self.collect();
            finished.append(&mut self.collected);
            if self.ring.submission().is_empty() && !(wait && finished.is_empty()) {
                break;
            }
        }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.ring.as_fd())
    }
}

impl Drop for Uring {
    /// Closing a ring does not wait for it, so the kernel could still be using the buffers.
    fn drop(&mut self) {
        // If waiting panics, leaking the buffers is the only safe course.
        let mut running = std::mem::ManuallyDrop::new(std::mem::take(&mut self.running));
        while !running.is_empty() {
            self.enter(1);
            for completion in self.ring.completion() {
                running.remove(completion.user_data() as usize);
            }
        }
        drop(std::mem::ManuallyDrop::into_inner(running));
        // Unregistering returns the locked-memory allowance at once. A close returns it only later.
        let _ = self.ring.submitter().unregister_buffers();
    }
}

#[cfg(test)]
mod tests;
