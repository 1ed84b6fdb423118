//! Takes a consumer's records many at a time.

use std::collections::VecDeque;
use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::slice;
use std::time::Duration;

use rdkafka::bindings as ffi;
use rdkafka::client::NativeClient;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Owned;

const TAKEN_MAX: usize = 256;

/// Gets the records of the chosen partitions, and their ends and errors, in order. All else stays
/// on the consumer's own queue.
pub(crate) struct RecordQueue<'a> {
    client: &'a NativeClient,
    queue: Owned<ffi::rd_kafka_queue_t>,
}

impl<'a> RecordQueue<'a> {
    pub(crate) fn new(client: &'a NativeClient) -> Self {
        // SAFETY: the client is alive, and outlives the queue.
        let queue = unsafe { ffi::rd_kafka_queue_new(client.ptr()) };
        Self { client, queue: Owned(queue, ffi::rd_kafka_queue_destroy) }
    }

    /// Call this before the partition is assigned.
    pub(crate) fn choose(&self, topic: &str, partition: i32) {
        let name = CString::new(topic).expect("the name has been checked");
        // SAFETY: the client is alive. The partition's queue counts a reference to this one, and
        // goes on forwarding after its own handle is dropped.
        unsafe {
            let own =
                ffi::rd_kafka_queue_get_partition(self.client.ptr(), name.as_ptr(), partition);
            let own = Owned(own, ffi::rd_kafka_queue_destroy);
            assert!(!own.0.is_null(), "a consumer has a queue for any partition");
            ffi::rd_kafka_queue_forward(own.0, self.queue.0);
        }
    }

    /// Adds what is there to `into`, and says how many that was. With nothing there, it waits up to
    /// `timeout` for one.
    pub(crate) fn take(&self, timeout: Duration, into: &mut VecDeque<Fetched<'a>>) -> usize {
        let mut messages = [ptr::null_mut(); TAKEN_MAX];
        // librdkafka waits until it has as many as it is asked for.
        let wanted = if timeout.is_zero() { TAKEN_MAX } else { 1 };
        // SAFETY: the queue is alive, and the array has room for `wanted`. The caller owns each
        // message that the call has put there.
        let count = unsafe {
            let timeout_ms = timeout.as_millis() as i32;
            ffi::rd_kafka_consume_batch_queue(
                self.queue.0,
                timeout_ms,
                messages.as_mut_ptr(),
                wanted,
            )
        };
        let count = usize::try_from(count).unwrap_or(0);
        let taken = messages[..count].iter().filter_map(|&message| NonNull::new(message));
        into.extend(taken.map(|message| Fetched(message, PhantomData)));
        count
    }
}

/// A record, or else an error or the end of a partition.
pub(crate) struct Fetched<'a>(NonNull<ffi::rd_kafka_message_t>, PhantomData<&'a NativeClient>);

impl Fetched<'_> {
    #[inline]
    fn fields(&self) -> &ffi::rd_kafka_message_t {
        // SAFETY: this owns the message, which nothing changes.
        unsafe { self.0.as_ref() }
    }

    /// # Safety
    ///
    /// `start` must be null, or point to `length` bytes that the message owns.
    #[inline]
    unsafe fn bytes(&self, start: *const c_void, length: usize) -> Option<&[u8]> {
        // SAFETY: the caller has promised that, and the message lives as long as `self`.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
    }

    /// `NoError` for a record.
    #[inline]
    pub(crate) fn code(&self) -> Code {
        self.fields().err.into()
    }

    #[inline]
    pub(crate) fn partition(&self) -> i32 {
        self.fields().partition
    }

    /// At the end of a partition, it is that of the next record.
    #[inline]
    pub(crate) fn offset(&self) -> i64 {
        self.fields().offset
    }

    #[inline]
    pub(crate) fn key(&self) -> Option<&[u8]> {
        // SAFETY: these are the message's own key and its length.
        unsafe { self.bytes(self.fields().key, self.fields().key_len) }
    }

    /// An error's is its reason.
    #[inline]
    pub(crate) fn value(&self) -> Option<&[u8]> {
        // SAFETY: these are the message's own value and its length.
        unsafe { self.bytes(self.fields().payload, self.fields().len) }
    }

    #[inline]
    pub(crate) fn timestamp_ms(&self) -> Option<i64> {
        // SAFETY: the message is alive, and the kind of the timestamp need not be asked for.
        let time_ms = unsafe { ffi::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) };
        (time_ms != -1).then_some(time_ms)
    }

    /// Any producer may send a name that is not UTF-8, so that is no error.
    #[inline]
    pub(crate) fn for_each_header(&self, mut visit: impl FnMut(&str, Option<&[u8]>)) {
        let (mut headers, mut name, mut value, mut size) =
            (ptr::null_mut(), ptr::null(), ptr::null(), 0);
        // SAFETY: the message owns its headers. Each out-parameter is read only after a call that has
        // succeeded: the name ends with NUL, and a value has `size` bytes.
        unsafe {
            if Code::from(ffi::rd_kafka_message_headers(self.0.as_ptr(), &mut headers))
                != Code::NoError
            {
                return;
            }
            for index in 0..ffi::rd_kafka_header_cnt(headers) {
                let got =
                    ffi::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut size);
                if Code::from(got) == Code::NoError {
                    visit(&CStr::from_ptr(name).to_string_lossy(), self.bytes(value, size));
                }
            }
        }
    }
}

impl Drop for Fetched<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this owns the message, and its client is still alive.
        unsafe { ffi::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
