//! A bounded cache of objects' chunks, in one unnamed file on the local disk.
//!
//! An object never changes and its name is never used again, so no chunk goes stale. A failure of
//! the cache file is never reported, since the store still has the bytes.

mod reader;
mod slots;
#[cfg(test)]
mod tests;

pub(super) use reader::CachedReader;

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;

use self::slots::{Pin, Slots};
use super::allowance::Sizes;
use super::bucket::copy_error;
use super::lock;
use crate::io::File;

/// The cache takes one part in this many of the free space. Spill files need the same disk, and
/// cannot do without it.
const FREE_SPACE_PARTS: u64 = 4;

/// The object's id, and the chunk's number in the object.
type ChunkId = (u128, u64);
/// One request for a chunk, whose answer every reader of the chunk waits for.
type Fetch = Arc<OnceLock<io::Result<Bytes>>>;

pub(super) struct Cache {
    sizes: Sizes,
    create: Box<dyn Fn() -> io::Result<Arc<dyn File>> + Send + Sync>,
    /// The file and the most slots that it may have, once a chunk has been stored.
    file: OnceLock<(Arc<dyn File>, usize)>,
    /// This lock is never held across a request or a call to the disk.
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    slots: Slots,
    fetches: BTreeMap<ChunkId, Fetch>,
}

/// One object's part of the cache.
pub(super) struct CachedObject {
    cache: Arc<Cache>,
    /// A hash of its address, too wide for two objects to share.
    id: u128,
}

impl Cache {
    /// `create` makes the file when the first chunk is stored.
    pub(super) fn new(
        sizes: Sizes,
        create: impl Fn() -> io::Result<Arc<dyn File>> + Send + Sync + 'static,
    ) -> Arc<Self> {
        let (file, index) = Default::default();
        Arc::new(Self { sizes, create: Box::new(create), file, index })
    }

    pub(super) fn object(self: &Arc<Self>, url: &Path) -> CachedObject {
        let id = xxhash_rust::xxh3::xxh3_128(url.as_os_str().as_encoded_bytes());
        CachedObject { cache: self.clone(), id }
    }

    fn file_or_create(&self) -> io::Result<&(Arc<dyn File>, usize)> {
        if let Some(created) = self.file.get() {
            return Ok(created);
        }
        let (file, mut bytes) = ((self.create)()?, self.sizes.cache_bytes_max);
        if let Some(descriptor) = file.descriptor() {
            let space = rustix::fs::fstatvfs(descriptor)?;
            bytes = bytes.min(space.f_bavail.saturating_mul(space.f_frsize) / FREE_SPACE_PARTS);
        }
        Ok(self.file.get_or_init(|| (file, (bytes / self.chunk_bytes()) as usize)))
    }

    fn chunk_bytes(&self) -> u64 {
        self.sizes.chunk_bytes as u64
    }

    fn store(&self, chunk: ChunkId, bytes: &[u8]) {
        let Ok((file, slots_max)) = self.file_or_create() else { return };
        let Some(pin) = lock(&self.index).slots.take(*slots_max) else { return };
        let written = write_all(&**file, bytes, pin.slot as u64 * self.chunk_bytes());
        let slots = &mut lock(&self.index).slots;
        if written.is_ok() { slots.fill(pin, chunk, bytes.len()) } else { slots.give_back(pin) }
    }

    /// Has `read` fill `into` from the pinned chunk, `skip` bytes in, as far as the chunk goes.
    fn read_slot(
        &self,
        pin: Pin,
        into: &mut [u8],
        skip: usize,
        read: fn(&dyn File, &mut [u8], u64) -> Option<usize>,
    ) -> Option<usize> {
        let bytes = into.len().min(pin.bytes.saturating_sub(skip));
        if bytes == 0 {
            return Some(0);
        }
        let offset = pin.slot as u64 * self.chunk_bytes() + skip as u64;
        // If the cache file ends early, that must not pass for the end of the object.
        read(&*self.file.get()?.0, &mut into[..bytes], offset).filter(|&bytes| bytes > 0)
    }
}

fn write_all(file: &dyn File, bytes: &[u8], offset: u64) -> io::Result<()> {
    let mut done = 0;
    while done < bytes.len() {
        match file.write_at(&[IoSlice::new(&bytes[done..])], offset + done as u64)? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            written => done += written,
        }
    }
    Ok(())
}

impl CachedObject {
    /// Keeps the whole chunks among the object's `bytes` from `offset` on. With `is_end`, it keeps
    /// the short chunk at their end too.
    pub(super) fn store(&self, offset: u64, bytes: &[u8], is_end: bool) {
        let size = self.cache.chunk_bytes();
        let first = offset.div_ceil(size);
        let aligned = bytes.get((first * size - offset) as usize..).unwrap_or_default();
        for (number, chunk) in (first..).zip(aligned.chunks(size as usize)) {
            if is_end || chunk.len() as u64 == size {
                self.cache.store((self.id, number), chunk);
            }
        }
    }

    pub(super) fn forget(&self) {
        lock(&self.cache.index).slots.remove((self.id, 0)..=(self.id, u64::MAX));
    }

    /// Waits neither for the lock nor for the disk, so a core may call it.
    fn read_without_waiting(&self, into: &mut [u8], offset: u64) -> Option<usize> {
        let (chunk, skip) = self.locate(offset);
        let pin = self.cache.index.try_lock().ok()?.slots.find(chunk)?;
        self.cache.read_slot(pin, into, skip, |file, into, at| file.read_cached(into, at))
    }

    /// Reads within one chunk. If the cache lacks it, one of its readers calls `get` for them all.
    fn read(
        &self,
        into: &mut [u8],
        offset: u64,
        get: impl FnOnce(Range<u64>) -> io::Result<Bytes>,
    ) -> io::Result<usize> {
        let (cache, (chunk, skip)) = (&self.cache, self.locate(offset));
        let mut index = lock(&cache.index);
        if let Some(pin) = index.slots.find(chunk) {
            drop(index);
            let read =
                cache.read_slot(pin, into, skip, |file, into, at| file.read_at(into, at).ok());
            if let Some(bytes) = read {
                return Ok(bytes);
            }
            index = lock(&cache.index);
            index.slots.remove(chunk..=chunk);
        }
        let fetch = index.fetches.entry(chunk).or_default().clone();
        drop(index);
        let fetched = fetch.get_or_init(|| {
            let start = offset - skip as u64;
            let fetched = get(start..start + cache.chunk_bytes());
            if let Ok(bytes) = &fetched {
                cache.store(chunk, bytes);
            }
            // The fetch is listed until now, so that a new reader finds either it or the slot.
            lock(&cache.index).fetches.remove(&chunk);
            fetched
        });
        let mut rest = fetched.as_ref().map_err(copy_error)?.get(skip..).unwrap_or_default();
        io::Read::read(&mut rest, into)
    }

    /// The chunk that has the byte at `offset`, and where in the chunk that is.
    fn locate(&self, offset: u64) -> (ChunkId, usize) {
        let size = self.cache.chunk_bytes();
        ((self.id, offset / size), (offset % size) as usize)
    }
}
