//! The names of the files in a state folder.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::{CheckpointId, TaskId};

/// A data file's key. It begins with the attempt that wrote the file, so no key is reused (I13).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    pub attempt: u64,
    pub checkpoint: CheckpointId,
    pub task: TaskId,
    pub contents: Contents,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Contents {
    InFlight,
    /// Keyed state of format 1.
    State,
    /// The small payloads that came inline in one checkpoint's acknowledgements, a block each.
    Inline,
    /// A layer of keyed state. A task may write many for one checkpoint, so they are numbered.
    Layer(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Manifest(CheckpointId),
    /// A manifest that is still being written.
    Draft {
        attempt: u64,
        id: CheckpointId,
    },
    /// An empty file that shows an attempt's number to be taken.
    Claim(u64),
    /// Tells an attempt's other processes how to reach rank 0.
    Invitation(u64),
    Data(FileId),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Manifest(id) => write!(f, "checkpoint-{}", id.0),
            Self::Draft { attempt, id } => write!(f, "{attempt}-{}.draft", id.0),
            Self::Claim(attempt) => write!(f, "run-{attempt}"),
            Self::Invitation(attempt) => write!(f, "invitation-{attempt}"),
            Self::Data(FileId { attempt, checkpoint, task, contents }) => {
                write!(f, "{attempt}-{}-{}-{}", checkpoint.0, task.stage, task.index)?;
                match contents {
                    Contents::InFlight => f.write_str(".flight"),
                    Contents::State => f.write_str(".state"),
                    Contents::Inline => f.write_str(".inline"),
                    Contents::Layer(number) => write!(f, "-{number}.layer"),
                }
            }
        }
    }
}

impl Name {
    /// The attempt that wrote the file, or 0 if its name does not say.
    pub(crate) fn attempt(self) -> u64 {
        match self {
            Self::Manifest(_) => 0,
            Self::Claim(attempt)
            | Self::Invitation(attempt)
            | Self::Draft { attempt, .. }
            | Self::Data(FileId { attempt, .. }) => attempt,
        }
    }

    pub(crate) fn manifest(&self) -> Option<CheckpointId> {
        if let Self::Manifest(id) = *self { Some(id) } else { None }
    }

    /// `None` for any file that the engine would not have named so, and must therefore leave alone.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let digits = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
        // The bound leaves room for later numbers, and for the flags that the mailbox packs beside
        // an id.
        let number = |digits: &str| digits.parse().ok().filter(|&number: &u64| number < 1 << 60);
        let candidates = match *digits.map(number).collect::<Option<Vec<_>>>()? {
            [number] => vec![
                Self::Manifest(CheckpointId(number)),
                Self::Claim(number),
                Self::Invitation(number),
            ],
            [attempt, id] => vec![Self::Draft { attempt, id: CheckpointId(id) }],
            [attempt, id, stage, index, ref number @ ..] => {
                let task = TaskId { stage: stage as usize, index: index as usize };
                let file =
                    |contents| FileId { attempt, checkpoint: CheckpointId(id), task, contents };
                let layer = number.first().copied().map(Contents::Layer);
                let kinds = [Contents::InFlight, Contents::State, Contents::Inline]
                    .into_iter()
                    .chain(layer);
                kinds.map(file).map(Self::Data).collect()
            }
            _ => return None,
        };
        candidates.into_iter().find(|name| name.to_string() == text)
    }
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn only_the_engines_own_names_are_recognised() {
        for own in [
            "checkpoint-12",
            "run-3",
            "3-12.draft",
            "3-12-1-0.state",
            "3-12-1-0.flight",
            "3-12-1-0-7.layer",
        ] {
            assert_eq!(Name::parse(own).unwrap().to_string(), own);
        }
        for other in [
            "lock",
            "checkpoint-012",
            "checkpoint-1.bak",
            "run-",
            "3-12-1.state",
            "7",
            "3-12-1-0-7.state",
        ] {
            assert_eq!(Name::parse(other), None);
        }
    }
}
