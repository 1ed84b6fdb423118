//! A segment's round trip: out of the pool and home again.

use std::hint::black_box;

use criterion::Criterion;
use resurge::internals::{Pool, SEGMENT_BYTES};

pub fn bench(criterion: &mut Criterion) {
    let pool = Pool::map(64, SEGMENT_BYTES, crate::doorbell()).unwrap();
    let account = pool.account(64);
    let mut group = criterion.benchmark_group("slab");
    group.bench_function("take and recycle", |b| b.iter(|| account.take().unwrap()));
    let sealed = account.take().unwrap().seal();
    group.bench_function("share and release", |b| b.iter(|| black_box(&sealed).clone()));
    drop(sealed);
    assert_eq!(pool.outstanding(), 0);
}
