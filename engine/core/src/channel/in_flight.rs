//! Records on their way between tasks, as a checkpoint finds them.

use serde::{Deserialize, Serialize};

use super::gather::Prefix;
use crate::ids::TaskId;
use crate::memory::Segment;
use crate::spill::Spilled;

/// Unconsumed bytes. They stay unchanged for as long as a checkpoint holds this value.
pub(crate) enum InFlight {
    /// The part of a large record that has been gathered.
    Prefix(Prefix),
    Segment(Segment),
    Spilled(Spilled),
}

/// Where some records lie in a receiver's backlog. The derived order is the order in which the
/// receiver must process them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BacklogPosition {
    pub receiver: TaskId,
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    Recovered,
    Channel { input: usize, side: Side },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    Receiver,
    Sender,
}
