//! Park and wake: no wake-up is lost. The work is published with relaxed stores, so only the
//! doorbell orders anything.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

use loom::sync::atomic::AtomicUsize;
use loom::thread::spawn;

use crate::support::{Core, explore, explore_bounded};

/// Gives how often the core parked before it saw all the work.
fn work_for_a_core(wakers: usize, pieces_each: usize) -> usize {
    let mut core = Core::new();
    let counts: Vec<_> = (0..wakers).map(|_| Arc::new(AtomicUsize::new(0))).collect();
    for count in &counts {
        let (count, waker) = (count.clone(), Waker::from(core.doorbell()));
        spawn(move || {
            for piece in 1..=pieces_each {
                count.store(piece, Relaxed);
                waker.wake_by_ref();
            }
        });
    }
    core.wait_for(|| counts.iter().all(|count| count.load(Relaxed) == pieces_each).then_some(()));
    core.parks
}

#[test]
fn work_that_races_with_a_park_is_seen() {
    assert_eq!(explore(|| work_for_a_core(1, 1)), [0, 1]);
}

#[test]
fn a_core_that_was_woken_can_be_woken_again() {
    assert_eq!(explore(|| work_for_a_core(1, 2)), [0, 1, 2]);
}

#[test]
fn one_waker_does_not_swallow_the_ring_of_another() {
    assert_eq!(explore_bounded(|| work_for_a_core(2, 1)), [0, 1, 2]);
}
