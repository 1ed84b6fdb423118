//! A split's metric group coming and going, among few live siblings and among many.

use std::collections::VecDeque;

use criterion::{BenchmarkId, Criterion};
use resurge::internals::Tree;

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("detach");
    for siblings in [10, 100_000] {
        let task = Tree::default().group();
        let open = || task.child("split", "part-00000.csv");
        let mut splits: VecDeque<_> = (0..siblings).map(|_| open()).collect();
        // The oldest is the one that a search from the front would find last.
        group.bench_function(BenchmarkId::from_parameter(siblings), |bencher| {
            bencher.iter(|| {
                splits.pop_front();
                splits.push_back(open());
            });
        });
    }
    group.finish();
}
