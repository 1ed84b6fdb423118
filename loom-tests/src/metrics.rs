//! The metric tree: a group that detaches, against its parent's close and against a reader.
//!
//! Loom counts every `Arc` when a model ends, so a node freed twice or never fails it.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread::spawn;
use resurge_core::internals::{List, Tree};

use crate::support::explore_briefly;

/// Loom fails the model unless every read happens before the drop.
struct Watched {
    /// The lock only makes the cell `Sync`. Loom does not see it, so it hides no race.
    cell: std::sync::Mutex<UnsafeCell<()>>,
    _alive: Arc<()>,
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.cell.get_mut().unwrap().with_mut(|_| ());
    }
}

fn watched(alive: &Arc<()>) -> Watched {
    Watched { cell: UnsafeCell::new(()).into(), _alive: alive.clone() }
}

fn count(list: &List<Watched>) -> usize {
    let mut seen = 0;
    list.for_each(|value| value.cell.lock().unwrap().with(|_| seen += 1));
    seen
}

/// Frees retired nodes. A reader flushes as it leaves, and garbage is freed two epochs later.
fn collect() {
    (0..3).for_each(|_| List::<()>::default().read(|_| ()));
}

#[test]
fn a_reader_sees_the_sibling_of_a_detaching_entry_and_nothing_freed() {
    let results = explore_briefly(|| {
        let (list, alive) = (List::default(), Arc::new(()));
        let (_sibling, leaving) = (list.push(watched(&Arc::new(()))), list.push(watched(&alive)));
        let watching = alive.clone();
        let detaching = spawn(move || {
            drop(leaving);
            collect();
            Arc::strong_count(&watching) == 2
        });
        let seen = count(&list);
        let freed_early = detaching.join().unwrap();
        (seen, freed_early)
    });
    assert!(results.iter().all(|(seen, _)| (1..=2).contains(seen)));
    assert!(results.contains(&(2, false)) && results.contains(&(1, true)), "{results:?}");
}

#[test]
fn an_entry_that_detaches_as_its_list_closes_is_freed_once() {
    let closed = explore_briefly(|| {
        let (list, alive) = (List::default(), Arc::new(()));
        let (sibling, leaving) = (list.push(watched(&alive)), list.push(watched(&alive)));
        let detaching = spawn(move || drop(leaving));
        let mut closed = 0;
        list.close(|value| value.cell.lock().unwrap().with(|_| closed += 1));
        detaching.join().unwrap();
        drop(sibling);
        assert_eq!(count(&list), 0);
        closed
    });
    assert_eq!(closed, [1, 2]);
}

#[test]
fn a_reader_walks_a_tree_that_is_closing() {
    let seen = explore_briefly(|| {
        let tree = Tree::default();
        let task = tree.group();
        let split = task.child("split", "a");
        let closing = spawn(move || drop((task, split)));
        let seen = tree.walk(&mut |_, _| ());
        closing.join().unwrap();
        assert_eq!(tree.walk(&mut |_, _| ()), 0);
        seen
    });
    assert_eq!(seen, [0, 1, 2]);
}
