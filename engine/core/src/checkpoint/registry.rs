//! The shared-file registry: turns the keys that tasks send into places in the store. Pure logic.

use std::collections::BTreeMap;

use super::ack::TaskFiles;
use crate::error::{Error, ErrorKind, Result};
use crate::ids::TaskId;
use crate::memory::HEADROOM_BYTES;
use crate::store::{Contents, FileId, Manifest, Name};

/// The keys of the last completed checkpoint. The next checkpoint builds on that one, so it can
/// name only these and its own new files.
#[derive(Default)]
pub(super) struct Registry(BTreeMap<FileId, Handle>);

#[derive(Clone, Copy)]
enum Handle {
    /// The key is the file's name.
    File,
    /// The layer came inline, and is the payload of one block of another file.
    Packed { file: FileId, offset: u64 },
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

    /// Rewrites the manifest's layers, so that each names the file and the place that hold its key.
    pub(super) fn resolve(
        &self,
        manifest: &mut Manifest,
        attempt: u64,
        files: &TaskFiles,
        block_bytes: usize,
    ) -> Result<Resolved> {
        let checkpoint = manifest.id;
        let file =
            FileId { attempt, checkpoint, task: TaskId::default(), contents: Contents::Inline };
        let (mut used, mut payloads) = (BTreeMap::new(), Vec::new());
        for (key, payload) in files.inline.iter().filter(|(key, _)| !self.0.contains_key(key)) {
            let offset = (payloads.len() * block_bytes + HEADROOM_BYTES) as u64;
            used.insert(*key, Handle::Packed { file, offset });
            payloads.push(payload.clone());
        }
        let mut look_up = |key: FileId, is_new: bool| {
            let known = used.get(&key).or(self.0.get(&key)).copied();
            let handle = known.or(is_new.then_some(Handle::File)).ok_or_else(|| unknown(key))?;
            used.insert(key, handle);
            Ok::<_, Error>(handle)
        };
        for key in manifest.extents().map(|extent| extent.file) {
            look_up(key, key.attempt == attempt && key.checkpoint == checkpoint)?;
        }
        for layer in manifest.layers_mut() {
            if let Handle::Packed { file, offset } =
                look_up(layer.file, files.leased.contains(&layer.file))?
            {
                (layer.file, layer.offset) = (file, offset);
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
    use crate::store::{Layer, StageKind, StageRecord};
    use crate::test_support::layout;

    const KEY: FileId = FileId {
        attempt: 1,
        checkpoint: CheckpointId(1),
        task: TaskId { stage: 1, index: 1 },
        contents: Contents::Layer(0),
    };

    fn manifest(id: u64) -> Manifest {
        let live = GroupRange::of_task(0, 1);
        let layer = Layer {
            file: KEY,
            offset: 0,
            layout: layout(live, 3),
            live,
            timers_from: Default::default(),
        };
        let stage =
            StageRecord { layers: vec![layer], ..StageRecord::empty("count", StageKind::Keyed) };
        Manifest { id: CheckpointId(id), stages: vec![stage], ..Manifest::default() }
    }

    #[test]
    fn a_payload_is_sent_once_and_found_by_its_key_ever_after() {
        let sent = TaskFiles { inline: vec![(KEY, vec![7; 3])], ..TaskFiles::default() };
        let resolved = Registry::default().resolve(&mut manifest(1), 1, &sent, 256).unwrap();
        let (packed, payloads) = resolved.pack.unwrap();
        assert_eq!(payloads, [[7; 3]]);
        let mut second = manifest(2);
        assert!(
            resolved
                .registry
                .resolve(&mut second, 1, &TaskFiles::default(), 256)
                .unwrap()
                .pack
                .is_none()
        );
        assert_eq!(second.files(), [packed].into());
    }

    #[test]
    fn an_unknown_key_fails_the_checkpoint() {
        let resolved = Registry::default().resolve(&mut manifest(2), 1, &TaskFiles::default(), 256);
        let error = resolved.err().unwrap();
        assert!(error.to_string().contains("1-1-1-1-0.layer"), "{error}");
    }
}
