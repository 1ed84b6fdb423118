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
    State,
    /// The small payloads that came inline in one checkpoint's acknowledgements, a block each.
    Inline,
}

impl Contents {
    const ALL: [Self; 3] = [Self::InFlight, Self::State, Self::Inline];

    fn extension(self) -> &'static str {
        match self {
            Self::InFlight => "flight",
            Self::State => "state",
            Self::Inline => "inline",
        }
    }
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
                let extension = contents.extension();
                write!(f, "{attempt}-{}-{}-{}.{extension}", checkpoint.0, task.stage, task.index)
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
            [attempt, id, stage, index] => {
                let task = TaskId { stage: stage as usize, index: index as usize };
                let file =
                    |contents| FileId { attempt, checkpoint: CheckpointId(id), task, contents };
                Contents::ALL.map(file).map(Self::Data).to_vec()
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
        for own in ["checkpoint-12", "run-3", "3-12.draft", "3-12-1-0.state", "3-12-1-0.flight"] {
            assert_eq!(Name::parse(own).unwrap().to_string(), own);
        }
        for other in ["lock", "checkpoint-012", "checkpoint-1.bak", "run-", "3-12-1.state", "7"] {
            assert_eq!(Name::parse(other), None);
        }
    }
}
