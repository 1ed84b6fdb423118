//! One record into bytes and back, by each kind of codec.

use std::hint::black_box;

use criterion::Criterion;
use resurge::internals::{encode, hash_key};
use resurge::{Encoder, Plain, Record, Result};

/// A key, a number and some text, with the text left in the segment.
struct Borrowed;

impl Record for Borrowed {
    type View<'a> = (u64, u64, &'a str);

    fn encode(view: &Self::View<'_>, to: &mut Encoder<'_>) -> Result<()> {
        to.serialize(view)
    }

    fn decode(bytes: &[u8]) -> Result<Self::View<'_>> {
        resurge::deserialize(bytes)
    }
}

pub fn bench(criterion: &mut Criterion) {
    let (key, number, text) = (123_456, 1 << 40, "x".repeat(84));
    both_ways::<Plain<[u64; 2]>>(criterion, "plain", &[key, number]);
    both_ways::<(u64, u64)>(criterion, "numbers", &(key, number));
    both_ways::<Borrowed>(criterion, "borrowed text", &(key, number, &text));
    both_ways::<(u64, u64, String)>(criterion, "owned text", &(key, number, text));
    let mut group = criterion.benchmark_group("codec/hash");
    group.bench_function("number", |b| b.iter(|| hash_key(black_box(&key)).unwrap()));
    group.bench_function("text", |b| b.iter(|| hash_key(black_box("account-123456")).unwrap()));
}

fn both_ways<T: Record>(criterion: &mut Criterion, name: &str, view: &T::View<'_>) {
    let mut group = criterion.benchmark_group(format!("codec/{name}"));
    let mut room = [0; 128];
    let length = encode::<T>(&mut room, view).unwrap();
    group.bench_function("encode", |b| {
        b.iter(|| encode::<T>(black_box(&mut room), black_box(view)).unwrap());
    });
    group.bench_function("decode", |b| b.iter(|| T::decode(black_box(&room[..length])).unwrap()));
}
