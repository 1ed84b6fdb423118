//! A bounded queue from many senders to one receiver, after Dmitry Vyukov's array queue.
//!
//! A slot's `turn` says who may touch it. When it equals `position`, that is the sender that wins
//! the position from `tail`. When it equals `position + 1`, that is the receiver, which then
//! advances the turn by one lap.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;

use super::shim::{Arc, AtomicUsize, UnsafeCell};

struct Slot<T> {
    turn: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

struct Shared<T> {
    tail: CachePadded<AtomicUsize>,
    slots: Box<[Slot<T>]>,
}

// SAFETY: a slot has one owner at a time, so values are moved between threads but never shared.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn slot(&self, position: usize) -> &Slot<T> {
        &self.slots[position & (self.slots.len() - 1)]
    }
}

pub(crate) struct Sender<T>(Arc<Shared<T>>);

pub(crate) struct Receiver<T> {
    shared: Arc<Shared<T>>,
    head: usize,
}

/// A queue of `capacity` slots, which must be a power of two and at least two.
pub(crate) fn queue<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    assert!(capacity.is_power_of_two() && capacity >= 2);
    let slot = |turn| Slot { turn: AtomicUsize::new(turn), value: UnsafeCell::new(None) };
    let shared = Arc::new(Shared {
        tail: CachePadded::new(AtomicUsize::new(0)),
        slots: (0..capacity).map(slot).collect(),
    });
    (Sender(shared.clone()), Receiver { shared, head: 0 })
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Sender<T> {
    /// Hands the value back if the queue is full.
    pub(crate) fn push(&self, value: T) -> Result<(), T> {
        let mut position = self.0.tail.load(Relaxed);
        loop {
            let slot = self.0.slot(position);
            if (slot.turn.load(Acquire).wrapping_sub(position) as isize) < 0 {
                return Err(value);
            }
            // If the turn has gone past `position`, then so has `tail`, and this fails.
            let next = position.wrapping_add(1);
            match self.0.tail.compare_exchange(position, next, Relaxed, Relaxed) {
                Ok(_) => {
                    // SAFETY: it is this position's turn, and this sender alone won the position.
                    slot.value.with_mut(|cell| unsafe { *cell = Some(value) });
                    slot.turn.store(next, Release);
                    return Ok(());
                }
                Err(current) => position = current,
            }
        }
    }
}

impl<T> Receiver<T> {
    pub(crate) fn pop(&mut self) -> Option<T> {
        let slot = self.shared.slot(self.head);
        let next = self.head.wrapping_add(1);
        if slot.turn.load(Acquire) != next {
            return None;
        }
        // SAFETY: the sender has given the turn to the receiver, of which there is one.
        let value = slot.value.with_mut(|cell| unsafe { (*cell).take() });
        slot.turn.store(self.head.wrapping_add(self.shared.slots.len()), Release);
        self.head = next;
        value
    }
}
