//! The shared-file registry: turns the keys that tasks send into places in the store. Pure logic.

use std::collections::BTreeMap;

use crate::error::{Error, ErrorKind, Result};
use crate::ids::TaskId;
use crate::store::{Contents, FileId, Manifest, Name};

/// The keys of the last completed checkpoint. The next checkpoint builds on that one, so it can
/// name only these and its own new files.
#[derive(Default)]
pub(super) struct Registry(BTreeMap<FileId, Handle>);

#[derive(Clone, Copy)]
enum Handle {
    /// The key is the file's name.
    File,
    /// The payload came inline, and is one block of another file.
    Packed { file: FileId, slot: u64 },
}

/// A checkpoint whose keys have been looked up.
pub(super) struct Resolved {
    /// The registry to go on with, if the checkpoint completes.
    pub registry: Registry,
    /// The payloads that came inline for the first time, and the file to put them in.
    pub pack: Option<(FileId, Vec<Vec<u8>>)>,
}

impl Registry {
    pub(super) fn with_files(mut self, files: impl IntoIterator<Item = FileId>) -> Self {
        self.0.extend(files.into_iter().map(|file| (file, Handle::File)));
        self
    }

    /// Rewrites the manifest's extents, so that each names the file and blocks that hold its key.
    pub(super) fn resolve(
        &self,
        manifest: &mut Manifest,
        attempt: u64,
        inline: Vec<(FileId, Vec<u8>)>,
    ) -> Result<Resolved> {
        let checkpoint = manifest.id;
        let is_new = |key: &FileId| key.attempt == attempt && key.checkpoint == checkpoint;
        let file =
            FileId { attempt, checkpoint, task: TaskId::default(), contents: Contents::Inline };
        let (mut used, mut payloads) = (BTreeMap::new(), Vec::new());
        for (key, payload) in inline.into_iter().filter(|(key, _)| is_new(key)) {
            used.insert(key, Handle::Packed { file, slot: payloads.len() as u64 });
            payloads.push(payload);
        }
        for extent in manifest.extents_mut() {
            let known = used.get(&extent.file).or(self.0.get(&extent.file)).copied();
            let handle = known.or(is_new(&extent.file).then_some(Handle::File));
            let handle = handle.ok_or_else(|| unknown(extent.file))?;
            used.insert(extent.file, handle);
            if let Handle::Packed { file, slot } = handle {
                (extent.file, extent.slots) = (file, slot..slot + 1);
            }
        }
        Ok(Resolved {
            registry: Self(used),
            pack: (!payloads.is_empty()).then_some((file, payloads)),
        })
    }
}

fn unknown(key: FileId) -> Error {
    let message = format!("a task refers to {}, which no checkpoint holds", Name::Data(key));
    Error::new(ErrorKind::Other, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::{CheckpointId, GroupRange};
    use crate::store::{Extent, StageKind, StageRecord};

    fn key(checkpoint: u64) -> FileId {
        let task = TaskId { stage: 1, index: 1 };
        FileId { attempt: 1, checkpoint: CheckpointId(checkpoint), task, contents: Contents::State }
    }

    fn manifest(id: u64, file: FileId) -> Manifest {
        let groups = GroupRange::of_task(0, 1);
        let extent = Extent { file, slots: 0..1, skip: 0, bytes: 3, stored: groups, live: groups };
        let stage =
            StageRecord { state: vec![extent], ..StageRecord::empty("count", StageKind::Keyed) };
        Manifest { id: CheckpointId(id), stages: vec![stage], ..Manifest::default() }
    }

    #[test]
    fn a_payload_is_sent_once_and_found_by_its_key_ever_after() {
        let mut first = manifest(1, key(1));
        let resolved =
            Registry::default().resolve(&mut first, 1, vec![(key(1), vec![7; 3])]).unwrap();
        let (packed, payloads) = resolved.pack.unwrap();
        assert_eq!(payloads, [[7; 3]]);
        let mut second = manifest(2, key(1));
        assert!(resolved.registry.resolve(&mut second, 1, Vec::new()).unwrap().pack.is_none());
        assert_eq!(second.files(), [packed].into());
    }

    #[test]
    fn an_unknown_key_fails_the_checkpoint() {
        let error =
            Registry::default().resolve(&mut manifest(2, key(1)), 1, Vec::new()).err().unwrap();
        assert!(error.to_string().contains("1-1-1-1.state"), "{error}");
    }
}
