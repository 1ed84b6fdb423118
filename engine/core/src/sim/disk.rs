//! A file system that keeps only what POSIX promises: after a power cut, each unsynced write may be
//! lost or torn, and each unsynced change to a folder undone.

use std::any::Any;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::world::{Shared, Trace, World};
use crate::io::{Disk, File, Mode, Scratch};

#[derive(Clone)]
pub(super) struct SimDisk {
    world: World,
    tree: Shared<Tree>,
    /// Each open spill file holds a clone.
    spills: Arc<()>,
}

#[derive(Default)]
struct Tree {
    visible: BTreeMap<PathBuf, Shared<Inode>>,
    durable: BTreeMap<PathBuf, Shared<Inode>>,
    unsynced: Vec<Change>,
}

/// A rename has both parts, and survives whole or not at all.
struct Change {
    removed: Option<PathBuf>,
    added: Option<(PathBuf, Shared<Inode>)>,
}

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    unsynced: Vec<Range<usize>>,
    /// Writes whose sync failed. A later sync reports success, but still does not make them
    /// durable.
    dropped: Vec<Range<usize>>,
}

impl Change {
    fn is_in(&self, dir: &Path) -> bool {
        self.removed
            .iter()
            .chain(self.added.iter().map(|(path, _)| path))
            .any(|path| path.parent() == Some(dir))
    }

    fn apply(&self, names: &mut BTreeMap<PathBuf, Shared<Inode>>) {
        if let Some(path) = &self.removed {
            names.remove(path);
        }
        names.extend(self.added.clone());
    }
}

impl Tree {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }

    fn find(&self, path: &Path) -> io::Result<Shared<Inode>> {
        self.visible.get(path).cloned().ok_or(io::ErrorKind::NotFound.into())
    }
}

impl SimDisk {
    pub(super) fn new(world: World) -> Self {
        Self { world, tree: Shared::new(Tree::default()), spills: Arc::default() }
    }

    /// A handle for one attempt, with its own count of open spill files.
    pub(super) fn mounted(&self) -> Self {
        Self { spills: Arc::default(), ..self.clone() }
    }

    /// Meaningful only once every other clone of this handle has been dropped.
    pub(super) fn has_open_spill_files(&self) -> bool {
        Arc::strong_count(&self.spills) > 1
    }

    pub(super) fn cut_power(&self) {
        let tree = &mut *self.tree.get();
        for change in tree.unsynced.drain(..).filter(|_| self.world.one_in(2)) {
            change.apply(&mut tree.durable);
        }
        tree.visible = tree.durable.clone();
        for inode in tree.visible.values() {
            let Inode { bytes, unsynced, dropped } = &mut *inode.get();
            for write in unsynced.drain(..).chain(dropped.drain(..)) {
                let torn = write.start + self.world.index(write.len() + 1);
                let lost_from = self.world.choose(&[write.start, torn, write.end]);
                bytes[lost_from..write.end].fill(0);
            }
        }
    }

    pub(super) fn fingerprint(&self, dir: &Path) -> u64 {
        let mut hash = Trace::default();
        for (path, inode) in
            self.tree.get().visible.iter().filter(|(path, _)| path.starts_with(dir))
        {
            (path, &inode.get().bytes).hash(&mut hash);
        }
        hash.finish()
    }
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, mode: Mode) -> io::Result<Arc<dyn File>> {
        let reads = matches!(mode, Mode::Read | Mode::ReadRandom);
        self.world.operate(("open", path), !reads)?;
        let mut tree = self.tree.get();
        let inode = if reads { tree.find(path)? } else { Shared::new(Inode::default()) };
        if mode == Mode::Create {
            assert!(!tree.visible.contains_key(path), "the name {} was used twice", path.display());
            tree.change(Change { removed: None, added: Some((path.to_owned(), inode.clone())) });
        }
        let _spill = (mode == Mode::Unnamed).then(|| self.spills.clone());
        Ok(Arc::new(SimFile { world: self.world.clone(), inode, _spill }))
    }

    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.world.operate(("create", dir), true)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.world.operate(("list", dir), false)?;
        let name = |path: &PathBuf| Some(path.strip_prefix(dir).ok()?.to_str()?.to_owned());
        Ok(self.tree.get().visible.keys().filter_map(name).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.world.operate(("rename", to), false)?;
        let mut tree = self.tree.get();
        assert!(!tree.visible.contains_key(to), "{} was replaced", to.display());
        // Check the order of I8 here, since a random power cut would too rarely fall just after the
        // rename.
        let mut unsynced =
            tree.unsynced.iter().filter_map(|change| Some(&change.added.as_ref()?.0));
        let early = unsynced.find(|path| path.parent() == to.parent() && *path != from);
        assert!(early.is_none(), "a manifest was named before the folder held {early:?} durably");
        let added = Some((to.to_owned(), tree.find(from)?));
        tree.change(Change { removed: Some(from.to_owned()), added });
        Ok(())
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.world.operate(("link", to), false)?;
        if self.world.one_in(4) {
            return Err(io::ErrorKind::CrossesDevices.into());
        }
        let mut tree = self.tree.get();
        assert!(!tree.visible.contains_key(to), "the name {} was used twice", to.display());
        let added = Some((to.to_owned(), tree.find(from)?));
        tree.change(Change { removed: None, added });
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.world.operate(("remove", path), false)?;
        if self.world.faults().undeletable.is_some_and(|name| path.to_string_lossy().contains(name))
        {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let mut tree = self.tree.get();
        tree.find(path)?;
        tree.change(Change { removed: Some(path.to_owned()), added: None });
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.world.operate(("sync", dir), false)?;
        let Tree { durable, unsynced, .. } = &mut *self.tree.get();
        unsynced
            .extract_if(.., |change| change.is_in(dir))
            .for_each(|change| change.apply(durable));
        Ok(())
    }

    fn lock(&self, dir: &Path) -> io::Result<Option<Box<dyn Any + Send>>> {
        self.world.operate(("lock", dir), false).map(|()| Some(Box::new(()) as _))
    }

    fn scratch(&self, _: &Path, bytes: usize) -> io::Result<Scratch> {
        self.world.operate("scratch", true).map(|()| Box::new(vec![0u8; bytes]) as _)
    }
}

struct SimFile {
    world: World,
    inode: Shared<Inode>,
    _spill: Option<Arc<()>>,
}

impl File for SimFile {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        self.world.operate(("read", offset), false)?;
        let inode = self.inode.get();
        let rest = inode.bytes.get(offset as usize..).unwrap_or_default();
        let length = self.world.shorten(rest.len().min(into.len()))?;
        into[..length].copy_from_slice(&rest[..length]);
        Ok(length)
    }

    fn read_cached(&self, into: &mut [u8], offset: u64) -> Option<usize> {
        if self.world.one_in(3) { None } else { self.read_at(into, offset).ok() }
    }

    fn write_at(&self, pieces: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let bytes = pieces.iter().map(|piece| &**piece).collect::<Vec<_>>().concat();
        self.world.operate(("write", offset, &bytes), true)?;
        let length = self.world.shorten(bytes.len())?;
        let (inode, range) = (&mut *self.inode.get(), offset as usize..offset as usize + length);
        inode.bytes.resize(inode.bytes.len().max(range.end), 0);
        inode.bytes[range.clone()].copy_from_slice(&bytes[..length]);
        inode.unsynced.push(range);
        Ok(length)
    }

    fn sync(&self) -> io::Result<()> {
        let Inode { unsynced, dropped, .. } = &mut *self.inode.get();
        if let Err(cause) = self.world.operate("sync", true) {
            dropped.append(unsynced);
            return Err(cause);
        }
        unsynced.clear();
        Ok(())
    }

    fn discard(&self, offset: u64, bytes: u64) -> io::Result<()> {
        self.world.operate(("discard", offset), false)?;
        self.inode
            .get()
            .bytes
            .iter_mut()
            .skip(offset as usize)
            .take(bytes as usize)
            .for_each(|byte| *byte = 0);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.inode.get().bytes.len() as u64)
    }
}
