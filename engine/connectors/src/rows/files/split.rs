//! What a checkpoint holds of a row source, in pieces that can move between tasks.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::choices::Choices;
use super::listing::FileId;
use super::position::Position;

/// A row source's split. Its contents are private, because users can reach this type through the
/// source's traits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split(pub(super) Piece);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Piece {
    File(Position),
    /// A share of the files of a source that follows its inputs.
    Share(Share),
    /// The source's settings. This split has nothing to read, and only carries them in checkpoints.
    Choices(Choices),
}

/// The files, present and to come, whose ids leave `index` when divided by `of`. So tasks agree on
/// who reads a new file without talking to each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Share {
    pub index: u16,
    pub of: u16,
    /// The share's files that have been begun and still exist.
    #[serde(serialize_with = "without_ids", deserialize_with = "with_ids")]
    pub files: Files,
}

type Files = BTreeMap<FileId, Position>;

fn without_ids<S: Serializer>(files: &Files, to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(files.values())
}

fn with_ids<'a, D: Deserializer<'a>>(from: D) -> Result<Files, D::Error> {
    Ok(Vec::<Position>::deserialize(from)?.into_iter().map(|file| (file.id, file)).collect())
}

impl Split {
    pub(crate) fn files(&self) -> impl Iterator<Item = &Position> {
        let (one, many) = match &self.0 {
            Piece::File(file) => (Some(file), None),
            Piece::Share(share) => (None, Some(share.files.values())),
            Piece::Choices(_) => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub(crate) fn update(&mut self, position: Position) {
        match &mut self.0 {
            Piece::File(file) => *file = position,
            Piece::Share(share) => drop(share.files.insert(position.id, position.shortened())),
            Piece::Choices(_) => unreachable!("no file is read for it"),
        }
    }

    pub(crate) fn forget(&mut self, gone: &[FileId]) {
        if let Piece::Share(share) = &mut self.0 {
            for id in gone {
                share.files.remove(id);
            }
        }
    }
}
