//! Records on their way between tasks, as a checkpoint finds them.

use serde::{Deserialize, Serialize};

use super::gather::Prefix;
use crate::ids::TaskId;
use crate::memory::Segment;
use crate::spill::Spilled;

/// Unconsumed bytes, kept as they were for as long as the checkpoint holds this.
pub enum InFlight {
    /// The part of a large record that has been gathered.
    Prefix(Prefix),
    Segment(Segment),
    Spilled(Spilled),
}

/// Where in a receiver's backlog some records lie. The derived order is the order they are due in.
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
