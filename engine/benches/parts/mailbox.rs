//! The look that every step pays for, a message, and a checkpoint notice.

use std::hint::black_box;

use criterion::Criterion;
use resurge::internals::{CheckpointId, mailbox};

pub fn bench(criterion: &mut Criterion) {
    let (address, mut mailbox) = mailbox::<u64>(64, crate::doorbell());
    let mut group = criterion.benchmark_group("mailbox");
    group.bench_function("empty", |b| b.iter(|| black_box(&mut mailbox).receive()));
    group.bench_function("message", |b| {
        b.iter(|| {
            address.post(black_box(7)).unwrap();
            mailbox.receive().unwrap()
        });
    });
    let mut id = 0;
    group.bench_function("notice", |b| {
        b.iter(|| {
            id += 1;
            address.complete(CheckpointId(id));
            mailbox.receive().unwrap()
        });
    });
}
