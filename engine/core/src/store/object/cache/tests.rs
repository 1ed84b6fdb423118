//! The cache over a bucket in memory: its bound, eviction, shared requests and failures.
#![allow(clippy::disallowed_methods, reason = "readers meet on real threads")]

use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use super::*;
use crate::store::object::memory::{Fate, Store};

const CHUNK: u64 = 10;
const SLOTS: u64 = 4;
const OBJECT_BYTES: u64 = 20 * CHUNK + 3;
const SIZES: Sizes =
    Sizes { chunk_bytes: CHUNK as usize, cache_bytes_max: SLOTS * CHUNK, ..Sizes::S3 };

/// A cache file that moves at most three bytes at a time, and can be made to fail.
#[derive(Default)]
struct Flaky {
    bytes: Mutex<Vec<u8>>,
    refuses_reads: AtomicBool,
    refuses_writes: AtomicBool,
}

impl File for Flaky {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        if self.refuses_reads.load(Relaxed) {
            return Err(io::Error::other("a bad sector"));
        }
        let bytes = lock(&self.bytes);
        let rest = bytes.get(offset as usize..).unwrap_or_default();
        io::Read::read(&mut &rest[..rest.len().min(3)], into)
    }

    fn read_cached(&self, into: &mut [u8], offset: u64) -> Option<usize> {
        self.read_at(into, offset).ok()
    }

    fn write_at(&self, pieces: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        if self.refuses_writes.load(Relaxed) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut bytes = lock(&self.bytes);
        let mut cursor = io::Cursor::new(&mut *bytes);
        cursor.set_position(offset);
        io::Write::write(&mut cursor, &pieces[0][..pieces[0].len().min(3)])
    }

    fn sync(&self) -> io::Result<()> {
        unreachable!("the cache need not be durable")
    }

    fn discard(&self, _: u64, _: u64) -> io::Result<()> {
        unreachable!("slots are reused in place")
    }

    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.bytes).len() as u64)
    }
}

struct Rig {
    store: Store,
    cache: Arc<Cache>,
    file: Arc<Flaky>,
    requests: Arc<AtomicUsize>,
}

/// No two objects have the same byte at the same offset.
fn byte(object: u8, offset: u64) -> u8 {
    object.wrapping_add(offset as u8)
}

impl Rig {
    fn new() -> Self {
        let file = Arc::new(Flaky::default());
        let same = file.clone();
        let cache = Cache::new(SIZES, move || Ok(same.clone()));
        Self { store: Store::new(SIZES), cache, file, requests: Arc::default() }
    }

    fn open(&self, object: u8) -> CachedReader {
        self.open_with(object, || Fate::Done)
    }

    fn open_with(
        &self,
        object: u8,
        fate: impl Fn() -> Fate + Send + Sync + 'static,
    ) -> CachedReader {
        let (key, requests) = (object.to_string(), self.requests.clone());
        let bytes = (0..OBJECT_BYTES).map(|offset| byte(object, offset)).collect();
        self.store.contents().objects.insert(key.clone(), bytes);
        let bucket = self.store.bucket(move |_, _| {
            requests.fetch_add(1, Relaxed);
            fate()
        });
        CachedReader::new(bucket, key.clone(), self.cache.object(Path::new(&key)))
    }

    /// Reads these chunks through a new handle, and gives the number of requests that it took.
    fn requests_for(&self, object: u8, chunks: impl IntoIterator<Item = u64>) -> usize {
        let (reader, before) = (self.open(object), self.requests.load(Relaxed));
        chunks.into_iter().for_each(|chunk| check(&reader, object, chunk * CHUNK + 1));
        self.requests.load(Relaxed) - before
    }
}

fn check(reader: &CachedReader, object: u8, offset: u64) {
    let mut page = [0; 7];
    let filled = reader.read_at(&mut page, offset).unwrap();
    assert_eq!(filled == 0, offset >= OBJECT_BYTES);
    assert!(offset + filled as u64 <= OBJECT_BYTES.max(offset));
    assert!((offset..).zip(&page[..filled]).all(|(at, &read)| read == byte(object, at)));
}

#[test]
fn threads_read_the_right_bytes_of_many_objects_through_a_file_that_stays_within_its_bound() {
    let rig = &Rig::new();
    thread::scope(|scope| {
        for seed in 0..6 {
            let (object, mut dice) = (seed % 3, fastrand::Rng::with_seed(seed.into()));
            let reader = rig.open(object);
            let offsets = (0..2000).map(move |_| dice.u64(..OBJECT_BYTES + 2 * CHUNK));
            scope.spawn(move || offsets.for_each(|offset| check(&reader, object, offset)));
        }
    });
    assert!(((SLOTS - 1) * CHUNK + 1..=SLOTS * CHUNK).contains(&rig.file.size().unwrap()));
    assert!(rig.requests.load(Relaxed) > 3 * 23, "evicted chunks were fetched again");
    assert!(lock(&rig.cache.index).fetches.is_empty());
}

#[test]
fn a_chunk_that_is_read_again_outlasts_those_that_are_not() {
    let rig = Rig::new();
    assert_eq!(rig.requests_for(0, 0..SLOTS), 4);
    assert_eq!(rig.requests_for(0, (SLOTS..20).flat_map(|chunk| [0, chunk])), 16);
    assert_eq!((rig.requests_for(0, [0]), rig.requests_for(0, [1])), (0, 1));
}

#[test]
fn a_core_gets_only_what_takes_no_waiting() {
    let (rig, mut page) = (Rig::new(), [0; 2]);
    let reader = rig.open(5);
    assert_eq!((reader.read_cached(&mut page, 12), rig.requests.load(Relaxed)), (None, 0));
    assert!(rig.cache.file.get().is_none(), "the file is made for the first chunk");
    rig.requests_for(5, [1]);
    assert_eq!((reader.read_cached(&mut page, 12), page), (Some(2), [17, 18]));
    let _contended = lock(&rig.cache.index);
    assert_eq!(reader.read_cached(&mut page, 12), None);
}

#[test]
fn a_slot_is_not_reused_under_its_reader() {
    for is_deleted in [false, true] {
        let rig = Rig::new();
        rig.requests_for(0, [0]);
        let object = rig.cache.object(Path::new("0"));
        let pin = lock(&rig.cache.index).slots.find((object.id, 0)).unwrap();
        if is_deleted {
            object.forget();
        }
        assert_eq!(rig.requests_for(100, 0..20), 20);
        let mut page = [9; 3];
        let read = rig.cache.read_slot(pin, &mut page, 0, |file, to, at| file.read_cached(to, at));
        assert_eq!((read, page), (Some(3), [0, 1, 2]));
    }
}

#[test]
fn two_readers_of_a_chunk_share_one_request() {
    let rig = Rig::new();
    let cache = rig.cache.clone();
    let answer_once_both_wait = move || {
        // The index holds the fetch too.
        while lock(&cache.index).fetches.values().all(|fetch| Arc::strong_count(fetch) < 3) {
            thread::yield_now();
        }
        Fate::Done
    };
    thread::scope(|scope| {
        for offset in [1, 8] {
            let reader = rig.open_with(0, answer_once_both_wait.clone());
            scope.spawn(move || check(&reader, 0, offset));
        }
    });
    assert_eq!(rig.requests.load(Relaxed), 1);
}

#[test]
fn one_handle_has_requests_for_several_chunks_under_way() {
    let (rig, all_asked) = (Rig::new(), Barrier::new(8));
    let reader = &rig.open_with(0, move || {
        all_asked.wait();
        Fate::Done
    });
    thread::scope(|scope| {
        for chunk in 0..8 {
            scope.spawn(move || check(reader, 0, chunk * CHUNK));
        }
    });
    assert_eq!(rig.requests.load(Relaxed), 8);
}

#[test]
fn a_failing_cache_file_costs_only_requests() {
    let rig = Rig::new();
    for (chunk, fault) in [(0, &rig.file.refuses_writes), (1, &rig.file.refuses_reads)] {
        fault.store(true, Relaxed);
        assert_eq!(rig.requests_for(0, [chunk; 9]), 9);
        fault.store(false, Relaxed);
        assert!(rig.requests_for(0, [chunk; 9]) <= 1, "the cache works again");
    }
    assert_eq!(rig.file.size().unwrap(), 2 * CHUNK, "no failure lost a slot");
    lock(&rig.file.bytes).clear();
    assert_eq!(rig.requests_for(0, [1]), 1);

    let cache = Cache::new(SIZES, || Err(io::ErrorKind::PermissionDenied.into()));
    assert_eq!(Rig { cache, ..rig }.requests_for(0, [0; 3]), 3);
}

#[test]
fn a_failed_request_fails_its_handle_and_is_not_cached() {
    let rig = Rig::new();
    let reader = rig.open_with(0, || Fate::Failed);
    for offset in [0, CHUNK] {
        assert_eq!(reader.read_at(&mut [0], offset).unwrap_err().to_string(), "an injected fault");
    }
    assert_eq!((rig.requests.load(Relaxed), rig.requests_for(0, [0])), (1, 1));
}
