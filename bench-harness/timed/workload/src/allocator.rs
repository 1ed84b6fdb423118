//! The system allocator, with a count of its calls and, on request, of its live bytes.
//!
//! Threads count on cache lines of their own. One shared counter would slow down exactly the peer
//! that allocates most.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize};

const SHARDS: usize = 64;

#[repr(align(128))]
struct Shard {
    calls: AtomicU64,
    /// The live bytes. They are negative for a thread that frees what others allocate.
    bytes: AtomicIsize,
}

static COUNTS: [Shard; SHARDS] =
    [const { Shard { calls: AtomicU64::new(0), bytes: AtomicIsize::new(0) } }; SHARDS];
static TRACKS_HEAP: AtomicBool = AtomicBool::new(false);
static THREADS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    // This is constant and has no destructor, so using it never allocates and never fails.
    static SHARD: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Allocations and reallocations so far, by all threads.
pub(crate) fn allocations() -> u64 {
    COUNTS.iter().map(|shard| shard.calls.load(Relaxed)).sum()
}

/// Starts counting live bytes. It is off at first, so that the timed scenarios do not pay for it.
pub fn track_heap() {
    TRACKS_HEAP.store(true, Relaxed);
}

/// Bytes allocated since [`track_heap`], less those freed.
pub fn heap_bytes() -> isize {
    COUNTS.iter().map(|shard| shard.bytes.load(Relaxed)).sum()
}

/// Has the allocator give up the pages that it keeps for later, so that RSS shows what is in use.
pub fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            safe fn malloc_trim(keep_bytes: usize) -> std::ffi::c_int;
        }
        malloc_trim(0);
    }
}

fn count(bytes: isize) {
    shard().calls.fetch_add(1, Relaxed);
    count_bytes(bytes);
}

fn count_bytes(bytes: isize) {
    if TRACKS_HEAP.load(Relaxed) {
        shard().bytes.fetch_add(bytes, Relaxed);
    }
}

fn shard() -> &'static Shard {
    let shard = SHARD.get().unwrap_or_else(|| THREADS.fetch_add(1, Relaxed) % SHARDS);
    SHARD.set(Some(shard));
    &COUNTS[shard]
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to `System` unchanged, and counting neither allocates nor unwinds.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises are those that `System` needs.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        // SAFETY: `block` came from `System`, with this layout.
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count_bytes(-(layout.size() as isize));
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
