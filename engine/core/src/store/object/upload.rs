//! A new object as a file to write. It appears, whole, when the file is synced.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::allowance::{Allowance, Permit, Sizes};
use super::bucket::{Bucket, Reply, copy_error, create_or_read};
use super::cache::CachedObject;
use super::lock;
use crate::io::File;

const PARTS_UNDER_WAY_MAX: usize = 4;
/// S3's limit. Parts cannot grow to get past it: R2 wants them equal, and the last no larger.
const PARTS_MAX: usize = 10_000;

pub(super) struct Upload {
    bucket: Arc<dyn Bucket>,
    key: String,
    sizes: Sizes,
    allowance: Allowance,
    /// Where to keep a copy of what is sent, if it is likely to be read.
    cached: Option<CachedObject>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The bytes after the first `sent_bytes`. Gaps between blocks are zeros.
    buffer: Vec<u8>,
    sent_bytes: u64,
    /// The multipart upload's id, from the first part until the object is complete. A small object
    /// has none.
    id: Option<String>,
    tags: Vec<String>,
    under_way: VecDeque<(Reply<String>, Permit)>,
    /// The sync's outcome, or an earlier failure. Once this is set, nothing more can be written.
    end: Option<io::Result<()>>,
}

impl Upload {
    pub(super) fn new(
        bucket: Arc<dyn Bucket>,
        key: String,
        sizes: Sizes,
        allowance: Allowance,
        cached: Option<CachedObject>,
    ) -> Self {
        Self { bucket, key, sizes, allowance, cached, progress: Mutex::default() }
    }

    /// Copies the bytes that are about to be sent into the cache.
    fn cache_next(&self, progress: &Progress, bytes: &[u8], is_end: bool) {
        if let Some(cached) = &self.cached {
            cached.store(progress.sent_bytes, bytes, is_end);
        }
    }

    /// Sends parts for as long as more than `kept_bytes` would be left.
    fn send_full_parts(&self, progress: &mut Progress, kept_bytes: usize) -> io::Result<()> {
        let bytes = self.sizes.part_bytes;
        while progress.buffer.len() > bytes + kept_bytes {
            let mut rest = Vec::with_capacity(progress.buffer.len() + self.sizes.reorder_bytes);
            rest.extend(progress.buffer.drain(bytes..));
            let part = std::mem::replace(&mut progress.buffer, rest);
            self.cache_next(progress, &part, false);
            self.send_part(progress, part.into())?;
        }
        Ok(())
    }

    fn send_part(&self, progress: &mut Progress, part: Bytes) -> io::Result<()> {
        let (index, bytes) = (progress.parts(), part.len());
        if index == PARTS_MAX {
            let limit = bytesize::ByteSize((PARTS_MAX * self.sizes.part_bytes) as u64);
            let message = format!("a file on S3 holds at most {limit}; raise the parallelism");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        progress.collect(PARTS_UNDER_WAY_MAX - 1)?;
        let id = match &progress.id {
            Some(id) => id,
            None => progress.id.insert(self.bucket.begin_upload(&self.key)()?),
        };
        let reply = self.bucket.put_part(&self.key, id, index, part);
        progress.sent_bytes += bytes as u64;
        match self.allowance.take(bytes) {
            Some(permit) => progress.under_way.push_back((reply, permit)),
            None => {
                progress.collect(0)?;
                progress.tags.push(reply()?);
            }
        }
        Ok(())
    }

    fn finish(&self, progress: &mut Progress) -> io::Result<()> {
        if progress.id.is_some() {
            self.send_full_parts(progress, 0)?;
        }
        let rest = Bytes::from(std::mem::take(&mut progress.buffer));
        self.cache_next(progress, &rest, true);
        let Some(id) = progress.id.clone() else {
            progress.sent_bytes = rest.len() as u64;
            return match create_or_read(&*self.bucket, &self.key, &rest)? {
                None => Ok(()),
                Some(_) => Err(io::ErrorKind::AlreadyExists.into()),
            };
        };
        self.send_part(progress, rest)?;
        progress.collect(0)?;
        let completed = self.bucket.complete_upload(&self.key, &id, progress.tags.clone())();
        // If the answer was lost, the retry finds no such upload, although the object is there.
        let is_whole = |piece: super::bucket::Piece| piece.object_bytes == progress.sent_bytes;
        if completed.is_err() && !self.bucket.get(&self.key, 0..1)().is_ok_and(is_whole) {
            return completed;
        }
        progress.id = None;
        Ok(())
    }
}

impl Progress {
    fn parts(&self) -> usize {
        self.tags.len() + self.under_way.len()
    }

    /// Waits until at most `left` parts are under way.
    fn collect(&mut self, left: usize) -> io::Result<()> {
        for (reply, _permit) in self.under_way.drain(..self.under_way.len().saturating_sub(left)) {
            self.tags.push(reply()?);
        }
        Ok(())
    }
}

impl File for Upload {
    fn read_at(&self, _into: &mut [u8], _offset: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn write_at(&self, pieces: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let progress = &mut *lock(&self.progress);
        let start = match (&progress.end, offset.checked_sub(progress.sent_bytes)) {
            (Some(Err(failure)), _) => return Err(copy_error(failure)),
            (None, Some(start)) => start as usize,
            _ => return Err(io::Error::other("that part of the object has been sent already")),
        };
        let mut end = start;
        for piece in pieces {
            progress.buffer.resize(progress.buffer.len().max(end + piece.len()), 0);
            progress.buffer[end..][..piece.len()].copy_from_slice(piece);
            end += piece.len();
        }
        if let Err(cause) = self.send_full_parts(progress, self.sizes.reorder_bytes) {
            progress.end = Some(Err(copy_error(&cause)));
            return Err(cause);
        }
        Ok(end - start)
    }

    fn sync(&self) -> io::Result<()> {
        let progress = &mut *lock(&self.progress);
        let end = progress.end.take().unwrap_or_else(|| self.finish(progress));
        if let (Err(_), Some(cached)) = (&end, &self.cached) {
            cached.forget();
        }
        progress.end.insert(end).as_ref().map_err(copy_error).copied()
    }

    fn size(&self) -> io::Result<u64> {
        let progress = lock(&self.progress);
        Ok(progress.sent_bytes + progress.buffer.len() as u64)
    }
}

impl Drop for Upload {
    /// Aborts an unfinished upload, whose parts would otherwise go on being billed. This may run on
    /// a core, so it does not wait for the reply.
    fn drop(&mut self) {
        if let Some(id) = &lock(&self.progress).id {
            drop(self.bucket.abort_upload(&self.key, id));
        }
    }
}
