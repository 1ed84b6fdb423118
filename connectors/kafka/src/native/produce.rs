//! Hands many records to a producer in one call.

use std::ffi::CString;
use std::ptr;

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientContext, bindings as ffi};

use super::Owned;

const PARTITION_BY_KEY: i32 = -1;

pub(crate) type KeyValue<'a> = (Option<&'a [u8]>, Option<&'a [u8]>);

/// Gives the index and the cause of each record that the producer has refused. Once its queue is
/// full it refuses all the rest, so none overtakes another. `client` must take `()` for a delivery's
/// opaque value.
pub(crate) fn produce(
    client: &Client<impl ClientContext>,
    topic: &str,
    records: &[KeyValue<'_>],
) -> Vec<(usize, Code)> {
    let raw = |bytes: Option<&[u8]>| {
        bytes.map_or((ptr::null_mut(), 0), |it| (it.as_ptr().cast_mut().cast(), it.len()))
    };
    let mut messages = Vec::from_iter(records.iter().map(|&(key, value)| {
        let ((key, key_len), (payload, len)) = (raw(key), raw(value));
        ffi::rd_kafka_message_t {
            // This stands if the call below is not made.
            err: ffi::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC,
            rkt: ptr::null_mut(),
            partition: PARTITION_BY_KEY,
            payload,
            len,
            key,
            key_len,
            offset: 0,
            _private: ptr::null_mut(),
        }
    }));
    let name = CString::new(topic).expect("the name has been checked");
    let count = i32::try_from(messages.len()).expect("a batch is small");
    // SAFETY: `client` outlives the topic's handle. With the flag to copy, the call only reads the
    // keys and values, and keeps no pointer that it would follow. It writes only to `messages`.
    unsafe {
        let handle = ffi::rd_kafka_topic_new(client.native_ptr(), name.as_ptr(), ptr::null_mut());
        let handle = Owned(handle, ffi::rd_kafka_topic_destroy);
        if !handle.0.is_null() {
            let flags = ffi::RD_KAFKA_MSG_F_COPY;
            ffi::rd_kafka_produce_batch(
                handle.0,
                PARTITION_BY_KEY,
                flags,
                messages.as_mut_ptr(),
                count,
            );
        }
    }
    let codes = messages.iter().map(|message| Code::from(message.err)).enumerate();
    codes.filter(|&(_, code)| code != Code::NoError).collect()
}
