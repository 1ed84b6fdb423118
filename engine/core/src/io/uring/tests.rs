use std::fs;
use std::io::IoSlice;

use super::*;
use crate::io::{Disk, LocalDisk};
use crate::memory::Pool;
use crate::test_support::{SEGMENT_BYTES, doorbell, pool};

/// A file that only the ring can read, as if none of it were in the page cache.
struct Cold(fs::File);

impl File for Cold {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.0.as_fd())
    }

    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
        unreachable!("the ring reads it")
    }

    fn write_at(&self, _: &[IoSlice<'_>], _: u64) -> io::Result<usize> {
        unreachable!("it is only read")
    }

    fn sync(&self) -> io::Result<()> {
        unreachable!("it is only read")
    }

    fn discard(&self, _: u64, _: u64) -> io::Result<()> {
        unreachable!("it is only read")
    }

    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }
}

/// A ring, and two pools of which it has registered the first.
fn ring_and_pools() -> Option<(Uring, [Pool; 2])> {
    let Ok(ring) = Uring::ring() else {
        assert!(std::env::var_os("CI").is_none(), "CI must allow io_uring");
        eprintln!("skipped: io_uring is refused here");
        return None;
    };
    let (disk, spawner): (Arc<dyn Disk>, _) = (Arc::new(LocalDisk), Spawner::like_this_thread());
    let helper = Blocking::start(1, &disk, &doorbell(), &spawner).unwrap();
    let (mut uring, pools) = (Uring::new(ring, helper, &spawner), [pool(1), pool(1)]);
    uring.register(pools[0].slab()).unwrap();
    Some((uring, pools))
}

#[test]
fn a_block_in_the_registered_slab_is_written_from_it_in_one_piece() {
    let Some((mut uring, [own, other])) = ring_and_pools() else { return };
    for (pool, skip, code) in [
        (&own, 0, opcode::WriteFixed::CODE),
        (&own, 1, opcode::Writev::CODE),
        (&other, 0, opcode::Write::CODE),
    ] {
        let mut open = pool.account(0).take().unwrap();
        open.room().fill(7);
        open.advance(100 + skip);
        let mut segment = open.seal();
        segment.skip(skip);
        let file: Arc<dyn File> = Arc::new(tempfile::tempfile().unwrap());
        let op = Op::Write { offset: 0, block: segment.with_header([1; 16]), done: 0 };
        let mut running = Running { id: 7, file: file.clone(), op, pieces: [iovec(&[]); 2] };
        assert_eq!(uring.entry(&mut running).get_opcode(), u32::from(code));
        uring.submit(7, Request::Do(file.clone(), running.op));
        uring.reap(true, &mut Vec::new());
        let mut stored = [0; SEGMENT_BYTES];
        let size = file.read_at(&mut stored, 0).unwrap();
        assert_eq!(stored[..size], [&[1; 16][..], &[7; 100]].concat());
    }
}

#[test]
fn the_ring_finishes_a_short_read_in_and_outside_the_registered_slab() {
    const DONE: usize = 10;
    let Some((mut uring, pools)) = ring_and_pools() else { return };
    let bytes: Vec<_> = (0..3 * SEGMENT_BYTES).map(|at| (at % 251) as u8).collect();
    let mut file = tempfile::tempfile().unwrap();
    io::Write::write_all(&mut file, &bytes).unwrap();
    let file = Arc::new(Cold(file));
    for pool in pools {
        let (offset, into) = (SEGMENT_BYTES as u64, pool.account(1).take().unwrap());
        uring.submit(
            7,
            Request::Do(file.clone(), Op::Read { offset, into, done: DONE, by: ReadBy::Core }),
        );
        let mut finished = Vec::new();
        uring.reap(true, &mut finished);
        let Some((7, Outcome::Done(Op::Read { mut into, .. }, read))) = finished.pop() else {
            panic!("the read did not finish");
        };
        assert_eq!(read.unwrap(), SEGMENT_BYTES - DONE);
        assert_eq!(into.whole()[DONE..], bytes[SEGMENT_BYTES + DONE..2 * SEGMENT_BYTES]);
    }
}

#[test]
fn completions_are_taken_while_submissions_wait_so_that_they_never_pile_up() {
    const REQUESTS: usize = 8 * ENTRIES as usize;
    let Some((mut uring, _)) = ring_and_pools() else { return };
    let file: Arc<dyn File> = Arc::new(tempfile::tempfile().unwrap());
    let mut requests = 0;
    // The kernel's workers decide when a sync completes, so this goes on until one has.
    while requests < REQUESTS || uring.collected.is_empty() {
        assert!(requests < 1_000 * REQUESTS, "no completion was taken");
        uring.submit(requests, Request::Do(file.clone(), Op::Sync));
        requests += 1;
    }
    let mut finished = Vec::new();
    while finished.len() < requests {
        let mut more = Vec::new();
        uring.reap(true, &mut more);
        finished.extend(more.into_iter().map(|(id, _)| id));
    }
    finished.sort_unstable();
    assert!(finished.into_iter().eq(0..requests));
}
