//! Blocking operations on a state folder, for threads that may block, and for tools.

use std::any::Any;

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::manifest::Manifest;
use super::names::{FileId, Name};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::CheckpointId;
use crate::io::{Disk, File, Mode, block, cannot_sync_folders};

/// A manifest lists positions, file ranges and a few MiB of staged output, so a larger file is not one.
const MANIFEST_BYTES_MAX: u64 = 1 << 30;

#[derive(Clone)]
pub(crate) struct Folder {
    disk: Arc<dyn Disk>,
    dir: Arc<Path>,
    block_bytes: usize,
    /// The attempt number that was taken through this handle or a clone of it, or 0.
    claimed: Arc<AtomicU64>,
    lacks_sync: Arc<AtomicBool>,
}

impl Folder {
    pub(crate) fn new(disk: Arc<dyn Disk>, dir: &Path, block_bytes: usize) -> Self {
        Self {
            disk,
            dir: dir.into(),
            block_bytes,
            claimed: Arc::default(),
            lacks_sync: Arc::default(),
        }
    }

    pub(crate) fn dir(&self) -> &Arc<Path> {
        &self.dir
    }

    pub(crate) fn block_bytes(&self) -> usize {
        self.block_bytes
    }

    pub(crate) fn path(&self, name: Name) -> PathBuf {
        self.dir.join(name.to_string())
    }

    /// Another folder on the same disk.
    pub(crate) fn sibling(&self, dir: &Path) -> Self {
        Self::new(self.disk.clone(), dir, self.block_bytes)
    }

    pub(crate) fn create(&self) -> Result<()> {
        self.disk.create_dir(&self.dir).map_err(|cause| Error::io("create", &self.dir, cause))
    }

    /// Creates the folder if need be, and makes this attempt its one owner while the guard lives
    /// (I13).
    pub(crate) fn own(&self) -> Result<Box<dyn Any + Send>> {
        self.create()?;
        let guard =
            self.disk.lock(&self.dir).map_err(|cause| Error::io("lock", &self.dir, cause))?;
        guard.ok_or_else(|| {
            Error::new(ErrorKind::Locked, format!("another run is using {}", self.dir.display()))
                .with_hint("wait for it to end, stop it, or choose another state folder")
        })
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.disk.is_fenced(&self.dir)
    }

    /// Supersedes the attempt that owns a fenced folder, and returns this attempt's number.
    pub(crate) fn take_over(&self) -> Result<u64> {
        let taken = self.disk.take_over(&self.dir);
        let attempt = taken.map_err(|cause| Error::io("take over", &self.dir, cause))?;
        self.claimed.store(attempt, Relaxed);
        Ok(attempt)
    }

    /// The attempt number that a start took here, even if that start then failed. 0 for none.
    pub(crate) fn claimed(&self) -> u64 {
        self.claimed.load(Relaxed)
    }

    /// Replaces an I/O or damage error by its real cause, if a later attempt has taken the folder
    /// over. A superseded attempt may first notice that as a missing file.
    pub(crate) fn explain(&self, error: Error) -> Error {
        if self.claimed() > 0
            && matches!(error.kind(), ErrorKind::Io | ErrorKind::Damaged)
            && let Err(cause) = self.check_owner(self.claimed())
            && cause.kind() == ErrorKind::Locked
        {
            return cause;
        }
        error
    }

    /// Fails if a later attempt has claimed the folder. A network file system takes a lock away from
    /// a host that it cannot reach, and does not tell the process there (I13).
    pub(crate) fn check_owner(&self, attempt: u64) -> Result<()> {
        if self.list()?.iter().any(|name| name.attempt() > attempt) {
            let message = format!("a later run has taken {} over", self.dir.display());
            return Err(Error::new(ErrorKind::Locked, message)
                .with_hint("let that run go on; one run at a time can use a state folder"));
        }
        Ok(())
    }

    /// Once `attempt` is claimed, keeps an earlier one that has lost its lock from completing any
    /// checkpoint. Fails if it has completed another since `latest` was found.
    ///
    /// That attempt writes a draft, looks for claims, and renames the draft. So it sees this claim,
    /// or its draft is deleted here, or the second listing shows its manifest.
    pub(crate) fn fence_earlier(&self, attempt: u64, latest: Option<CheckpointId>) -> Result<()> {
        let is_earlier =
            |name: &Name| matches!(name, Name::Draft { .. }) && name.attempt() < attempt;
        self.list()?.into_iter().filter(is_earlier).try_for_each(|draft| self.remove(draft))?;
        if self.checkpoints()?.last().copied() != latest {
            let message =
                format!("a run that had lost its lock was still using {}", self.dir.display());
            return Err(
                Error::new(ErrorKind::Io, message).with_hint("start again; that run now stops")
            );
        }
        Ok(())
    }

    /// The engine's files: manifests first, oldest first.
    pub(crate) fn list(&self) -> Result<Vec<Name>> {
        let listed =
            self.disk.list(&self.dir).map_err(|cause| Error::io("list", &self.dir, cause))?;
        let mut names: Vec<_> = listed.iter().filter_map(|text| Name::parse(text)).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub(crate) fn checkpoints(&self) -> Result<Vec<CheckpointId>> {
        Ok(self.list()?.iter().filter_map(Name::manifest).collect())
    }

    pub(crate) fn read_manifest(&self, id: CheckpointId) -> Result<Manifest> {
        let name = Name::Manifest(id);
        let manifest = Manifest::decode(id, &self.read_single_block(name)?);
        manifest.ok_or_else(|| Error::damaged(&self.path(name), "it is not a manifest"))
    }

    /// A hash of a manifest as it is stored, so that it stays the same in every release.
    pub(crate) fn manifest_hash(&self, id: CheckpointId) -> Result<u64> {
        Ok(xxhash_rust::xxh3::xxh3_64(&self.read_single_block(Name::Manifest(id))?))
    }

    /// Reads a file that is one block of any length.
    pub(crate) fn read_single_block(&self, name: Name) -> Result<Vec<u8>> {
        let file = self.open(name)?;
        let size = file.size().map_err(|cause| self.read_error("open", name, cause))?;
        if size > MANIFEST_BYTES_MAX {
            return Err(Error::damaged(&self.path(name), "it is too large for a manifest"));
        }
        let mut bytes = vec![0; size as usize];
        let filled = self.read(name, &*file, &mut bytes, 0)?;
        let payload = block::verify(block::address(&name.to_string(), 0), &bytes[..filled]);
        payload
            .map(<[u8]>::to_vec)
            .map_err(|fault| Error::damaged(&self.path(name), format!("it {fault}")))
    }

    pub(crate) fn write_single_block(&self, name: Name, payload: &[u8]) -> Result<()> {
        self.write_file(name, &block::whole(&name.to_string(), 0, payload))
    }

    /// Records durably that this attempt number is taken.
    pub(crate) fn claim(&self, attempt: u64) -> Result<()> {
        self.claimed.store(attempt, Relaxed);
        self.write_file(Name::Claim(attempt), &[]).and_then(|()| self.sync())
    }

    /// The steps of I8 up to the rename. If this fails, the checkpoint has simply not happened.
    pub(crate) fn draft(&self, attempt: u64, manifest: &Manifest) -> Result<()> {
        self.sync()?;
        let bytes = block::whole(&Name::Manifest(manifest.id).to_string(), 0, &manifest.encode());
        if bytes.len() as u64 > MANIFEST_BYTES_MAX {
            let message = "the sources' positions and sinks' pending output come to over 1 GiB";
            return Err(
                Error::new(ErrorKind::Config, message).with_hint("keep less in each of them")
            );
        }
        self.write_file(Name::Draft { attempt, id: manifest.id }, &bytes)?;
        // On an object store, the rename itself is refused.
        if self.is_fenced() { Ok(()) } else { self.check_owner(attempt) }
    }

    /// The remaining steps of I8. If this fails, a restart may or may not find the checkpoint.
    pub(crate) fn publish(&self, attempt: u64, id: CheckpointId) -> Result<()> {
        let (draft, manifest) =
            (self.path(Name::Draft { attempt, id }), self.path(Name::Manifest(id)));
        self.disk.rename(&draft, &manifest).map_err(|cause| Error::io("rename", &draft, cause))?;
        self.sync()
    }

    pub(crate) fn sync(&self) -> Result<()> {
        match self.disk.sync_dir(&self.dir) {
            Err(cause) if cannot_sync_folders(&cause) => {
                self.lacks_sync.store(true, Relaxed);
                Ok(())
            }
            synced => synced.map_err(|cause| Error::io("sync", &self.dir, cause)),
        }
    }

    /// What to tell the user, once a sync has found that the file system has none for folders.
    pub(crate) fn notice(&self) -> Option<String> {
        self.lacks_sync.load(Relaxed).then(|| {
            format!(
                "the file system of {} cannot sync a folder, so its latest checkpoint may not survive a power cut",
                self.dir.display()
            )
        })
    }

    pub(crate) fn remove(&self, name: Name) -> Result<()> {
        match self.disk.remove(&self.path(name)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                Err(Error::io("delete", &self.path(name), cause))
            }
            _ => Ok(()),
        }
    }

    /// Writes and syncs a data file of the blocks that `fill` passes to its argument.
    pub(crate) fn write_blocks(
        &self,
        id: FileId,
        fill: impl FnOnce(&mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let (name, mut slot) = (Name::Data(id).to_string(), 0);
        self.write_pieces(id, |put| {
            fill(&mut |payload| {
                slot += 1;
                put((slot - 1) * self.block_bytes as u64, &block::whole(&name, slot - 1, payload))
            })
        })
    }

    /// The same for pieces of any kind, each with its offset.
    pub(super) fn write_pieces(
        &self,
        id: FileId,
        fill: impl FnOnce(&mut dyn FnMut(u64, &[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let path = self.path(Name::Data(id));
        let failed = |cause| Error::io("write", &path, cause);
        let file = self.disk.open(&path, Mode::Create).map_err(failed)?;
        fill(&mut |offset, bytes| write_all(&*file, bytes, offset).map_err(failed))?;
        file.sync().map_err(failed)
    }

    /// Makes `id` a second name for a file of another folder, and says whether the system allowed it.
    pub(super) fn link(&self, id: FileId, from: &Self, original: FileId) -> bool {
        self.disk.link(&from.path(Name::Data(original)), &self.path(Name::Data(id))).is_ok()
    }

    /// Verifies each block, and passes its payload on.
    pub(crate) fn scan(
        &self,
        id: FileId,
        slots: std::ops::Range<u64>,
        each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.scan_open(id, &*self.open(Name::Data(id))?, slots, each)
    }

    pub(super) fn scan_open(
        &self,
        id: FileId,
        file: &dyn File,
        slots: std::ops::Range<u64>,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let name = Name::Data(id);
        let text = name.to_string();
        let mut bytes = vec![0; self.block_bytes];
        for slot in slots {
            let offset = slot * self.block_bytes as u64;
            let filled = self.read(name, file, &mut bytes, offset)?;
            let payload =
                block::verify(block::address(&text, slot), &bytes[..filled]).map_err(|fault| {
                    Error::damaged(&self.path(name), format!("block {slot} {fault}"))
                })?;
            each(payload)?;
        }
        Ok(())
    }

    pub(super) fn open(&self, name: Name) -> Result<Arc<dyn File>> {
        self.disk
            .open(&self.path(name), Mode::Read)
            .map_err(|cause| self.read_error("open", name, cause))
    }

    /// The error for a failed open or read. On an object store, only a read finds a file missing.
    fn read_error(&self, action: &str, name: Name, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::NotFound => Error::damaged(&self.path(name), "the file is missing"),
            _ => Error::io(action, &self.path(name), cause),
        }
    }

    /// Fills `into`, or as much of it as the file has.
    pub(super) fn read(
        &self,
        name: Name,
        file: &dyn File,
        into: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        let mut filled = 0;
        while filled < into.len() {
            match file.read_at(&mut into[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(bytes) => filled += bytes,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.read_error("read", name, cause)),
            }
        }
        Ok(filled)
    }

    fn write_file(&self, name: Name, bytes: &[u8]) -> Result<()> {
        let path = self.path(name);
        let file = self.disk.open(&path, Mode::Create);
        file.and_then(|file| write_all(&*file, bytes, 0).and_then(|()| file.sync()))
            .map_err(|cause| Error::io("write", &path, cause))
    }
}

fn write_all(file: &dyn File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write_at(&[IoSlice::new(bytes)], offset) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => (bytes, offset) = (&bytes[written..], offset + written as u64),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::io::LocalDisk;

    #[test]
    fn a_file_system_that_cannot_sync_folders_gives_a_notice_and_no_error() {
        // Like some FUSE and SMB mounts, procfs answers with EINVAL.
        let folder = Folder::new(Arc::new(LocalDisk), Path::new("/proc"), 256);
        assert_eq!(folder.notice(), None);
        folder.sync().unwrap();
        assert!(folder.notice().unwrap().contains("cannot sync a folder"));
    }
}
