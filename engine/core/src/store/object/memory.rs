//! A bucket in memory that keeps S3's rules. A test chooses what happens to each request.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::bucket::{Bucket, Piece, Reply};
use super::{ObjectDisk, Sizes, lock};
use crate::io::Disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    Get,
    List,
    Create,
    Delete,
    Begin,
    Part,
    Complete,
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Done,
    /// It fails, and has no effect.
    Failed,
    /// It takes effect, but the answer is lost.
    Unanswered,
    /// It takes effect, and the answer is that to a second copy.
    Doubled,
    /// It fails now, and takes effect at the next [`Store::land_delayed`].
    Delayed,
    /// S3's 409: a create writes nothing, and says that the key is taken.
    Conflict,
}

#[derive(Clone)]
pub(crate) struct Store {
    sizes: Sizes,
    /// The folder of the local disk in which a mount makes its cache file.
    pub cache_dir: PathBuf,
    contents: Arc<Mutex<Contents>>,
}

type Delayed = Box<dyn FnOnce(&mut Contents) + Send>;

#[derive(Default)]
pub(crate) struct Contents {
    pub objects: BTreeMap<String, Bytes>,
    pub uploads: BTreeMap<String, BTreeMap<usize, Bytes>>,
    /// Makes the store accept `If-None-Match` and ignore it.
    pub ignores_conditions: bool,
    delayed: Vec<Delayed>,
    serial: u64,
}

impl Contents {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

impl Store {
    /// `sizes.part_bytes` is the size that this store demands of every part but the last, as R2 does.
    pub(crate) fn new(sizes: Sizes) -> Self {
        Self { sizes, cache_dir: "/spill".into(), contents: Arc::default() }
    }

    pub(crate) fn contents(&self) -> std::sync::MutexGuard<'_, Contents> {
        lock(&self.contents)
    }

    /// A disk for one attempt. `fate` is asked before each request.
    pub(crate) fn mount(
        &self,
        local: Arc<dyn Disk>,
        fate: impl Fn(Verb, &str) -> Fate + Send + Sync + 'static,
    ) -> ObjectDisk {
        let (bucket, cache_dir) = (self.bucket(fate), self.cache_dir.clone());
        let token = self.contents().next_serial().into();
        ObjectDisk::new(local, cache_dir, token, self.sizes, move |_| Ok(bucket.clone()))
    }

    pub(super) fn bucket(
        &self,
        fate: impl Fn(Verb, &str) -> Fate + Send + Sync + 'static,
    ) -> Arc<dyn Bucket> {
        Arc::new(Client { store: self.clone(), fate })
    }

    pub(crate) fn land_delayed(&self) {
        let contents = &mut *self.contents();
        std::mem::take(&mut contents.delayed).into_iter().for_each(|request| request(contents));
    }
}

struct Client<F> {
    store: Store,
    fate: F,
}

impl<F: Fn(Verb, &str) -> Fate> Client<F> {
    fn send<T: Send + 'static>(
        &self,
        verb: Verb,
        key: &str,
        request: impl Fn(&mut Contents, &str) -> io::Result<T> + Send + 'static,
    ) -> Reply<T> {
        let fate = (self.fate)(verb, key);
        let (contents, failed) =
            (&mut *self.store.contents(), io::Error::other("an injected fault"));
        let answer = match fate {
            Fate::Done => request(contents, key),
            Fate::Conflict if verb == Verb::Create => Err(io::ErrorKind::AlreadyExists.into()),
            Fate::Failed | Fate::Conflict => Err(failed),
            Fate::Unanswered => request(contents, key).and(Err(failed)),
            Fate::Doubled => {
                drop(request(contents, key));
                request(contents, key)
            }
            Fate::Delayed => {
                let key = key.to_owned();
                contents.delayed.push(Box::new(move |contents| drop(request(contents, &key))));
                Err(failed)
            }
        };
        Box::new(|| answer)
    }
}

impl<F: Fn(Verb, &str) -> Fate + Send + Sync> Bucket for Client<F> {
    fn get(&self, key: &str, range: Range<u64>) -> Reply<Piece> {
        self.send(Verb::Get, key, move |contents, key| {
            let object = contents.objects.get(key).ok_or(io::ErrorKind::NotFound)?;
            let [start, end] = [range.start, range.end].map(|at| object.len().min(at as usize));
            let object_bytes = range.start.max(object.len() as u64);
            Ok(Piece { bytes: object.slice(start..end), object_bytes })
        })
    }

    fn create(&self, key: &str, bytes: Bytes) -> Reply<()> {
        self.send(Verb::Create, key, move |contents, key| {
            if contents.objects.contains_key(key) && !contents.ignores_conditions {
                return Err(io::ErrorKind::AlreadyExists.into());
            }
            contents.objects.insert(key.to_owned(), bytes.clone());
            Ok(())
        })
    }

    fn list(&self, dir: &str) -> Reply<Vec<(String, u64)>> {
        self.send(Verb::List, dir, |contents, dir| {
            let child = |(key, bytes): (&String, &Bytes)| {
                let (parent, name) = key.rsplit_once('/').unwrap_or(("", key));
                (parent == dir).then(|| (name.to_owned(), bytes.len() as u64))
            };
            Ok(contents.objects.iter().filter_map(child).collect())
        })
    }

    fn delete(&self, key: &str) -> Reply<()> {
        self.send(Verb::Delete, key, |contents, key| {
            contents.objects.remove(key);
            Ok(())
        })
    }

    fn begin_upload(&self, key: &str) -> Reply<String> {
        self.send(Verb::Begin, key, |contents, _| {
            let id = contents.next_serial().to_string();
            contents.uploads.insert(id.clone(), BTreeMap::new());
            Ok(id)
        })
    }

    fn put_part(&self, key: &str, upload: &str, index: usize, bytes: Bytes) -> Reply<String> {
        assert!(index < 10_000, "S3 takes no more parts");
        let upload = upload.to_owned();
        self.send(Verb::Part, key, move |contents, _| {
            let parts = contents.uploads.get_mut(&upload).ok_or(io::ErrorKind::NotFound)?;
            parts.insert(index, bytes.clone());
            Ok(index.to_string())
        })
    }

    fn complete_upload(&self, key: &str, upload: &str, tags: Vec<String>) -> Reply<()> {
        let (upload, part_bytes) = (upload.to_owned(), self.store.sizes.part_bytes);
        self.send(Verb::Complete, key, move |contents, key| {
            let parts = contents.uploads.remove(&upload).ok_or(io::ErrorKind::NotFound)?;
            assert_eq!(Vec::from_iter(parts.keys().map(usize::to_string)), tags);
            assert!(parts.values().rev().skip(1).all(|part| part.len() == part_bytes));
            assert!(parts.values().all(|part| part.len() <= part_bytes));
            contents.objects.insert(key.to_owned(), parts.into_values().flatten().collect());
            Ok(())
        })
    }

    fn abort_upload(&self, key: &str, upload: &str) -> Reply<()> {
        let upload = upload.to_owned();
        self.send(Verb::Abort, key, move |contents, _| {
            contents.uploads.remove(&upload);
            Ok(())
        })
    }
}
