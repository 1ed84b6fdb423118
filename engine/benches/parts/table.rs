//! Keyed state: creating, updating, encoding and loading counters, in cache and out of it.

use criterion::{Criterion, Throughput};
use resurge::internals::{Encoded, ErasedTable, GroupRange, KeyHash, Table, hash_key};

type Counters = Table<u64, u64, ()>;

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
        let saved = save(&mut table);
        group.bench_function("save", |b| b.iter(|| save(&mut table)));
        group.bench_function("load", |b| b.iter(|| load(all, &saved)));
    }
}

fn count_each(table: &mut Counters, keys: &[(KeyHash, u64)]) {
    for &(hash, key) in keys {
        let counted = table.update(hash, table.find(hash, &key), |_, value, changed| {
            changed.set(true);
            *value.state.get_or_insert(0) += 1;
        });
        counted.unwrap();
    }
}

/// Every entry, a key group at a time.
fn save(table: &mut Counters) -> Vec<Encoded> {
    table.journal().freeze(true).unwrap();
    let (mut groups, mut group) = (Vec::new(), Encoded::default());
    while table.encode_next_group(&mut group).unwrap() {
        groups.push(std::mem::take(&mut group));
    }
    table.journal().flushed();
    groups
}

fn load(all: GroupRange, groups: &[Encoded]) -> Counters {
    let mut table = Counters::new(all);
    table.set_complete(false);
    for Encoded { bytes, index } in groups {
        for (hash, body) in index {
            table.load(*hash, &bytes[body.clone()]).unwrap();
        }
    }
    assert!(table.entries() > 0);
    table
}
