//! Values through a ring, on one thread and between two.

use std::hint::black_box;
use std::thread::yield_now;

use criterion::{Criterion, Throughput};
use resurge::internals::ring;

/// Enough that a machine with one free core does not measure only its scheduler.
const SLOTS: usize = 4096;
/// Enough that starting the thread does not count.
const VALUES: u64 = 1 << 18;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("ring");
    let (mut producer, mut consumer) = ring(SLOTS);
    group.bench_function("push and pop", |b| {
        b.iter(|| {
            producer.push(black_box(7)).unwrap();
            consumer.pop().unwrap()
        });
    });
    group.throughput(Throughput::Elements(VALUES));
    group.bench_function("between threads", |b| b.iter(between_threads));
}

fn between_threads() {
    let (mut producer, mut consumer) = ring(SLOTS);
    let sending = std::thread::spawn(move || {
        for value in 0..VALUES {
            while producer.push(value).is_err() {
                yield_now();
            }
        }
    });
    let mut next = 0;
    while next < VALUES {
        match consumer.pop() {
            Some(value) => assert_eq!(value, std::mem::replace(&mut next, value + 1)),
            None => yield_now(),
        }
    }
    sending.join().unwrap();
}
