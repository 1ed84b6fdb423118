//! What this machine's memory and disk can do at most, for comparison with the results.

use std::collections::BTreeMap;
use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Instant;

use resurge_cli::{Failure, Result};

use super::{page_cache, scratch_in};
use crate::results::Spread;

/// The size to copy, which is well above a processor's caches.
const MEMORY_BYTES: usize = 128 << 20;
const FILE_BYTES: usize = 256 << 20;
const BLOCK_BYTES: usize = 1 << 20;
const SYNCS: usize = 50;

/// Takes about two seconds, on one core. `folder` is on the disk under test.
pub(crate) fn limits(folder: &Path) -> Result<BTreeMap<String, f64>> {
    let mut limits = Vec::from(memory());
    let scratch = scratch_in(folder)?;
    let path = scratch.path().join("probe");
    let failed = |cause| Failure::io("write", &path, cause);
    let file = File::create(&path).map_err(failed)?;
    // The bytes are random, in case the file system compresses.
    let mut block = vec![0; BLOCK_BYTES];
    fastrand::fill(&mut block);
    let (written, write_s) = timed(|| fill(&file, &block));
    written.map_err(failed)?;
    limits.push(("disk_write_bytes_per_s", FILE_BYTES as f64 / write_s));
    limits.push(("fdatasync_s", median_sync_s(&file).map_err(failed)?));
    let read = || {
        let (loaded, read_s) = timed(|| page_cache::load(scratch.path()));
        loaded.map(|()| FILE_BYTES as f64 / read_s)
    };
    limits.push(("page_cache_read_bytes_per_s", read()?));
    // A tmpfs has no disk to measure.
    if page_cache::evict(scratch.path()).is_ok() {
        limits.push(("disk_read_bytes_per_s", read()?));
    }
    Ok(limits.into_iter().map(|(name, value)| (name.into(), value)).collect())
}

fn memory() -> [(&'static str, f64); 2] {
    let (source, touch_s) = timed(|| black_box(vec![1u8; MEMORY_BYTES]));
    let mut target = source.clone();
    let copies = [(); 3].map(|()| timed(|| black_box(&mut target).copy_from_slice(&source)).1);
    let copy_s = copies.into_iter().fold(f64::INFINITY, f64::min);
    [
        ("memory_first_touch_bytes_per_s", MEMORY_BYTES as f64 / touch_s),
        ("memory_copy_bytes_per_s", MEMORY_BYTES as f64 / copy_s),
    ]
}

fn fill(mut file: &File, block: &[u8]) -> io::Result<()> {
    (0..FILE_BYTES / BLOCK_BYTES).try_for_each(|_| file.write_all(block))?;
    file.sync_data()
}

fn median_sync_s(file: &File) -> io::Result<f64> {
    let mut times = Vec::new();
    for round in 0..SYNCS {
        file.write_all_at(&round.to_le_bytes(), 0)?;
        let (synced, sync_s) = timed(|| file.sync_data());
        times.push(synced.map(|()| sync_s)?);
    }
    Ok(Spread::of(times).map_or(0.0, |spread| spread.median))
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let began = Instant::now();
    (work(), began.elapsed().as_secs_f64())
}
