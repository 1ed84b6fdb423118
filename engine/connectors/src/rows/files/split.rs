//! What a checkpoint holds of a row source, in pieces that can move between tasks.

use serde::{Deserialize, Serialize};

use super::choices::Choices;
use super::known::{Changes, Identity, Known, KnownFiles, apply};
use super::ledger::Mark;
use super::position::Position;
use crate::rows::RowSource;
use resurge_core::{Error, ErrorKind, Result};

/// A row source's split. Its contents are private, because users can reach this type through the
/// source's traits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split(pub(super) Piece);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Piece {
    File(Position),
    /// Some of the followed files, as the first release stored them.
    Share(Share),
    /// The source's settings. This split has nothing to read, and only carries them in checkpoints.
    Choices(Choices),
    Followed(Followed),
    /// Says that quotes have been read as text. It has nothing to read either.
    Unquoted,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Share {
    index: u16,
    of: u16,
    files: Vec<Position>,
}

/// Every followed file that has been begun and not forgotten. They are one split, because any new
/// file may turn out to be any old one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Followed {
    pub ledger: Option<Mark>,
    /// What the ledger lacks.
    pub changes: Changes,
}

/// What a batch without rows does to the followed files.
pub(crate) enum Amendment {
    Change(Changes),
    /// The ledger has every change so far.
    Written(Mark),
}

impl Followed {
    pub(super) fn load(&self, source: &RowSource) -> Result<KnownFiles> {
        let mut files = match (&self.ledger, &source.ledger) {
            (None, _) => KnownFiles::new(),
            (Some(mark), Some(ledger)) => ledger.load(mark)?,
            (Some(_), None) => {
                return Err(Error::new(ErrorKind::Mismatch, "the job lists its files in a folder")
                    .with_hint(
                        "the --state and --out that it has had, and a savepoint that is not on S3",
                    ));
            }
        };
        apply(self.changes.clone(), &mut files);
        Ok(files)
    }
}

impl Split {
    /// The positions that are not in a [`Followed`].
    pub(crate) fn files(&self) -> impl Iterator<Item = &Position> {
        match &self.0 {
            Piece::File(file) => std::slice::from_ref(file).iter(),
            Piece::Share(share) => share.files.iter(),
            Piece::Choices(_) | Piece::Followed(_) | Piece::Unquoted => [].iter(),
        }
    }

    pub(super) fn followed(&self) -> Option<&Followed> {
        if let Piece::Followed(followed) = &self.0 { Some(followed) } else { None }
    }

    pub(crate) fn ledger_mark(&self) -> Option<Mark> {
        self.followed()?.ledger
    }

    /// `followed` is the number and identity of a followed file.
    pub(crate) fn update(&mut self, position: Position, followed: Option<(u64, Identity)>) {
        match (&mut self.0, followed) {
            (Piece::File(file), None) => *file = position,
            (Piece::Followed(all), Some((number, identity))) => {
                all.changes
                    .insert(number, Some(Known { position: position.shortened(), identity }));
            }
            _ => unreachable!("no such file is read for this split"),
        }
    }

    pub(crate) fn amend(&mut self, amendment: &Amendment) {
        let Piece::Followed(followed) = &mut self.0 else { unreachable!("it follows no files") };
        match amendment {
            Amendment::Change(changes) => {
                for (&number, change) in changes {
                    match change.is_none() && followed.ledger.is_none() {
                        true => followed.changes.remove(&number),
                        false => followed.changes.insert(number, change.clone()),
                    };
                }
            }
            Amendment::Written(mark) => {
                *followed = Followed { ledger: Some(*mark), changes: Changes::new() };
            }
        }
    }
}
