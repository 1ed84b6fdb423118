//! The object disk on a bucket in memory: parts, reading ahead, lost answers and refusals.

use std::io::IoSlice;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::memory::{Fate, Store, Verb};
use super::{ObjectDisk, Sizes};
use crate::error::{Error, ErrorKind};
use crate::io::{Disk, File, LocalDisk, Mode};

const SIZES: Sizes = Sizes {
    first_read_bytes: 16,
    read_bytes_max: 64,
    part_bytes: 100,
    reorder_bytes: 30,
    ahead_bytes: 300,
    chunk_bytes: 20,
    cache_bytes_max: 1000,
};

type Log = Arc<Mutex<Vec<Verb>>>;

/// Every request with this verb meets that fate.
fn mount(store: &Store, odd: Verb, fate: Fate) -> (ObjectDisk, Log) {
    let log = Log::default();
    let noted = log.clone();
    let disk = store.mount(Arc::new(LocalDisk), move |verb, _| {
        noted.lock().unwrap().push(verb);
        if verb == odd { fate } else { Fate::Done }
    });
    (disk, log)
}

fn count(log: &Log, verb: Verb) -> usize {
    log.lock().unwrap().iter().filter(|&&sent| sent == verb).count()
}

fn bytes(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// Each pair of writes is swapped, as a back end may do.
fn write(disk: &ObjectDisk, url: &str, bytes: &[u8]) -> std::io::Result<()> {
    let file = disk.open(Path::new(url), Mode::Create)?;
    for pair in Vec::from_iter(bytes.chunks(10).enumerate()).chunks(2) {
        for (index, piece) in pair.iter().rev() {
            file.write_at(&[IoSlice::new(piece)], *index as u64 * 10)?;
        }
    }
    file.sync()
}

#[test]
fn a_file_of_any_size_comes_back_as_written() {
    for length in [0, 1, 16, 130, 131, 231, 5000] {
        let store = Store::new(SIZES);
        let (disk, log) = mount(&store, Verb::Get, Fate::Done);
        write(&disk, "s3://b/file", &bytes(length)).unwrap();
        assert_eq!(count(&log, Verb::Complete), usize::from(length > 130));
        let file = disk.open(Path::new("s3://b/file"), Mode::Read).unwrap();
        let (mut read, mut block) = (Vec::new(), [0; 7]);
        while let filled @ 1.. = file.read_at(&mut block, read.len() as u64).unwrap() {
            read.extend(&block[..filled]);
        }
        assert_eq!((read, file.size().unwrap()), (bytes(length), length as u64));
        assert!(count(&log, Verb::Get) <= length / 64 + 5, "no range is fetched twice");
        assert_eq!(file.read_at(&mut block[..1], 0).unwrap(), length.min(1));
    }
}

#[test]
fn a_file_of_more_parts_than_s3_takes_is_refused() {
    let disk = mount(&Store::new(SIZES), Verb::Get, Fate::Done).0;
    write(&disk, "s3://b/largest", &bytes(SIZES.part_bytes * 10_000)).unwrap();
    let error = write(&disk, "s3://b/file", &bytes(SIZES.part_bytes * 10_000 + 1)).unwrap_err();
    assert!(error.to_string().contains("holds at most"), "{error}");
}

#[test]
fn reading_ahead_is_bounded_for_all_files_together() {
    let store = Store::new(SIZES);
    let (disk, log) = mount(&store, Verb::Get, Fate::Done);
    write(&disk, "s3://b/file", &bytes(5000)).unwrap();
    let requests_for_three_ranges = || {
        let before = count(&log, Verb::Get);
        let file = disk.open(Path::new("s3://b/file"), Mode::Read).unwrap();
        (0..33).for_each(|offset| assert_eq!(file.read_at(&mut [0], offset).unwrap(), 1));
        (count(&log, Verb::Get) - before, file)
    };
    let open: Vec<_> = (0..4).map(|_| requests_for_three_ranges()).collect();
    assert!(open[0].0 > 3 && open[3].0 == 3, "the last file gets only what it needs");
    let first = open[0].0;
    drop(open);
    assert_eq!(requests_for_three_ranges().0, first);
}

/// Reads as the driver does: first what takes no waiting, and then the rest.
fn read(file: &dyn File, offset: usize, length: usize) -> Vec<u8> {
    let mut read = vec![0; length];
    let mut done = file.read_cached(&mut read, offset as u64).unwrap_or(0);
    while done < length {
        let filled = file.read_at(&mut read[done..], (offset + done) as u64).unwrap();
        assert!(filled > 0);
        done += filled;
    }
    read
}

#[test]
fn a_scan_whose_reads_overlap_takes_the_same_requests_as_one_whose_reads_do_not() {
    let (store, whole) = (Store::new(SIZES), bytes(5000));
    let (disk, log) = mount(&store, Verb::Get, Fate::Done);
    write(&disk, "s3://b/file", &whole).unwrap();
    let requests_after_each_read = |overlap: usize| {
        let file = disk.open(Path::new("s3://b/file"), Mode::Read).unwrap();
        log.lock().unwrap().clear();
        let read_to = |end: usize| {
            let start = (end - 5).saturating_sub(overlap);
            assert_eq!(read(&*file, start, end - start), whole[start..end]);
            count(&log, Verb::Get)
        };
        Vec::from_iter((5..=5000).step_by(5).map(read_to))
    };
    let plain = requests_after_each_read(0);
    assert!(plain[100] >= 505 / 64 + 4, "it reads ahead");
    (1..10).for_each(|overlap| assert_eq!(requests_after_each_read(overlap), plain));
}

#[test]
fn checking_the_last_byte_takes_one_request() {
    let store = Store::new(SIZES);
    let (disk, log) = mount(&store, Verb::Get, Fate::Done);
    write(&disk, "s3://b/file", &bytes(5000)).unwrap();
    let file = disk.open(Path::new("s3://b/file"), Mode::Read).unwrap();
    file.prefetch(4999);
    assert_eq!((file.read_at(&mut [0], 4999).unwrap(), count(&log, Verb::Get)), (1, 1));
}

#[test]
fn a_layer_is_cached_from_its_upload_until_it_is_deleted() {
    const LAYER: &str = "s3://b/x/1-2-1-0-7.layer";
    for (url, length, requests) in [(LAYER, 55, 0), (LAYER, 555, 0), ("s3://b/x/other", 55, 3)] {
        let (mut store, dir) = (Store::new(SIZES), tempfile::tempdir().unwrap());
        store.cache_dir = dir.path().into();
        let (disk, log) = mount(&store, Verb::Get, Fate::Done);
        write(&disk, url, &bytes(length)).unwrap();
        let file = disk.open(Path::new(url), Mode::ReadRandom).unwrap();
        assert_eq!((read(&*file, 0, length), count(&log, Verb::Get)), (bytes(length), requests));
        assert_eq!(file.size().unwrap(), length as u64);
        assert_eq!(dir.path().read_dir().unwrap().count(), 0, "the cache file has no name");
        disk.remove(Path::new(url)).unwrap();
        assert_eq!(file.read_at(&mut [0], 0).unwrap_err().kind(), std::io::ErrorKind::NotFound);
    }
}

#[test]
fn a_write_whose_answer_misleads_still_counts() {
    for (verb, length) in [(Verb::Create, 50), (Verb::Complete, 500)] {
        for fate in [Fate::Doubled, Fate::Unanswered] {
            let store = Store::new(SIZES);
            let (disk, log) = mount(&store, verb, fate);
            write(&disk, "s3://b/file", &bytes(length)).unwrap();
            assert_eq!(count(&log, verb), 1);
            assert!(store.contents().objects["file"] == bytes(length));
        }
    }
}

#[test]
fn a_failed_write_leaves_no_object_and_no_parts() {
    let cases = [(Verb::Create, 50), (Verb::Part, 900), (Verb::Complete, 500)];
    for (verb, length) in cases {
        let store = Store::new(SIZES);
        write(&mount(&store, verb, Fate::Conflict).0, "s3://b/file", &bytes(length)).unwrap_err();
        let contents = store.contents();
        assert!(contents.objects.is_empty() && contents.uploads.is_empty());
    }
}

#[test]
fn a_taken_name_is_refused() {
    let store = Store::new(SIZES);
    let (disk, _) = mount(&store, Verb::Get, Fate::Done);
    write(&disk, "s3://b/x/old", b"one").unwrap();
    write(&disk, "s3://b/x/old", b"two").unwrap_err();
    assert_eq!(disk.list(Path::new("s3://b/x/")).unwrap(), ["old"]);
    assert_eq!(store.contents().objects["x/old"], "one");
}

#[test]
fn a_store_that_ignores_conditions_is_refused() {
    let (store, dir) = (Store::new(SIZES), Path::new("s3://b/x"));
    store.contents().ignores_conditions = true;
    let cause = mount(&store, Verb::Get, Fate::Done).0.take_over(dir).unwrap_err();
    let error = Error::io("take over", dir, cause);
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("conditional"));
    assert_eq!(Vec::from_iter(store.contents().objects.keys()), ["x/ledger/probe"]);
}

#[test]
fn a_manifest_whose_entry_may_yet_be_written_is_not_listed_as_a_draft() {
    let (store, dir) = (Store::new(SIZES), Path::new("s3://b/x"));
    let disk = store.mount(Arc::new(LocalDisk), |verb, key| {
        if verb == Verb::Create && key.ends_with("02") { Fate::Delayed } else { Fate::Done }
    });
    disk.take_over(dir).unwrap();
    write(&disk, "s3://b/x/1-7.draft", b"manifest").unwrap();
    assert_eq!(disk.list(dir).unwrap(), ["1-7.draft", "run-1"]);
    disk.rename(&dir.join("1-7.draft"), &dir.join("checkpoint-7")).unwrap_err();
    assert_eq!(disk.list(dir).unwrap(), ["run-1"]);
    store.land_delayed();
    let (next, _) = mount(&store, Verb::Get, Fate::Done);
    assert_eq!(next.list(dir).unwrap(), ["checkpoint-7", "run-1"]);
}

#[test]
fn a_lost_or_damaged_ledger_is_not_taken_for_an_empty_folder() {
    let (store, dir) = (Store::new(SIZES), Path::new("s3://b/x"));
    let (disk, _) = mount(&store, Verb::Get, Fate::Done);
    assert_eq!(disk.take_over(dir).unwrap(), 1);
    write(&disk, "s3://b/x/1-7.draft", b"manifest").unwrap();
    disk.rename(&dir.join("1-7.draft"), &dir.join("checkpoint-7")).unwrap();
    let list = || mount(&store, Verb::Get, Fate::Done).0.list(dir);
    assert_eq!(list().unwrap(), ["checkpoint-7", "run-1"]);
    let kind = || Error::io("list", dir, list().unwrap_err()).kind();
    store.contents().objects.get_mut(&format!("x/ledger/{:020}", 2)).unwrap().truncate(33);
    assert_eq!(kind(), ErrorKind::Damaged);
    store.contents().objects.retain(|key, _| !key.contains("ledger"));
    assert_eq!(kind(), ErrorKind::Damaged);
}
