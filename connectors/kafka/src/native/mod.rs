//! The calls to librdkafka that the `rdkafka` crate does not offer: a topic's id, and records in
//! batches, which cost less than one by one. This is the crate's only `unsafe`.
#![allow(unsafe_code, reason = "it calls C")]

mod describe;
mod produce;
mod queue;

pub(crate) use describe::{Description, describe};
pub(crate) use produce::{KeyValue, produce};
pub(crate) use queue::{Fetched, RecordQueue};

/// One of librdkafka's objects, with the function that frees it.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this owns the object, and was made with the destructor of its type.
            unsafe { self.1(self.0) }
        }
    }
}
