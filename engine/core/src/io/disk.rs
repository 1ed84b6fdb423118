//! The file system as blocking calls, for the control thread and the I/O helpers.

use std::any::Any;
use std::fs::{self, TryLockError};
use std::io::{self, IoSlice, IoSliceMut};
use std::ops::DerefMut;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Advice, CWD, FallocateFlags, OFlags, ResolveFlags};
use rustix::io::ReadWriteFlags;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// For reading in order.
    Read,
    /// For small reads in no order.
    ReadRandom,
    /// A new file. It is an error if the name is taken. On an object store the file appears, or
    /// that error does, when it is synced.
    Create,
    /// A file without a name in the given folder, so that it cannot outlive the process (I6).
    Unnamed,
}

/// Writable bytes that need not stay in memory.
pub(crate) type Scratch = Box<dyn DerefMut<Target = [u8]>>;

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>>;
    /// Opens for reading only if that takes no waiting.
    fn open_cached(&self, _path: &Path, _mode: Mode) -> Option<Arc<dyn File>> {
        None
    }
    /// Creates the folder and its parents, durably.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Gives a file a second name, and makes its bytes durable.
    fn link(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Holds `dir` until the guard is dropped or the process dies. `None` if another has it.
    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send>>>;
    /// Whether `dir` is on a store that cannot tell a dead owner from a paused one. Its lock then
    /// keeps nobody out, and an attempt must [take it over](Self::take_over) instead.
    fn is_fenced(&self, _dir: &Path) -> bool {
        false
    }
    /// Stops the previous owner from publishing, and returns a number that no other attempt gets.
    fn take_over(&self, _dir: &Path) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn scratch(&self, dir: &Path, bytes: usize) -> io::Result<Scratch>;
}

/// Reads and writes may be short. By default a file cannot be changed.
pub trait File: Send + Sync {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Reads only what takes no waiting.
    fn read_cached(&self, _into: &mut [u8], _offset: u64) -> Option<usize> {
        None
    }
    /// Says that a read at `offset` will follow.
    fn prefetch(&self, _offset: u64) {}
    fn write_at(&self, _pieces: &[IoSlice<'_>], _offset: u64) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn sync(&self) -> io::Result<()>;
    /// Gives the space of a range back to the file system.
    fn discard(&self, _offset: u64, _bytes: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
    fn size(&self) -> io::Result<u64>;
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

/// Whether a folder's sync has failed because its file system cannot sync one. Some FUSE and SMB
/// mounts are so.
pub(crate) fn cannot_sync_folders(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EINVAL | libc::EOPNOTSUPP | libc::ENOSYS))
}

pub(crate) struct LocalDisk;

pub(super) const PUNCH_HOLE: FallocateFlags =
    FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);

impl Disk for LocalDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(match mode {
            Mode::Read | Mode::ReadRandom => advised(fs::File::open(path)?, mode),
            Mode::Create => fs::File::create_new(path)?,
            Mode::Unnamed => tempfile::tempfile_in(path)?,
        }))
    }

    fn open_cached(&self, path: &Path, mode: Mode) -> Option<Arc<dyn File>> {
        let (flags, rights) = (OFlags::RDONLY | OFlags::CLOEXEC, rustix::fs::Mode::empty());
        let descriptor =
            rustix::fs::openat2(CWD, path, flags, rights, ResolveFlags::CACHED).ok()?;
        Some(Arc::new(advised(descriptor.into(), mode)))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
        fs::create_dir_all(&dir)?;
        dir.ancestors().skip(1).take(missing).try_for_each(|parent| match self.sync_dir(parent) {
            Err(cause) if cannot_sync_folders(&cause) => Ok(()),
            synced => synced,
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
        names.collect()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        // A symbolic link would itself be linked. And a copy that was just made may not be on disk yet.
        let from = from.canonicalize()?;
        fs::File::open(&from)?.sync_data()?;
        fs::hard_link(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send>>> {
        // The lock is on a file that is open for writing, because NFS can lock nothing else.
        let file = fs::File::options().create(true).append(true).open(dir.join("lock"))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(Locked(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    fn scratch(&self, dir: &Path, bytes: usize) -> io::Result<Scratch> {
        let file = tempfile::tempfile_in(dir)?;
        // With the space taken now, a full disk is an error here and not a SIGBUS later.
        if let Err(cause) = rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, bytes as u64) {
            if cause != rustix::io::Errno::OPNOTSUPP {
                return Err(cause.into());
            }
            io::copy(&mut io::Read::take(io::repeat(0), bytes as u64), &mut &file)?;
        }
        // SAFETY: the file has no name, so nobody else can change or truncate it.
        Ok(Box::new(unsafe { memmap2::MmapMut::map_mut(&file)? }))
    }
}

/// Tells the kernel to read further ahead of a scan, and not at all ahead of a lookup.
fn advised(file: fs::File, mode: Mode) -> fs::File {
    let advice = if mode == Mode::ReadRandom { Advice::Random } else { Advice::Sequential };
    let _ = rustix::fs::fadvise(&file, 0, None, advice);
    file
}

/// Unlocks the file when dropped. Closing it would not be enough while a child process that is
/// being spawned shares the descriptor.
struct Locked(fs::File);

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl File for fs::File {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, into, offset)
    }

    fn read_cached(&self, into: &mut [u8], offset: u64) -> Option<usize> {
        let read =
            rustix::io::preadv2(self, &mut [IoSliceMut::new(into)], offset, ReadWriteFlags::NOWAIT);
        // Linux 5.9 and 5.10 can return 0 here before the end of the file.
        read.ok().filter(|&bytes| bytes > 0)
    }

    fn write_at(&self, pieces: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        Ok(rustix::io::pwritev(self, pieces, offset)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn discard(&self, offset: u64, bytes: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, PUNCH_HOLE, offset, bytes)?)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.as_fd())
    }
}
