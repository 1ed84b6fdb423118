//! What a job knows of a file that it has begun, so as to recognise it under any name.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::position::{Position, Prefix};

/// A hash of a file's inode number and, where the file system keeps one, its time of birth, which
/// tells a reused number from the old. The device is left out, since its number may change at a
/// reboot. An equal `Inode` is never trusted without a look at the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Inode([u8; 8]);

impl Inode {
    pub(super) fn of(file: &Metadata) -> Self {
        let born = file.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let facts = [file.ino(), born.unwrap_or_default().as_nanos() as u64];
        Self(xxh3_64(facts.map(u64::to_le_bytes).as_flattened()).to_le_bytes())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Positions of the first release, and of jobs that do not follow, have none.
    pub inode: Option<Inode>,
    /// The text of the file's first rows, by which an incomplete copy is recognised. It is `None`
    /// until a row has been read.
    pub head: Option<Prefix>,
    /// The file has left the inputs. Only its inode can bring it back, since by now a file with the
    /// same text is more likely new than a copy.
    pub has_left: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Known {
    pub position: Position,
    pub identity: Identity,
}

impl From<Position> for Known {
    fn from(position: Position) -> Self {
        let head = (position.read.bytes > 0).then_some(position.read);
        Self { position, identity: Identity { inode: None, head, has_left: false } }
    }
}

/// Each file has a number, which stays the same whatever happens to the file.
pub(super) type KnownFiles = BTreeMap<u64, Known>;

/// Files that are new or changed, and `None` for those that are forgotten.
pub(crate) type Changes = BTreeMap<u64, Option<Known>>;

pub(super) fn apply(changes: impl IntoIterator<Item = (u64, Option<Known>)>, to: &mut KnownFiles) {
    for (number, change) in changes {
        match change {
            Some(known) => to.insert(number, known),
            None => to.remove(&number),
        };
    }
}
