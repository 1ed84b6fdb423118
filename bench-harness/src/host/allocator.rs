//! The system allocator, with a count of its calls.
//!
//! Threads count on cache lines of their own. One shared counter would slow down exactly the peer
//! that allocates most.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

const SHARDS: usize = 64;

#[repr(align(128))]
struct Shard(AtomicU64);

static ALLOCATIONS: [Shard; SHARDS] = [const { Shard(AtomicU64::new(0)) }; SHARDS];
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    // Constant and without a destructor, so using it never allocates and never fails.
    static SHARD: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Allocations and reallocations so far, by all threads.
pub fn allocations() -> u64 {
    ALLOCATIONS.iter().map(|shard| shard.0.load(Relaxed)).sum()
}

fn count() {
    let shard = SHARD.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed) % SHARDS);
    SHARD.set(Some(shard));
    ALLOCATIONS[shard].0.fetch_add(1, Relaxed);
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to `System` unchanged, and `count` neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count();
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count();
        // SAFETY: `block` came from `System`, with this layout.
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `System`, with this layout.
        unsafe { System.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finished_threads_allocations_stay_counted() {
        let before = allocations();
        let allocate = || (0..100_000).for_each(|n| drop(std::hint::black_box(Box::new(n))));
        std::thread::spawn(allocate).join().unwrap();
        assert!(allocations() - before >= 100_000);
    }
}
