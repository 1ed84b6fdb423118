//! A split's metric group coming and going, among few live siblings and among many.

use std::collections::VecDeque;

use criterion::{BenchmarkId, Criterion};
use resurge::internals::Tree;

const FEW: usize = 10;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("detach");
    // The group that goes has outlived `outlived` others. After many, it is no longer in cache.
    for (name, siblings, outlived) in
        [("recent", FEW, FEW), ("recent", 100_000, FEW), ("oldest", 100_000, 100_000)]
    {
        let task = Tree::default().group();
        let open = || task.child("split", "part-00000.csv");
        let _resting: Vec<_> = (outlived..siblings).map(|_| open()).collect();
        let mut splits: VecDeque<_> = (0..outlived).map(|_| open()).collect();
        group.bench_function(BenchmarkId::new(name, siblings), |bencher| {
            bencher.iter(|| {
                splits.pop_front();
                splits.push_back(open());
            });
        });
    }
    group.finish();
}
