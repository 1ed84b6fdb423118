//! Reads a layer's pages in order.

use std::ops::Range;
use std::rc::Rc;
use std::task::Poll;

use super::file::{LayerFile, PageRead};
use super::files::ScanHandle;
use super::index::Node;
use crate::error::Result;
use crate::ids::{KeyHash, TimeDomain};
use crate::io::{Buffer, RangeRead, block};
use crate::store::page::{self, PageKind};

/// A scan's reads double from one page up to this many, so that its start costs little.
const CHUNK_PAGES_MAX: usize = 16;

/// Finds the page at which a key group, or a time in the list of timers, begins.
/// It keeps no index page, so eviction cannot undo it.
pub(crate) struct Seek {
    hash: KeyHash,
    offset: u64,
    read: Option<PageRead>,
}

impl Seek {
    pub(crate) fn new(file: &LayerFile, group: usize) -> Self {
        let (hash, root) = (KeyHash::first_in(group), file.layout.root);
        if group == file.layout.groups.start {
            return Self { hash, offset: 0, read: None };
        }
        Self { hash, offset: root.offset, read: Some(file.read_page(root, Buffer::default())) }
    }

    pub(crate) fn timers(file: &LayerFile, domain: TimeDomain, from: i64) -> Self {
        let list = &file.layout.timers[domain];
        let root = list.root;
        // Timers of one place can lie in several pages, so this looks for the place before.
        match list.place(from).0.checked_sub(1).map(KeyHash) {
            Some(hash) => Self {
                hash,
                offset: root.offset,
                read: Some(file.read_page(root, Buffer::default())),
            },
            None => Self { hash: KeyHash(0), offset: list.start, read: None },
        }
    }

    /// Gives the page's offset.
    pub(crate) fn poll(&mut self, file: &LayerFile) -> Result<Poll<u64>> {
        while let Some(read) = &mut self.read {
            let Poll::Ready(page) = read.poll(file)? else { return Ok(Poll::Pending) };
            if page.kind == PageKind::Timers {
                self.read = None;
                break;
            }
            let node = Node::decode(page.kind, page.contents(), self.offset)?;
            let below = node.page_from(self.hash);
            self.offset = below.offset;
            self.read = (!node.is_leaf()).then(|| file.read_page(below, Buffer::default()));
        }
        Ok(Poll::Ready(self.offset))
    }
}

/// It reads in chunks, one ahead. Each begins at the first page that the last did not hold whole.
pub(crate) struct PageScan {
    file: Rc<LayerFile>,
    /// Opened once the scan has proved to be a long one.
    handle: Option<ScanHandle>,
    may_open: bool,
    /// The part of the layer that has not arrived.
    rest: Range<u64>,
    read: Option<(RangeRead, usize)>,
    read_bytes: usize,
    chunk: Buffer,
    chunk_offset: u64,
    /// The chunk's whole pages that are still to come, and the contents of the current one.
    unseen: Range<usize>,
    contents: Range<usize>,
}

impl PageScan {
    /// With `may_open`, a long scan takes a file handle of its own.
    pub(crate) fn new(file: Rc<LayerFile>, range: Range<u64>, may_open: bool) -> Self {
        let (handle, read, chunk, chunk_offset, unseen, contents) = Default::default();
        let read_bytes = file.files.page_bytes();
        Self {
            file,
            handle,
            may_open,
            rest: range,
            read,
            read_bytes,
            chunk,
            chunk_offset,
            unseen,
            contents,
        }
    }

    /// The contents of the page that [`Self::poll_next`] last gave.
    #[inline]
    pub(crate) fn contents(&self) -> &[u8] {
        &self.chunk.bytes()[self.contents.clone()]
    }

    /// Moves on to the next page and verifies it. Gives `None` after the last.
    pub(crate) fn poll_next(&mut self) -> Result<Poll<Option<PageKind>>> {
        self.contents = 0..0;
        while self.unseen.is_empty() {
            if self.rest.is_empty() {
                return Ok(Poll::Ready(None));
            }
            if self.poll_chunk()?.is_pending() {
                return Ok(Poll::Pending);
            }
        }
        let start = self.unseen.start;
        let bytes = &self.chunk.bytes()[self.unseen.clone()];
        let (kind, size) = self.file.verify(self.chunk_offset + start as u64, bytes)?;
        self.unseen.start += size;
        self.contents = start + page::HEADER_BYTES..start + size;
        Ok(Poll::Ready(Some(kind)))
    }

    fn poll_chunk(&mut self) -> Result<Poll<()>> {
        if self.read.is_none() {
            self.start_read(0, Buffer::default());
        }
        let (read, asked) = self.read.as_mut().expect("it has been started");
        let Poll::Ready((chunk, filled)) = read.poll()? else { return Ok(Poll::Pending) };
        let (bytes, mut whole) = (&chunk.bytes()[..filled], 0);
        while let Some(size) = block::size(&bytes[whole..]).filter(|size| whole + size <= filled) {
            whole += size;
        }
        let next_page = block::size(&bytes[whole..]).unwrap_or(page::HEADER_BYTES);
        let overruns = whole == 0 && next_page as u64 > self.rest.end - self.rest.start;
        if filled < *asked || overruns {
            return Err(self.file.damaged(self.rest.start + whole as u64, "is cut short"));
        }
        (self.chunk_offset, self.unseen, self.read) = (self.rest.start, 0..whole, None);
        self.rest.start += whole as u64;
        let spare = std::mem::replace(&mut self.chunk, chunk);
        if !self.rest.is_empty() {
            // A length is not believed until the pages before it have passed their checksums.
            self.start_read(if whole == 0 { next_page } else { 0 }, spare);
        }
        Ok(Poll::Ready(()))
    }

    fn start_read(&mut self, least_bytes: usize, into: Buffer) {
        let most = CHUNK_PAGES_MAX * self.file.files.page_bytes();
        if self.read_bytes == most && std::mem::take(&mut self.may_open) {
            self.handle = self.file.open_for_scan();
        }
        let bytes = (self.read_bytes.max(least_bytes) as u64).min(self.rest.end - self.rest.start);
        let handle = self.handle.as_ref().map(|handle| &handle.file);
        let read = self.file.read(handle, self.rest.start, bytes as usize, into);
        self.read = Some((read, bytes as usize));
        self.read_bytes = most.min(2 * self.read_bytes);
    }
}
