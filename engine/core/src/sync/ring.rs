//! A bounded queue from one producer to one consumer.
//!
//! The slots from `head` up to `tail` belong to the consumer and the rest to the producer. Each
//! side writes only its own index, and hands a slot over by a release store of it.

use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use super::shim::{Arc, AtomicUsize, UnsafeCell};

struct Shared<T> {
    head: CachePadded<AtomicUsize>,
    tail: CachePadded<AtomicUsize>,
    slots: Box<[UnsafeCell<Option<T>>]>,
}

// SAFETY: a slot has one owner at a time, so values are moved between threads but never shared.
unsafe impl<T: Send> Sync for Shared<T> {}

impl<T> Shared<T> {
    fn slot(&self, position: usize) -> &UnsafeCell<Option<T>> {
        &self.slots[position & (self.slots.len() - 1)]
    }
}

pub struct Producer<T> {
    shared: Arc<Shared<T>>,
    tail: usize,
    /// The consumer's index, reloaded only when the ring looks full, to leave its cache line alone.
    known_head: usize,
}

pub struct Consumer<T> {
    shared: Arc<Shared<T>>,
    head: usize,
    known_tail: usize,
}

/// A ring of `capacity` slots, which must be a power of two.
pub fn ring<T>(capacity: usize) -> (Producer<T>, Consumer<T>) {
    assert!(capacity.is_power_of_two());
    let shared = Arc::new(Shared {
        head: CachePadded::new(AtomicUsize::new(0)),
        tail: CachePadded::new(AtomicUsize::new(0)),
        slots: (0..capacity).map(|_| UnsafeCell::new(None)).collect(),
    });
    let producer = Producer { shared: shared.clone(), tail: 0, known_head: 0 };
    (producer, Consumer { shared, head: 0, known_tail: 0 })
}

impl<T> Producer<T> {
    /// Hands the value back if the ring is full.
    pub fn push(&mut self, value: T) -> Result<(), T> {
        let capacity = self.shared.slots.len();
        if self.tail.wrapping_sub(self.known_head) == capacity {
            self.known_head = self.shared.head.load(Acquire);
            if self.tail.wrapping_sub(self.known_head) == capacity {
                return Err(value);
            }
        }
        // SAFETY: the consumer has released this slot, and cannot see it again before the store below.
        self.shared.slot(self.tail).with_mut(|slot| unsafe { *slot = Some(value) });
        self.tail = self.tail.wrapping_add(1);
        self.shared.tail.store(self.tail, Release);
        Ok(())
    }
}

impl<T> Consumer<T> {
    pub fn pop(&mut self) -> Option<T> {
        if self.head == self.known_tail {
            self.known_tail = self.shared.tail.load(Acquire);
            if self.head == self.known_tail {
                return None;
            }
        }
        // SAFETY: the producer has released this slot, and cannot reuse it before the store below.
        let value = self.shared.slot(self.head).with_mut(|slot| unsafe { (*slot).take() });
        self.head = self.head.wrapping_add(1);
        self.shared.head.store(self.head, Release);
        value
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_full_ring_hands_the_value_back_and_keeps_order() {
        let (mut producer, mut consumer) = super::ring(2);
        for lap in 0..3 {
            assert_eq!([0, 1, 2].map(|n| producer.push(lap + n)), [Ok(()), Ok(()), Err(lap + 2)]);
            assert_eq!([(); 3].map(|()| consumer.pop()), [Some(lap), Some(lap + 1), None]);
        }
    }
}
