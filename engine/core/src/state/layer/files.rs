//! Where one task's layers are kept, and which files it may still read (I16).

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use crate::ids::{CheckpointId, TaskId};
use crate::io::{BlockFile, Buffer, Io, Mode};
use crate::memory::{Account, SegmentPart};
use crate::store::{Contents, FileId, Name};

const PAGES_PER_BLOCK: usize = 8;
/// For the tiny blocks of tests. It lets an index page hold four fences.
const PAGE_BYTES_MIN: usize = 128;

pub(crate) struct LayerFiles {
    pub(in crate::state) io: Io,
    /// Without a state folder, layers go to spill files and no checkpoint has them.
    dir: Option<Arc<Path>>,
    attempt: u64,
    task: TaskId,
    next_number: Cell<u64>,
    /// How many leases each file has.
    leased: RefCell<BTreeMap<FileId, usize>>,
    /// Handles for lookups. They are all closed when there would be more than `open_max`.
    open: RefCell<BTreeMap<FileId, BlockFile>>,
    open_max: usize,
    /// Each scan that has a handle of its own holds a clone of this.
    scans: Rc<()>,
    /// Buffers for lookups are cut from the task's own segments, which the ring has registered.
    segments: Account,
    buffers: RefCell<Vec<SegmentPart>>,
    /// The memory of all index pages that have been read.
    pub(super) index_bytes: Cell<usize>,
}

/// While it lives, no checkpoint's sweep deletes its file.
pub(super) struct FileLease {
    files: Rc<LayerFiles>,
    id: FileId,
    /// Whether the file goes with the lease: it exists, and no checkpoint can refer to it.
    pub removes_file: Cell<bool>,
}

pub(super) struct ScanHandle {
    pub file: BlockFile,
    _count: Rc<()>,
}

impl LayerFiles {
    /// `attempt` and `task` go into the files' names.
    pub(crate) fn new(
        io: Io,
        dir: Option<Arc<Path>>,
        (attempt, task): (u64, TaskId),
        segments: Account,
        open_max: usize,
    ) -> Rc<Self> {
        // Buffers are kept for as long as there are misses, so they must not be borrowed.
        segments.allow_floating(false);
        let (next_number, leased, open, scans, buffers, index_bytes) = Default::default();
        Rc::new(Self {
            io,
            dir,
            attempt,
            task,
            next_number,
            leased,
            open,
            open_max,
            scans,
            segments,
            buffers,
            index_bytes,
        })
    }

    pub(crate) fn is_durable(&self) -> bool {
        self.dir.is_some()
    }

    pub(crate) fn index_bytes(&self) -> usize {
        self.index_bytes.get()
    }

    /// The size of a buffer for one lookup. A page of records is closed at half of this.
    pub(crate) fn page_bytes(&self) -> usize {
        (self.io.block_bytes() / PAGES_PER_BLOCK).max(PAGE_BYTES_MIN)
    }

    /// The files that the task may still read, or is writing.
    pub(crate) fn leased(&self) -> Vec<FileId> {
        self.leased.borrow().keys().copied().collect()
    }

    /// Closes the files and frees the buffers of lookups. The next lookup gets new ones.
    pub(crate) fn release_handles(&self) {
        self.open.take();
        self.buffers.take();
    }

    /// A page that is too large for a buffer, or finds none free, is read to the heap.
    pub(super) fn take_buffer(&self, bytes: usize) -> Buffer {
        if bytes > self.page_bytes() {
            return Buffer::default();
        }
        let buffers = &mut *self.buffers.borrow_mut();
        if buffers.is_empty()
            && let Some(segment) = self.segments.take()
        {
            buffers.extend(segment.into_parts(self.page_bytes()));
        }
        buffers.pop().map(Buffer::Registered).unwrap_or_default()
    }

    pub(super) fn recycle(&self, buffer: Buffer) {
        if let Buffer::Registered(part) = buffer {
            self.buffers.borrow_mut().push(part);
        }
    }

    /// The name of a layer that is begun before the barrier of `checkpoint`, or by it.
    pub(super) fn next_id(&self, checkpoint: CheckpointId) -> FileId {
        let contents = Contents::Layer(self.next_number.replace(self.next_number.get() + 1));
        FileId { attempt: self.attempt, checkpoint, task: self.task, contents }
    }

    pub(super) fn lease(self: &Rc<Self>, id: FileId) -> FileLease {
        *self.leased.borrow_mut().entry(id).or_default() += 1;
        FileLease { files: self.clone(), id, removes_file: Cell::new(false) }
    }

    pub(super) fn open(&self, id: FileId, mode: Mode) -> BlockFile {
        match &self.dir {
            Some(dir) => self.io.open(dir, &Name::Data(id).to_string(), mode),
            None => self.io.open_spill(),
        }
    }

    pub(super) fn for_lookups(&self, id: FileId) -> BlockFile {
        let open = &mut *self.open.borrow_mut();
        if open.len() >= self.open_max && !open.contains_key(&id) {
            open.clear();
        }
        open.entry(id).or_insert_with(|| self.open(id, Mode::ReadRandom)).clone()
    }

    /// A quarter as many scans as lookups may have handles. The rest share those of the lookups.
    pub(super) fn for_scan(&self, id: FileId) -> Option<ScanHandle> {
        let has_room = Rc::strong_count(&self.scans) <= self.open_max.div_ceil(4);
        has_room.then(|| ScanHandle { file: self.open(id, Mode::Read), _count: self.scans.clone() })
    }

    pub(super) fn path(&self, id: FileId) -> PathBuf {
        self.dir.as_ref().map_or("a spill file".into(), |dir| dir.join(Name::Data(id).to_string()))
    }
}

impl Drop for FileLease {
    fn drop(&mut self) {
        let Self { files, id, removes_file } = self;
        let mut leased = files.leased.borrow_mut();
        let leases = leased.get_mut(id).expect("it is leased");
        *leases -= 1;
        if *leases == 0 {
            leased.remove(id);
            files.open.borrow_mut().remove(id);
            if removes_file.get() {
                files.io.remove(files.path(*id));
            }
        }
    }
}
