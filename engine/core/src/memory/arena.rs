//! Memory for hash tables: aligned to cache lines, and on huge pages once there is much of it.
//!
//! Tables are cut from a chunk in turn, and the chunk is unmapped with the last of them. Tables come
//! in few sizes, so a place that one has left goes to the next of the same size.

use std::alloc::Layout;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ptr::NonNull;
use std::rc::Rc;

use allocator_api2::alloc::{AllocError, Allocator, Global};
use memmap2::{Advice, MmapMut, MmapRaw};

const CACHE_LINE_BYTES: usize = 64;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A state this small is not worth a huge page.
const HEAP_BYTES_MAX: usize = HUGE_PAGE_BYTES / 2;
/// A chunk has room for at least this many tables, so that its unused end is a small part of it.
const TABLES_PER_CHUNK_MIN: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Arena(Rc<RefCell<Chunks>>);

#[derive(Default)]
struct Chunks {
    allocated_bytes: usize,
    heap_bytes: usize,
    /// The places that tables have left in chunks, by size and address.
    vacant: BTreeSet<(usize, usize)>,
    by_address: BTreeMap<usize, Chunk>,
    newest: usize,
}

struct Chunk {
    map: MmapRaw,
    used_bytes: usize,
    tables: usize,
}

impl Arena {
    pub(crate) fn allocated_bytes(&self) -> usize {
        self.0.borrow().allocated_bytes
    }
}

impl Chunks {
    fn reuse(&mut self, layout: Layout) -> Option<NonNull<[u8]>> {
        let mut places = self.vacant.range((layout.size(), 0)..(layout.size() + 1, 0));
        let &(size, address) =
            places.find(|(_, address)| address.is_multiple_of(layout.align()))?;
        self.vacant.remove(&(size, address));
        let (_, chunk) = self.by_address.range_mut(..=address).next_back()?;
        chunk.tables += 1;
        NonNull::new(std::ptr::slice_from_raw_parts_mut(
            chunk.map.as_mut_ptr().with_addr(address),
            size,
        ))
    }
}

impl Chunk {
    fn map(table_bytes: usize) -> Option<Self> {
        // Map one page more, since older kernels do not align a mapping to a huge page.
        let pages = table_bytes.checked_mul(TABLES_PER_CHUNK_MIN)?.div_ceil(HUGE_PAGE_BYTES) + 1;
        let map = MmapMut::map_anon(pages.checked_mul(HUGE_PAGE_BYTES)?).ok()?;
        // Huge pages are only an optimisation, so a kernel may refuse them.
        let _ = map.advise(Advice::HugePage);
        let used_bytes = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;
        Some(Self { map: map.into(), used_bytes, tables: 0 })
    }

    fn cut(&mut self, layout: Layout) -> Option<NonNull<[u8]>> {
        let base = self.map.as_mut_ptr();
        let start = (base.addr() + self.used_bytes).next_multiple_of(layout.align()) - base.addr();
        self.used_bytes = start.checked_add(layout.size()).filter(|&end| end <= self.map.len())?;
        self.tables += 1;
        NonNull::new(std::ptr::slice_from_raw_parts_mut(base.wrapping_add(start), layout.size()))
    }

    fn holds(&self, address: usize) -> bool {
        address.wrapping_sub(self.map.as_ptr().addr()) < self.map.len()
    }
}

/// Aligns a table to a cache line, since an entry that straddles two would cost two misses.
fn on_whole_lines(layout: Layout) -> Result<Layout, AllocError> {
    layout.align_to(CACHE_LINE_BYTES).map_err(|_| AllocError)
}

// SAFETY: no byte of a chunk is handed out again before it has been given back, and a chunk stays
// mapped for as long as it has a table and any clone of the arena lives. All else is the global
// allocator's.
unsafe impl Allocator for Arena {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        let (layout, chunks) = (on_whole_lines(layout)?, &mut *self.0.borrow_mut());
        let is_small =
            chunks.by_address.is_empty() && chunks.heap_bytes + layout.size() <= HEAP_BYTES_MAX;
        let table = if is_small || layout.size() == 0 {
            let table = Global.allocate(layout)?;
            chunks.heap_bytes += layout.size();
            table
        } else if let Some(table) = chunks.reuse(layout) {
            table
        } else if let Some(table) =
            chunks.by_address.get_mut(&chunks.newest).and_then(|it| it.cut(layout))
        {
            table
        } else {
            let mut chunk = Chunk::map(layout.size()).ok_or(AllocError)?;
            let table = chunk.cut(layout).ok_or(AllocError)?;
            chunks.newest = chunk.map.as_ptr().addr();
            chunks.by_address.insert(chunks.newest, chunk);
            table
        };
        chunks.allocated_bytes += layout.size();
        Ok(table)
    }

    unsafe fn deallocate(&self, table: NonNull<u8>, layout: Layout) {
        let (address, chunks) = (table.addr().get(), &mut *self.0.borrow_mut());
        chunks.allocated_bytes -= layout.size();
        match chunks.by_address.range_mut(..=address).next_back() {
            Some((&start, chunk)) if chunk.holds(address) => {
                chunk.tables -= 1;
                if chunk.tables > 0 {
                    chunks.vacant.insert((layout.size(), address));
                } else {
                    chunks.vacant.retain(|&(_, vacant)| !chunk.holds(vacant));
                    chunks.by_address.remove(&start);
                }
            }
            _ => {
                chunks.heap_bytes -= layout.size();
                let layout = on_whole_lines(layout).expect("it was allocated so");
                // SAFETY: it is in no chunk, so `allocate` had it from `Global` with this layout.
                unsafe { Global.deallocate(table, layout) };
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use allocator_api2::vec::Vec as ArenaVec;

    use super::*;

    #[test]
    fn a_place_that_a_table_has_left_goes_to_the_next_of_its_size() {
        let arena = Arena::default();
        let table = || ArenaVec::<u8, _>::with_capacity_in(HEAP_BYTES_MAX + 1, arena.clone());
        let (first, _second) = (table(), table());
        let place = first.as_ptr();
        drop(first);
        assert_eq!(arena.allocated_bytes(), HEAP_BYTES_MAX + 1);
        assert_eq!(table().as_ptr(), place);
    }

    #[test]
    fn tables_that_double_keep_their_bytes_and_leave_no_chunk_behind() {
        let arena = Arena::default();
        let chunks = || arena.0.borrow().by_address.len();
        let mut tables: Vec<_> =
            (0..64).map(|_| ArenaVec::<u8, _>::new_in(arena.clone())).collect();
        for bytes in (10..19).map(|bits| (1 << bits) + 16) {
            for (fill, table) in (0..).zip(&mut tables) {
                table.reserve_exact(bytes - table.len());
                table.resize(bytes, fill);
                assert!(table.as_ptr().addr().is_multiple_of(CACHE_LINE_BYTES));
            }
            assert_eq!(chunks() == 0, bytes * 65 < HEAP_BYTES_MAX, "{bytes} bytes each");
        }
        assert!((0..).zip(&tables).all(|(fill, table)| table.iter().all(|&byte| byte == fill)));
        assert!(chunks() <= 5, "{} chunks hold 16 MiB", chunks());
        drop(tables);
        assert_eq!((chunks(), arena.0.borrow().heap_bytes), (0, 0));
    }
}
