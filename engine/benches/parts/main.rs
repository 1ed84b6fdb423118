//! The parts of the data path, one at a time:
//! `cargo bench -p resurge --features internals --bench parts`.

mod codec;
mod detach;
mod filter;
mod mailbox;
mod ring;
mod slab;
mod table;

use std::sync::Arc;

use criterion::{criterion_group, criterion_main};
use resurge::internals::{Doorbell, Signal};

/// The doorbell of a core that is awake, as a busy one is.
fn doorbell() -> Arc<Doorbell> {
    struct Awake;
    impl Signal for Awake {
        fn raise(&self) {
            unreachable!("no bench parks");
        }
    }
    Doorbell::new(Arc::new(Awake))
}

criterion_group!(
    parts,
    slab::bench,
    ring::bench,
    mailbox::bench,
    codec::bench,
    table::bench,
    filter::bench,
    detach::bench
);
criterion_main!(parts);
