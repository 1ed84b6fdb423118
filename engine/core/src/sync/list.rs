//! A list that readers walk without a lock, and from which an entry removes itself in O(1).
//!
//! Readers follow `first` and `next` under an epoch guard. Writers take turns through a lock that
//! no reader ever takes, and only they touch `previous`. The list holds one count of each linked
//! node, and gives it up only when every reader that could have seen the node has left. An unlinked
//! node keeps its `next`, so a reader that stands on it finds its way on.

use std::cell::Cell;
use std::ops::Deref;
use std::ptr::null_mut;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_epoch::{self as epoch, Guard};

use super::shim::{Arc, AtomicPtr, Mutex, MutexGuard};

/// An epoch flush allocates, so it is done once for this many nodes. A loom model has too few nodes
/// for that, and flushes each.
const FLUSH_EVERY: usize = if cfg!(resurge_loom) { 1 } else { 32 };

thread_local! {
    static UNFLUSHED: Cell<usize> = const { Cell::new(0) };
}

struct Node<T> {
    next: AtomicPtr<Node<T>>,
    previous: AtomicPtr<Node<T>>,
    value: T,
}

struct Head<T> {
    first: AtomicPtr<Node<T>>,
    /// Once this is false, no link changes again and the nodes belong to whoever closed the list.
    open: Mutex<bool>,
}

/// Clones are the same list.
pub struct List<T: Send + Sync + 'static>(Arc<Head<T>>);

/// A value's place in a list. Dropping it removes the value.
pub struct Entry<T: Send + Sync + 'static> {
    list: List<T>,
    node: Arc<Node<T>>,
}

impl<T: Send + Sync> Default for List<T> {
    fn default() -> Self {
        Self(Arc::new(Head { first: AtomicPtr::new(null_mut()), open: Mutex::new(true) }))
    }
}

impl<T: Send + Sync> Clone for List<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync> List<T> {
    /// Adds a value at the front, so that it prolongs no walk. A closed list never shows the value.
    pub fn push(&self, value: T) -> Entry<T> {
        let open = self.lock();
        let first = self.0.first.load(Relaxed);
        let (next, previous) = (AtomicPtr::new(first), AtomicPtr::new(null_mut()));
        let node = Arc::new(Node { next, previous, value });
        if *open {
            let linked = Arc::into_raw(node.clone()).cast_mut();
            // SAFETY: the list counts each linked node, and the lock keeps it linked.
            if let Some(first) = unsafe { first.as_ref() } {
                first.previous.store(linked, Relaxed);
            }
            self.0.first.store(linked, Release);
        }
        Entry { list: self.clone(), node }
    }

    /// Visits, newest first, every value that is in the list throughout, and none twice. Nothing
    /// removed meanwhile is freed until this returns, so `visit` must not wait.
    pub fn for_each(&self, mut visit: impl FnMut(&T)) {
        let _guard = epoch::pin();
        let mut at = self.0.first.load(Acquire);
        // SAFETY: each node on the way was still linked at some time after the pin, so the list's
        // count of it outlasts the guard.
        while let Some(node) = unsafe { at.as_ref() } {
            visit(&node.value);
            at = node.next.load(Acquire);
        }
    }

    /// Runs a long walk, and then helps to free the nodes that its guard has kept alive.
    pub fn read<R>(&self, walk: impl FnOnce(&Self) -> R) -> R {
        let found = walk(self);
        epoch::pin().flush();
        found
    }

    /// Empties the list for good, and shows `removed` each value that was in it.
    pub fn close(&self, mut removed: impl FnMut(&T)) {
        let mut at = {
            let mut open = self.lock();
            *open = false;
            self.0.first.swap(null_mut(), Release)
        };
        // SAFETY: entries leave a closed list alone, so its counts have passed to this call.
        while let Some(node) = unsafe { at.as_ref() } {
            removed(&node.value);
            let unlinked = std::mem::replace(&mut at, node.next.load(Relaxed));
            // SAFETY: no new reader can reach the node, and it comes up once.
            unsafe { retire(unlinked, &epoch::pin()) };
        }
    }

    fn lock(&self) -> MutexGuard<'_, bool> {
        self.0.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Send + Sync> Deref for Entry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.node.value
    }
}

impl<T: Send + Sync> Drop for Entry<T> {
    fn drop(&mut self) {
        let open = self.list.lock();
        if !*open {
            return;
        }
        let (previous, next) = (self.node.previous.load(Relaxed), self.node.next.load(Relaxed));
        // SAFETY: the list is open, so this node and its neighbours are linked and counted.
        let (before, after) = unsafe { (previous.as_ref(), next.as_ref()) };
        if let Some(after) = after {
            after.previous.store(previous, Relaxed);
        }
        let unlinked = before.map_or(&self.list.0.first, |node| &node.next).swap(next, Release);
        // Retiring may run the destructors of other nodes.
        drop(open);
        // SAFETY: it is this entry's node, which only this call unlinks.
        unsafe { retire(unlinked, &epoch::pin()) };
    }
}

/// Gives up the list's count of `node` once the current readers have left.
///
/// # Safety
/// `node` must just have been unlinked, by the caller.
unsafe fn retire<T: Send + Sync + 'static>(node: *const Node<T>, guard: &Guard) {
    // SAFETY: `push` made this pointer from a count of its own, which is taken back only here.
    let count = unsafe { Arc::from_raw(node) };
    guard.defer(move || drop(count));
    UNFLUSHED.set(UNFLUSHED.get() + 1);
    if UNFLUSHED.get() == FLUSH_EVERY {
        UNFLUSHED.set(0);
        guard.flush();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn values(list: &List<u32>) -> Vec<u32> {
        let mut values = Vec::new();
        list.for_each(|value| values.push(*value));
        values
    }

    #[test]
    fn an_entry_leaves_from_the_middle_or_either_end() {
        let list = List::default();
        let [oldest, _older, middle, _newer, newest] = [1, 2, 3, 4, 5].map(|it| list.push(it));
        drop(middle);
        assert_eq!(values(&list), [5, 4, 2, 1]);
        drop((oldest, newest));
        assert_eq!(values(&list), [4, 2]);
    }

    #[test]
    fn a_reader_goes_on_from_an_entry_that_leaves_under_it() {
        let list = List::default();
        let mut entries = Vec::from([1, 2, 3].map(|it| list.push(it)));
        let mut seen = Vec::new();
        list.for_each(|&value| {
            entries.truncate(1);
            seen.push(value);
        });
        assert_eq!(seen, [3, 1]);
    }

    #[test]
    fn a_closed_list_stays_empty() {
        let (list, mut removed) = (List::default(), Vec::new());
        let before = list.push(1);
        list.close(|value| removed.push(*value));
        let after = list.push(2);
        assert_eq!((*before, *after, removed, values(&list)), (1, 2, vec![1], vec![]));
    }

    #[test]
    fn later_removals_free_earlier_ones() {
        let (list, watched) = (List::default(), Arc::new(()));
        drop(list.push(watched.clone()));
        let mut removals = (0..10_000_000).map(|_| drop(list.push(Arc::new(()))));
        assert!(removals.any(|()| Arc::strong_count(&watched) == 1));
    }
}
