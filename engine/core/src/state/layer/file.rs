//! One finished layer, and reading from it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Poll;

use super::files::{FileLease, LayerFiles, ScanHandle};
use super::index::{FilterKey, Subtree};
use crate::error::{Error, Result};
use crate::ids::{ByDomain, CheckpointId, GroupRange, KeyHash};
use crate::io::{BlockFile, Buffer, RangeRead};
use crate::store::page::{self, PageKind, PageRef};
use crate::store::{FileId, Layer, LayerLayout, damaged_page};

pub(crate) struct LayerFile {
    pub layout: LayerLayout,
    pub(super) files: Rc<LayerFiles>,
    id: FileId,
    offset: u64,
    backing: Backing,
    index: RefCell<Subtree>,
    /// The first checkpoint that was told of it.
    first_checkpoint: Cell<Option<CheckpointId>>,
}

pub(super) enum Backing {
    /// Too small to be worth a file. The coordinator stores a copy.
    Inline(Vec<u8>),
    Named(FileLease),
    /// A file without a name, which lasts as long as this handle.
    Spilled(BlockFile),
}

impl LayerFile {
    pub(super) fn new(
        files: Rc<LayerFiles>,
        id: FileId,
        layout: LayerLayout,
        backing: Backing,
    ) -> Self {
        let (index, first_checkpoint) = Default::default();
        Self { layout, files, id, offset: 0, backing, index, first_checkpoint }
    }

    pub(super) fn restored(files: &Rc<LayerFiles>, layer: &Layer) -> Rc<Self> {
        let backing = Backing::Named(files.lease(layer.file));
        let mut file = Self::new(files.clone(), layer.file, layer.layout.clone(), backing);
        file.offset = layer.offset;
        file.first_checkpoint.set(Some(CheckpointId::default()));
        Rc::new(file)
    }

    /// Describes it to `checkpoint`, which may then refer to it for as long as it is retained.
    pub(crate) fn offer(
        &self,
        checkpoint: CheckpointId,
        live: GroupRange,
        timers_from: ByDomain<Option<i64>>,
    ) -> Layer {
        self.first_checkpoint.set(self.first_checkpoint.get().or(Some(checkpoint)));
        if let Backing::Named(lease) = &self.backing {
            lease.removes_file.set(false);
        }
        let timers_from =
            ByDomain::from_fn(|domain| self.layout.timers[domain].first_from(timers_from[domain]?));
        Layer { file: self.id, offset: self.offset, layout: self.layout.clone(), live, timers_from }
    }

    /// Whether a checkpoint up to `completed` has it. Every checkpoint from the first that was
    /// offered it has been, so it does not matter which of them completed.
    pub(crate) fn is_checkpointed(&self, completed: CheckpointId) -> bool {
        self.first_checkpoint.get().is_some_and(|first| first <= completed)
    }

    pub(crate) fn inline_bytes(&self) -> Option<&[u8]> {
        if let Backing::Inline(bytes) = &self.backing { Some(bytes) } else { None }
    }

    /// The page that has the record of this hash, if there is one. It may also be a page without.
    #[inline]
    pub(crate) fn locate(&self, hash: KeyHash, key: FilterKey) -> Result<Poll<Option<PageRef>>> {
        self.index.borrow_mut().locate(self, self.layout.root, hash, key)
    }

    /// Drops every leaf of the index. They are read again as they are needed.
    pub(crate) fn evict_index(&self) {
        self.forget_index_bytes(self.index.borrow_mut().evict_leaves());
    }

    pub(crate) fn drop_index(&self) {
        self.forget_index_bytes(self.index.take().bytes());
    }

    fn forget_index_bytes(&self, bytes: usize) {
        self.files.index_bytes.set(self.files.index_bytes.get() - bytes);
    }

    /// A handle of its own for a long scan, so that the system reads ahead of it.
    pub(super) fn open_for_scan(&self) -> Option<ScanHandle> {
        if let Backing::Named(_) = self.backing { self.files.for_scan(self.id) } else { None }
    }

    /// Starts to read `bytes` from `offset` in the layer, through `handle` if there is one.
    pub(super) fn read(
        &self,
        handle: Option<&BlockFile>,
        offset: u64,
        bytes: usize,
        mut into: Buffer,
    ) -> RangeRead {
        let offset = self.offset + offset;
        match (&self.backing, handle) {
            (Backing::Inline(inline), _) => {
                let rest = inline.get(offset as usize..).unwrap_or_default();
                let filled = bytes.min(rest.len());
                into.room(bytes)[..filled].copy_from_slice(&rest[..filled]);
                RangeRead::Ready(into, filled)
            }
            (Backing::Spilled(file), _) | (_, Some(file)) => file.read_range(offset, bytes, into),
            (Backing::Named(_), None) => {
                self.files.for_lookups(self.id).read_range(offset, bytes, into)
            }
        }
    }

    /// Reads a page of records for a lookup, into a registered buffer if one is free.
    pub(crate) fn read_records(&self, at: PageRef) -> PageRead {
        self.read_page(at, self.files.take_buffer(at.bytes as usize))
    }

    pub(crate) fn recycle(&self, page: Page) {
        self.files.recycle(page.buffer);
    }

    pub(super) fn read_page(&self, at: PageRef, into: Buffer) -> PageRead {
        PageRead { offset: at.offset, read: self.read(None, at.offset, at.bytes as usize, into) }
    }

    /// The kind and the size of the page that `bytes` begin with.
    pub(super) fn verify(&self, offset: u64, bytes: &[u8]) -> Result<(PageKind, usize)> {
        page::verify(self.layout.salt, offset, bytes).map_err(|fault| self.damaged(offset, &fault))
    }

    #[cold]
    pub(super) fn damaged(&self, offset: u64, fault: &str) -> Error {
        damaged_page(&self.files.path(self.id), self.offset + offset, fault)
    }
}

impl Drop for LayerFile {
    fn drop(&mut self) {
        self.drop_index();
    }
}

pub(crate) struct PageRead {
    offset: u64,
    read: RangeRead,
}

/// A page that has passed its checksum.
pub(crate) struct Page {
    pub kind: PageKind,
    buffer: Buffer,
    bytes: usize,
}

impl PageRead {
    #[inline]
    pub(crate) fn poll(&mut self, file: &LayerFile) -> Result<Poll<Page>> {
        let Poll::Ready((buffer, filled)) = self.read.poll()? else { return Ok(Poll::Pending) };
        let (kind, bytes) = file.verify(self.offset, &buffer.bytes()[..filled])?;
        Ok(Poll::Ready(Page { kind, buffer, bytes }))
    }
}

impl Page {
    pub(crate) fn contents(&self) -> &[u8] {
        &self.buffer.bytes()[page::HEADER_BYTES..self.bytes]
    }
}
