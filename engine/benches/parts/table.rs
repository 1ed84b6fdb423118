//! Keyed state: creating, updating, saving and loading counters, in cache and out of it.

use criterion::{Criterion, Throughput};
use resurge::internals::{GroupRange, KeyHash, Stored, Table, hash_key};

type Counters = Table<u64, Option<u64>>;

pub fn bench(criterion: &mut Criterion) {
    let all = GroupRange::of_task(0, 1);
    for count in [10_000, 1_000_000] {
        // A record brings its hash with it, so hashing is not part of an update.
        let keys: Vec<_> = (0..count).map(|key| (hash_key(&key).unwrap(), key)).collect();
        let mut group = criterion.benchmark_group(format!("table/{count} keys"));
        group.throughput(Throughput::Elements(count)).sample_size(20);
        let filled = || {
            let mut table = Counters::new(all);
            count_each(&mut table, &keys);
            table
        };
        group.bench_function("create", |b| b.iter(filled));
        let mut table = filled();
        group.bench_function("update", |b| b.iter(|| count_each(&mut table, &keys)));
        let saved = save(&mut table, all);
        group.bench_function("save", |b| b.iter(|| save(&mut table, all)));
        group.bench_function("load", |b| {
            b.iter(|| {
                let mut table = Counters::new(all);
                for (group, bytes) in saved.iter().enumerate().filter(|(_, b)| !b.is_empty()) {
                    table.load_group(group, bytes).unwrap();
                }
                assert_eq!(table.entries(), keys.len());
            });
        });
    }
}

fn count_each(table: &mut Counters, keys: &[(KeyHash, u64)]) {
    for &(hash, key) in keys {
        let counted = table.update(hash, table.find(hash, &key), |_, value, before_change| {
            before_change.into_iter().for_each(|show| show(value));
            *value.get_or_insert(0) += 1;
        });
        counted.unwrap();
    }
}

/// A whole snapshot, as a record for each key group.
fn save(table: &mut Counters, groups: GroupRange) -> Vec<Vec<u8>> {
    table.journal().end_epoch().unwrap();
    table.journal().begin_snapshot(groups);
    let mut records = vec![Vec::new(); groups.count()];
    for (group, record) in records.iter_mut().enumerate() {
        table.encode_group(group, record).unwrap();
    }
    table.journal().end_snapshot();
    records
}
