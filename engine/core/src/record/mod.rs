//! How records and keys become bytes.

mod codec;
mod either;
pub mod frame;
mod key;

pub use codec::{Encoder, Plain, Record, deserialize};
pub(crate) use codec::{
    append, check_round_trip, decode_all, encoded_bytes, expect_end, measure, take, to_bytes,
};
pub use either::{Either, OneOf};
pub use key::{Key, hash_key};

/// The largest encoded record: 1 GiB. A larger one fails the job.
pub const MAX_RECORD_BYTES: usize = 1 << 30;
