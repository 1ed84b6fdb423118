//! Lists and maps that are stored by element: a checkpoint writes a patch of what changed in them.

mod list;
mod map;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use list::List;
pub use map::Map;

/// Identifies one save of one collection. Both the collection and its key hold it, and a patch is
/// valid only while they agree. They differ if the job has put another collection under the key.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SaveId(Option<std::num::NonZero<u64>>);

/// How a collection stands to what is stored for its key.
#[derive(Default)]
struct Stored {
    id: SaveId,
    /// How many elements and patches a load would read.
    length: usize,
}

impl Stored {
    /// Notes a save, or a load, of `elements`.
    fn note(&mut self, saved: &mut SaveId, as_patch: bool, elements: usize) {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        if !as_patch {
            self.length = 0;
        }
        self.add(elements);
        self.id = SaveId(NEXT.fetch_add(1, Relaxed).try_into().ok());
        *saved = self.id;
    }

    fn add(&mut self, elements: usize) {
        self.length += elements + 1;
    }

    /// A collection is saved whole once a load would read much more than it holds. That costs no
    /// more than the patches since the last time did.
    fn can_patch(&self, saved: SaveId, changes: usize, elements: usize) -> bool {
        self.exists() && self.id == saved && self.length + changes <= 3 * elements
    }

    fn exists(&self) -> bool {
        self.id.0.is_some()
    }
}
