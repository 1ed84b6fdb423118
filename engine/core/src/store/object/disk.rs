//! A disk that sends `s3://` paths to a bucket, and all others to the local disk.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::address::{is_url, join, split};
use super::allowance::{Allowance, Sizes};
use super::bucket::{Bucket, Reply};
use super::cache::{Cache, CachedReader};
use super::download::Download;
use super::fencing::{FencingLog, manifest_object};
use super::upload::Upload;
use super::{lock, refusal};
use crate::error::ErrorKind;
use crate::io::{Disk, File, Mode, Scratch};
use crate::store::{Contents, FileId, Name};

/// Deletes run side by side. One at a time, they would fall behind a job with many tasks.
const DELETES_UNDER_WAY_MAX: usize = 32;

type Connect = dyn Fn(&str) -> io::Result<Arc<dyn Bucket>> + Send + Sync;

/// One attempt's view of the store. An object appears when its file is synced, and never changes.
pub struct ObjectDisk {
    local: Arc<dyn Disk>,
    connect: Box<Connect>,
    token: u128,
    sizes: Sizes,
    reading: Allowance,
    writing: Allowance,
    cache: Arc<Cache>,
    buckets: Mutex<BTreeMap<String, Arc<dyn Bucket>>>,
    /// This lock is held across requests, so reads and writes of data files must not take it.
    logs: Mutex<BTreeMap<(String, String), FencingLog>>,
    deletes: Mutex<VecDeque<Reply<()>>>,
}

impl ObjectDisk {
    /// `connect` opens a bucket by name. No other attempt may have the same `token`. The cache
    /// file is made in the local folder `cache_dir`.
    pub fn new(
        local: Arc<dyn Disk>,
        cache_dir: PathBuf,
        token: u128,
        sizes: Sizes,
        connect: impl Fn(&str) -> io::Result<Arc<dyn Bucket>> + Send + Sync + 'static,
    ) -> Self {
        let (buckets, logs, deletes) = Default::default();
        let [reading, writing] = [sizes.ahead_bytes; 2].map(Allowance::new);
        let (connect, disk) = (Box::new(connect), local.clone());
        let cache = Cache::new(sizes, move || disk.open(&cache_dir, Mode::Unnamed));
        Self { local, connect, token, sizes, reading, writing, cache, buckets, logs, deletes }
    }

    /// The size of the objects directly under `dir`.
    #[cfg(feature = "internals")]
    pub fn stored_bytes(&self, dir: &Path) -> io::Result<u64> {
        let (bucket, dir) = self.bucket(dir)?;
        Ok(bucket.list(dir)()?.iter().map(|(_, bytes)| bytes).sum())
    }

    /// Deletes every object directly under `dir`, and its ledger. No job may be using it.
    #[cfg(feature = "internals")]
    pub fn erase(&self, dir: &Path) -> io::Result<()> {
        let (bucket, dir) = self.bucket(dir)?;
        for dir in [dir, &join(dir, "ledger")] {
            for batch in bucket.list(dir)()?.chunks(DELETES_UNDER_WAY_MAX) {
                let delete = |(name, _): &(String, u64)| bucket.delete(&join(dir, name));
                let replies: Vec<_> = batch.iter().map(delete).collect();
                replies.into_iter().try_for_each(|reply| reply())?;
            }
        }
        Ok(())
    }

    fn bucket<'a>(&self, url: &'a Path) -> io::Result<(Arc<dyn Bucket>, &'a str)> {
        let ((name, key), mut buckets) = (split(url)?, lock(&self.buckets));
        if !buckets.contains_key(name) {
            buckets.insert(name.to_owned(), (self.connect)(name)?);
        }
        Ok((buckets[name].clone(), key))
    }

    fn with_log<T>(
        &self,
        dir: &Path,
        work: impl FnOnce(&mut FencingLog) -> io::Result<T>,
    ) -> io::Result<T> {
        let ((bucket, key), (name, _)) = (self.bucket(dir)?, split(dir)?);
        let new = || FencingLog::new(bucket, key, self.token);
        work(lock(&self.logs).entry((name.to_owned(), key.to_owned())).or_insert_with(new))
    }

    /// The bucket and key of the object that holds a file.
    fn locate(&self, path: &Path) -> io::Result<(Arc<dyn Bucket>, String)> {
        let object = match name_of(path) {
            Some(Name::Draft { attempt, id }) => manifest_object(attempt, id),
            Some(Name::Manifest(id)) => self.with_log(dir_of(path), |it| it.locate(id))?,
            _ => return self.bucket(path).map(|(bucket, key)| (bucket, key.to_owned())),
        };
        self.bucket(dir_of(path)).map(|(bucket, dir)| (bucket, join(dir, &object)))
    }

    /// Waits until at most `left` deletes are under way. The next sweep retries any that failed.
    fn finish_deletes(&self, left: usize) {
        let mut deletes = lock(&self.deletes);
        let done = deletes.len().saturating_sub(left);
        for reply in deletes.drain(..done) {
            let _ = reply();
        }
    }
}

fn name_of(path: &Path) -> Option<Name> {
    Name::parse(path.file_name()?.to_str()?)
}

fn is_layer(path: &Path) -> bool {
    matches!(name_of(path), Some(Name::Data(FileId { contents: Contents::Layer(_), .. })))
}

fn dir_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn not_for_spill() -> io::Error {
    refusal(ErrorKind::Config, "spill files cannot be on an object store", "a local folder")
}

impl Disk for ObjectDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        if !is_url(path) {
            return self.local.open(path, mode);
        }
        let (bucket, key) = self.locate(path)?;
        Ok(match mode {
            Mode::Read => Arc::new(Download::new(bucket, key, self.sizes, self.reading.clone())),
            Mode::ReadRandom => Arc::new(CachedReader::new(bucket, key, self.cache.object(path))),
            Mode::Create => {
                // A layer's keys may be evicted as soon as it is written, and then looked up in it.
                let cached = is_layer(path).then(|| self.cache.object(path));
                Arc::new(Upload::new(bucket, key, self.sizes, self.writing.clone(), cached))
            }
            Mode::Unnamed => return Err(not_for_spill()),
        })
    }

    fn open_cached(&self, path: &Path, mode: Mode) -> Option<Arc<dyn File>> {
        if is_url(path) { None } else { self.local.open_cached(path, mode) }
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        if is_url(dir) { self.bucket(dir).map(drop) } else { self.local.create_dir(dir) }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        if !is_url(dir) {
            return self.local.list(dir);
        }
        self.finish_deletes(0);
        self.with_log(dir, FencingLog::names)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        if !is_url(from) {
            return self.local.rename(from, to);
        }
        // An object store cannot rename. The ledger stands in for that, but only for manifests.
        let Some(Name::Draft { attempt, id }) = name_of(from) else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        self.with_log(dir_of(from), |log| log.publish(attempt, id))
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        if is_url(from) || is_url(to) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        self.local.link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if !is_url(path) {
            return self.local.remove(path);
        }
        self.cache.object(path).forget();
        let (dir, name) = (dir_of(path), name_of(path));
        if let Some(Name::Manifest(id)) = name {
            return self.with_log(dir, |log| log.drop_manifest(id));
        }
        // An owner deletes only what the ledger has ceased to name, and such a name is never used
        // again. So it does not matter when the delete lands, or who owns the folder by then.
        let is_garbage = self.with_log(dir, |log| {
            log.refuse_if_superseded()?;
            Ok(!log.is_reader())
        })?;
        let (bucket, key) = self.locate(path)?;
        if !is_garbage {
            return bucket.delete(&key)();
        }
        self.finish_deletes(DELETES_UNDER_WAY_MAX - 1);
        lock(&self.deletes).push_back(bucket.delete(&key));
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        if is_url(dir) { self.with_log(dir, FencingLog::sync) } else { self.local.sync_dir(dir) }
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send>>> {
        if is_url(dir) { Ok(Some(Box::new(()))) } else { self.local.lock(dir) }
    }

    fn is_fenced(&self, dir: &Path) -> bool {
        is_url(dir)
    }

    fn take_over(&self, dir: &Path) -> io::Result<u64> {
        self.with_log(dir, FencingLog::take_over)
    }

    fn scratch(&self, dir: &Path, bytes: usize) -> io::Result<Scratch> {
        if is_url(dir) { Err(not_for_spill()) } else { self.local.scratch(dir, bytes) }
    }
}

impl Drop for ObjectDisk {
    fn drop(&mut self) {
        self.finish_deletes(0);
    }
}
