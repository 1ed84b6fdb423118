use std::fs;

use super::*;
use crate::io::{Disk, LocalDisk};
use crate::testing::{SEGMENT_BYTES, doorbell, pool};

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

#[test]
fn the_ring_finishes_a_short_read_in_and_outside_the_registered_slab() {
    const DONE: usize = 10;
    let Ok(ring) = Uring::ring() else {
        assert!(std::env::var_os("CI").is_none(), "CI must allow io_uring");
        return eprintln!("skipped: io_uring is refused here");
    };
    let (disk, spawner): (Arc<dyn Disk>, _) = (Arc::new(LocalDisk), Spawner::like_this_thread());
    let helper = Blocking::start(1, &disk, &doorbell(), &spawner).unwrap();
    let (mut uring, pools) = (Uring::new(ring, helper, &spawner), [pool(1), pool(1)]);
    uring.register(pools[0].slab()).unwrap();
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
