//! What the loom models, the benches, the fuzz targets and `resurge simulate` need.
//!
//! **Unstable.** Nothing here is covered by the promise that programs keep working.

pub use crate::channel::{Barriers, Message, Receiver, RecoveryFlag, link, wire};
pub use crate::checkpoint::Halt;
pub use crate::ids::{Barrier, CheckpointId, GroupRange, KeyHash};
pub use crate::mailbox::{Address, Mail, Mailbox, mailbox};
pub use crate::memory::{Account, Pool, SEGMENT_BYTES, Segment};
pub use crate::metrics::{Group, Rare, Tree};
pub use crate::record::{frame, hash_key};
pub use crate::recovery::Share;
pub use crate::sim::{Summary, simulate};
pub use crate::state::{Encoded, ErasedTable, Table};
pub use crate::store::object::is_url;
pub use crate::store::{Manifest, job_disk};
pub use crate::sync::{Doorbell, Signal, list::List, ring::ring};

/// What processes send each other outside the data path.
pub mod control {
    pub use crate::cluster::{Greeting, Member, SentError, frame, read_message};
    pub use crate::recovery::TaskAssignments;
    pub use crate::runtime::{FollowerMessage, LeaderMessage, Notice};
}

/// What reads stored state, once its checksums have passed.
pub mod stored {
    pub use crate::state::fuzzing::{read_older_value, read_records, search_index, store_value};
}

/// Encodes a record into `room` as a channel does, and gives its length.
#[inline]
pub fn encode<T: crate::Record>(room: &mut [u8], view: &T::View<'_>) -> crate::Result<usize> {
    crate::Encoder::fill::<T>(room, view)
}
