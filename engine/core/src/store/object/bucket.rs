//! What the engine needs of an object store.

use std::io;
use std::ops::Range;

use bytes::Bytes;

/// Waits for the answer to a request that is already under way. Dropping it does not wait.
pub(crate) type Reply<T> = Box<dyn FnOnce() -> io::Result<T> + Send>;

/// Some bytes of an object.
pub struct Piece {
    pub bytes: Bytes,
    /// The whole object's size. If the range began past its end, where the range began.
    pub object_bytes: u64,
}

impl Piece {
    /// Refuses a short answer to `range`, which would otherwise pass for the end of the object.
    pub(super) fn require_whole(self, range: &Range<u64>) -> io::Result<Self> {
        let due = range.end.min(self.object_bytes).saturating_sub(range.start);
        let message = "the store answered with another range than was asked for";
        if self.bytes.len() as u64 == due { Ok(self) } else { Err(io::Error::other(message)) }
    }
}

/// Each call starts a request. A request that fails may have taken effect, or may do so later. A
/// request that was sent twice may return the second answer. Reads and lists see every write that
/// has succeeded.
pub trait Bucket: Send + Sync {
    /// As much of the range as the object has.
    fn get(&self, key: &str, range: Range<u64>) -> Reply<Piece>;
    /// Fails with `AlreadyExists` if the key is taken, and with `Unsupported` if it cannot tell.
    fn create(&self, key: &str, bytes: Bytes) -> Reply<()>;
    /// The names and sizes of the objects directly under `dir`.
    fn list(&self, dir: &str) -> Reply<Vec<(String, u64)>>;
    fn delete(&self, key: &str) -> Reply<()>;
    /// Gives the id of an upload in parts.
    fn begin_upload(&self, key: &str) -> Reply<String>;
    /// Gives the part's tag.
    fn put_part(&self, key: &str, upload: &str, index: usize, bytes: Bytes) -> Reply<String>;
    fn complete_upload(&self, key: &str, upload: &str, tags: Vec<String>) -> Reply<()>;
    fn abort_upload(&self, key: &str, upload: &str) -> Reply<()>;
}

const CREATE_ATTEMPTS: usize = 4;

/// Creates an object. If the key already holds other bytes, returns the start of those.
///
/// After any error the object is read back. `AlreadyExists` may come from our own request arriving
/// twice, or from a conflict that wrote nothing, and after other errors the object may exist.
pub(crate) fn create_or_read(
    bucket: &dyn Bucket,
    key: &str,
    bytes: &Bytes,
) -> io::Result<Option<Bytes>> {
    let mut attempts = 0;
    loop {
        let Err(cause) = bucket.create(key, bytes.clone())() else { return Ok(None) };
        attempts += 1;
        // Read a little more than we wrote, so that another writer's token is always included.
        match bucket.get(key, 0..bytes.len() as u64 + 64)() {
            Ok(found) if found.bytes == bytes => return Ok(None),
            Ok(found) => return Ok(Some(found.bytes)),
            Err(absent) if absent.kind() == io::ErrorKind::NotFound => {
                let is_final = [io::ErrorKind::PermissionDenied, io::ErrorKind::Unsupported];
                if attempts == CREATE_ATTEMPTS || is_final.contains(&cause.kind()) {
                    return Err(cause);
                }
            }
            Err(unread) if cause.kind() == io::ErrorKind::AlreadyExists => return Err(unread),
            Err(_) => return Err(cause),
        }
    }
}

/// A copy of an error, for a file that must go on failing.
pub(crate) fn copy_error(cause: &io::Error) -> io::Error {
    match cause.get_ref().and_then(|inner| inner.downcast_ref::<crate::error::Error>()) {
        Some(error) => io::Error::new(cause.kind(), error.clone()),
        None => io::Error::new(cause.kind(), cause.to_string()),
    }
}
