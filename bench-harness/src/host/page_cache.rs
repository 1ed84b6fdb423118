//! Puts an engine's files in the page cache, or keeps them out of it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result, interrupt};
use rustix::fs::{Advice, fadvise};

use super::procfs;
use super::storage::{files_under, scratch_in};

const READ_BYTES: usize = 1 << 20;
const PAGE_BYTES: u64 = 4096;
const SAMPLE_EVERY_BYTES: usize = 4 << 20;
const EVICT_EVERY: Duration = Duration::from_millis(100);

/// Reads every file, since an engine that writes past the cache would otherwise start cold.
pub(crate) fn load(folder: &Path) -> Result<()> {
    files_under(folder).into_iter().try_for_each(|(path, _)| read_through(&path))
}

/// How long the files take merely to read from the disk, the large ones side by side.
pub(crate) fn time_cold_read(folder: &Path) -> Result<Duration> {
    evict(folder)?;
    let (large, small): (Vec<_>, Vec<_>) =
        files_under(folder).into_iter().partition(|(_, bytes)| *bytes > 16 * READ_BYTES as u64);
    let began = Instant::now();
    std::thread::scope(|scope| {
        let readers =
            Vec::from_iter(large.iter().map(|(path, _)| scope.spawn(|| read_through(path))));
        small.iter().try_for_each(|(path, _)| read_through(path))?;
        readers.into_iter().try_for_each(|reader| reader.join().expect("reading does not panic"))
    })?;
    Ok(began.elapsed())
}

fn read_through(path: &Path) -> Result<()> {
    let failed = |cause| Failure::io("read", path, cause);
    let (mut file, mut block) = (File::open(path).map_err(failed)?, vec![0; READ_BYTES]);
    while file.read(&mut block).map_err(failed)? > 0 {
        interrupt::check()?;
    }
    Ok(())
}

/// Syncs and evicts every file. The kernel may ignore that, so a sample of pages is read back,
/// and must come from the disk.
pub(crate) fn evict(folder: &Path) -> Result<()> {
    for (path, bytes) in files_under(folder) {
        let failed = |cause| Failure::io("evict", &path, cause);
        if !evict_file(&path, bytes).map_err(failed)? {
            return Err(Failure::new(format!(
                "cannot make {} cold: reading it again did not reach a disk",
                path.display()
            ))
            .with_hint("--work-dir on a local disk, not a tmpfs or a network file system"));
        }
    }
    Ok(())
}

/// Runs `work`, and meanwhile evicts the files under `folder` again and again. Pages that are not
/// yet on the disk are sent there, and go the next time.
pub(crate) fn keep_cold<T>(folder: &Path, work: impl FnOnce() -> Result<T>) -> Result<T> {
    check_evictable(folder)?;
    let (working, ended) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(EVICT_EVERY) == Err(RecvTimeoutError::Timeout) {
                for (path, _) in files_under(folder) {
                    // The engine may have deleted the file since it was listed.
                    let _ = File::open(path).map(|file| fadvise(file, 0, None, Advice::DontNeed));
                }
            }
        });
        let outcome = work();
        drop(working);
        outcome
    })
}

fn check_evictable(folder: &Path) -> Result<()> {
    let probe = scratch_in(folder)?;
    let path = probe.path().join("probe");
    std::fs::write(&path, [1; PAGE_BYTES as usize])
        .map_err(|cause| Failure::io("write", &path, cause))?;
    evict(probe.path())
}

fn evict_file(path: &Path, bytes: u64) -> io::Result<bool> {
    let file = File::open(path)?;
    file.sync_all()?;
    fadvise(&file, 0, None, Advice::DontNeed)?;
    fadvise(&file, 0, None, Advice::Random)?;
    let fetched = || procfs::number("/proc/thread-self/io", "read_bytes").unwrap_or_default();
    // A file system may keep a file's last, partial page with its metadata.
    for offset in (0..bytes - bytes % PAGE_BYTES).step_by(SAMPLE_EVERY_BYTES) {
        let before = fetched();
        file.read_exact_at(&mut [0], offset)?;
        if fetched() == before {
            return Ok(false);
        }
    }
    fadvise(&file, 0, None, Advice::DontNeed)?;
    Ok(true)
}
