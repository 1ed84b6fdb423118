//! Writes one layer from a core, in steps.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::rc::Rc;
use std::task::Poll;

use super::file::{Backing, LayerFile};
use super::files::{FileLease, LayerFiles};
use super::index::{FENCE_BYTES, Fence, append_node};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{ByDomain, CheckpointId, GroupRange, KeyHash, TimeDomain};
use crate::io::{BlockFile, Buffer, Completion, Mode, block};
use crate::memory::HEADROOM_BYTES;
use crate::record::{self, MAX_RECORD_BYTES};
use crate::state::item::{append_record, older_of, survey};
use crate::store::page::{self, PageKind, PageRef};
use crate::store::{FileId, LayerLayout, Name};

/// One write is of about this many blocks, and four times as much may be under way. An object store
/// lets a write land only that far behind the newest.
const CHUNK_BLOCKS: usize = 8;
const CHUNKS_IN_FLIGHT_MAX: usize = 4;
const TIMER_PAGES_PER_STEP: usize = 4;

pub(crate) struct LayerWriter {
    files: Rc<LayerFiles>,
    id: FileId,
    /// Taken before the file exists, since a sweep may come between its naming and its creation.
    lease: Option<FileLease>,
    layout: LayerLayout,
    phase: Phase,
    output: Output,
    /// The first hash of the open page of records, and where in `output.buffer` the page begins.
    page: Option<(KeyHash, usize)>,
    /// The pages of records since the last leaf, and their hashes.
    fences: Vec<Fence>,
    hashes: Vec<KeyHash>,
    leaves: Vec<Fence>,
    /// A heap, so that the sorting is spread over the steps that write them.
    timers: ByDomain<BinaryHeap<Reverse<(i64, KeyHash)>>>,
    /// The pages of timers so far, each with its first time.
    timer_pages: Vec<(i64, PageRef)>,
}

enum Phase {
    Records,
    Timers(TimeDomain),
    /// All of the layer is in the buffer, or on its way to the file.
    Encoded,
    Syncing(Option<Completion>),
}

#[derive(Default)]
struct Output {
    /// Created with the first write, so a small layer touches no file.
    file: Option<BlockFile>,
    buffer: Vec<u8>,
    /// Where in the layer `buffer` begins.
    offset: u64,
    writes: VecDeque<(Completion, usize)>,
    spare: Vec<Vec<u8>>,
}

impl LayerWriter {
    /// `checkpoint` is the next whose barrier will come, or the one whose barrier asked for this.
    pub(crate) fn new(
        files: &Rc<LayerFiles>,
        checkpoint: CheckpointId,
        groups: GroupRange,
    ) -> Self {
        let id = files.next_id(checkpoint);
        let layout = LayerLayout::empty(block::address(&Name::Data(id).to_string(), 0), groups);
        let (output, page, fences, hashes, leaves, timers, timer_pages) = Default::default();
        Self {
            files: files.clone(),
            id,
            lease: files.is_durable().then(|| files.lease(id)),
            layout,
            phase: Phase::Records,
            output,
            page,
            fences,
            hashes,
            leaves,
            timers,
            timer_pages,
        }
    }

    /// Writes what is due, and says whether there is room for more.
    #[inline]
    pub(crate) fn has_room(&mut self) -> Result<bool> {
        let is_full = self.page.is_none() && self.output.buffer.len() >= self.chunk_bytes();
        if is_full { self.write_buffer() } else { Ok(true) }
    }

    /// Hashes must ascend.
    #[inline]
    pub(crate) fn add(&mut self, hash: KeyHash, body: &[u8]) -> Result<()> {
        debug_assert!(self.hashes.last().is_none_or(|&last| last < hash), "records are in order");
        debug_assert!(self.layout.groups.contains(hash.group()));
        if body.len() > MAX_RECORD_BYTES {
            let message = "the state of one key is over the limit of 1 GiB";
            return Err(Error::new(ErrorKind::Input, message).with_hint("spread it over more keys"));
        }
        // A page of small records is kept within a lookup's buffer, by not adding a large one to it.
        let half_page = self.files.page_bytes() / 2;
        if body.len() > half_page - half_page / 8 {
            self.close_page();
        }
        let buffer = &mut self.output.buffer;
        let (_, start) = *self.page.get_or_insert_with(|| {
            let start = buffer.len();
            page::begin(PageKind::Records, buffer);
            (hash, start)
        });
        append_record(hash, body, buffer);
        let is_full = buffer.len() - start >= half_page;
        self.hashes.push(hash);
        self.layout.records += 1;
        self.layout.deletions += u64::from(body.is_empty());
        let found = survey(body, |domain, time| self.timers[domain].push(Reverse((time, hash))))?;
        self.layout.oldest_version = older_of(self.layout.oldest_version, found.oldest_version);
        self.layout.expiring += u64::from(found.last_written.is_some());
        self.layout.last_written = self.layout.last_written.max(found.last_written);
        if is_full {
            self.close_page();
        }
        Ok(())
    }

    /// After the last record: writes the rest and syncs it. Gives the layer, unless it has no
    /// record. Sets `moved` if it got anywhere.
    pub(crate) fn poll_finish(&mut self, moved: &mut bool) -> Result<Poll<Option<Rc<LayerFile>>>> {
        if self.layout.records == 0 {
            return Ok(Poll::Ready(None));
        }
        if let Phase::Records = self.phase {
            self.finish_index();
            self.begin_timers(TimeDomain::Event);
            *moved = true;
        }
        while let Phase::Timers(domain) = self.phase {
            for _ in 0..TIMER_PAGES_PER_STEP {
                if !self.timers[domain].is_empty() && self.has_room()? {
                    self.add_timer_page(domain)?;
                    *moved = true;
                }
            }
            if !self.timers[domain].is_empty() {
                return Ok(Poll::Pending);
            }
            self.finish_timers(domain);
            match domain {
                TimeDomain::Event => self.begin_timers(TimeDomain::Wall),
                TimeDomain::Wall => self.phase = Phase::Encoded,
            }
        }
        if let Phase::Encoded = self.phase {
            self.layout.bytes = self.output.end();
            // A layer within a page, which is 4 KiB, travels in the acknowledgement.
            let block_room = self.files.io.block_bytes() - HEADROOM_BYTES;
            if self.layout.bytes <= self.files.page_bytes().min(block_room) as u64 {
                let bytes = std::mem::take(&mut self.output.buffer);
                return Ok(self.finished(Backing::Inline(bytes)));
            }
            if !self.write_buffer()? {
                return Ok(Poll::Pending);
            }
            self.phase = Phase::Syncing(None);
        }
        self.poll_durable()
    }

    fn poll_durable(&mut self) -> Result<Poll<Option<Rc<LayerFile>>>> {
        self.output.collect_writes()?;
        if !self.output.writes.is_empty() {
            return Ok(Poll::Pending);
        }
        if let (Phase::Syncing(sync), Some(file), Some(_)) =
            (&mut self.phase, &self.output.file, &self.lease)
            && sync.get_or_insert_with(|| file.sync()).take_result().transpose()?.is_none()
        {
            return Ok(Poll::Pending);
        }
        let (file, lease) =
            (self.output.file.take().expect("it has been written"), self.lease.take());
        Ok(self.finished(lease.map_or(Backing::Spilled(file), Backing::Named)))
    }

    fn finished(&self, backing: Backing) -> Poll<Option<Rc<LayerFile>>> {
        let file = LayerFile::new(self.files.clone(), self.id, self.layout.clone(), backing);
        Poll::Ready(Some(Rc::new(file)))
    }

    fn chunk_bytes(&self) -> usize {
        CHUNK_BLOCKS * self.files.io.block_bytes()
    }

    fn fences_max(&self) -> usize {
        self.files.page_bytes() / 2 / FENCE_BYTES
    }

    fn close_page(&mut self) {
        let Some((first, start)) = self.page.take() else { return };
        let page = self.seal(start);
        self.fences.push((first, page));
        if self.fences.len() == self.fences_max()
            || self.hashes.len() >= self.files.page_bytes() / 2
        {
            self.close_leaf();
        }
    }

    fn close_leaf(&mut self) {
        let Some(&(first, _)) = self.fences.first() else { return };
        let start = self.begin(PageKind::Leaf);
        append_node(&self.fences, &self.hashes, &mut self.output.buffer);
        let leaf = self.seal(start);
        self.leaves.push((first, leaf));
        self.fences.clear();
        self.hashes.clear();
    }

    fn finish_index(&mut self) {
        self.close_page();
        self.close_leaf();
        self.layout.branches_offset = self.output.end();
        let leaves = std::mem::take(&mut self.leaves);
        self.layout.root = self.add_branches(leaves);
    }

    fn begin_timers(&mut self, domain: TimeDomain) {
        let list = &mut self.layout.timers[domain];
        (list.start, list.count) = (self.output.end(), self.timers[domain].len() as u64);
        self.phase = Phase::Timers(domain);
    }

    fn finish_timers(&mut self, domain: TimeDomain) {
        let (pages, list) = (std::mem::take(&mut self.timer_pages), self.layout.timers[domain]);
        if !pages.is_empty() {
            let fences = pages.iter().map(|&(time, page)| (list.place(time), page));
            self.layout.timers[domain].root = self.add_branches(fences.collect());
        }
        self.layout.timers[domain].end = self.output.end();
    }

    /// Gives the root.
    fn add_branches(&mut self, mut level: Vec<Fence>) -> PageRef {
        while level.len() > 1 {
            let fences_max = self.fences_max();
            let branch = |fences: &[Fence]| {
                let start = self.begin(PageKind::Branch);
                append_node(fences, &[], &mut self.output.buffer);
                (fences[0].0, self.seal(start))
            };
            level = level.chunks(fences_max).map(branch).collect();
        }
        level[0].1
    }

    /// Each timer is its time less the one before it in the page, in postcard, and its hash.
    fn add_timer_page(&mut self, domain: TimeDomain) -> Result<()> {
        let (start, mut first, mut before) = (self.begin(PageKind::Timers), None, 0);
        while self.output.buffer.len() - start < self.files.page_bytes()
            && let Some(Reverse((time, hash))) = self.timers[domain].pop()
        {
            record::append(
                &(time.wrapping_sub(before), hash.0.to_le_bytes()),
                &mut self.output.buffer,
            )?;
            self.layout.timers[domain].span.get_or_insert((time, time)).1 = time;
            (first, before) = (first.or(Some(time)), time);
        }
        let page = self.seal(start);
        self.timer_pages.extend(first.map(|time| (time, page)));
        Ok(())
    }

    fn begin(&mut self, kind: PageKind) -> usize {
        let start = self.output.buffer.len();
        page::begin(kind, &mut self.output.buffer);
        start
    }

    fn seal(&mut self, start: usize) -> PageRef {
        let (offset, page) = (self.output.offset + start as u64, &mut self.output.buffer[start..]);
        page::seal(self.layout.salt, offset, page);
        PageRef { offset, bytes: page.len() as u32 }
    }

    /// Says whether the buffer could go.
    fn write_buffer(&mut self) -> Result<bool> {
        let (window, output) = (CHUNKS_IN_FLIGHT_MAX * self.chunk_bytes(), &mut self.output);
        output.collect_writes()?;
        let (bytes, in_flight) = (output.buffer.len(), output.writes.iter().map(|write| write.1));
        if !output.writes.is_empty() && bytes + in_flight.sum::<usize>() > window {
            return Ok(false);
        }
        let file = output.file.get_or_insert_with(|| {
            if let Some(lease) = &self.lease {
                lease.removes_file.set(true);
            }
            self.files.open(self.id, Mode::Create)
        });
        if bytes > 0 {
            let buffer =
                std::mem::replace(&mut output.buffer, output.spare.pop().unwrap_or_default());
            output.writes.push_back((file.write_range(output.offset, buffer), bytes));
            output.offset += bytes as u64;
        }
        Ok(true)
    }
}

impl Output {
    fn end(&self) -> u64 {
        self.offset + self.buffer.len() as u64
    }

    fn collect_writes(&mut self) -> Result<()> {
        while let Some(written) = self.writes.front().and_then(|(write, _)| write.take_range()) {
            let (Buffer::Heap(mut buffer), _) = written? else {
                unreachable!("it was written from the heap")
            };
            buffer.clear();
            self.spare.push(buffer);
            self.writes.pop_front();
        }
        Ok(())
    }
}
