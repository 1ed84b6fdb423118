//! The rescaling filter, by record size and by the share that it keeps.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use resurge::internals::{GroupRange, SEGMENT_BYTES, frame, hash_key};

/// Too many for the processor to learn which records are kept.
const SEGMENTS: usize = 64;

pub fn bench(criterion: &mut Criterion) {
    let mut room = vec![0; SEGMENT_BYTES];
    for record_bytes in [16, 100, 1000] {
        let each = SEGMENT_BYTES / (frame::HEADER_BYTES + record_bytes);
        let record = |key: usize| {
            let header = frame::header(record_bytes, hash_key(&key).unwrap());
            header.into_iter().chain(std::iter::repeat_n(7, record_bytes))
        };
        let segments: Vec<Vec<u8>> =
            (0..SEGMENTS).map(|n| (n * each..(n + 1) * each).flat_map(record).collect()).collect();
        let mut group = criterion.benchmark_group(format!("filter/{record_bytes} bytes"));
        group.throughput(Throughput::Bytes((SEGMENTS * segments[0].len()) as u64));
        for tasks in [2, 8] {
            let keep = GroupRange::of_task(0, tasks);
            group.bench_function(format!("1 in {tasks}"), |b| {
                b.iter(|| {
                    for frames in &segments {
                        let filtered = frame::filter(frames, keep, black_box(&mut room)).unwrap();
                        assert_eq!(filtered.read, frames.len());
                    }
                });
            });
        }
    }
}
