//! Asks for a topic's id and its number of partitions.

use std::ffi::CString;
use std::ptr;
use std::time::Duration;

use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::{ClientContext, bindings as ffi};
use resurge::Result;

use super::Owned;

const POLL_MS: i32 = 100;

#[derive(Clone, Copy)]
pub(crate) struct Description {
    /// Tells the topic from an earlier one of the same name. Zeros from a broker before Kafka 2.8, whose topics have no id.
    pub id: [i64; 2],
    pub partitions: i32,
}

/// The outer error is that of `keep_waiting`, which is called while there is no answer. The request
/// never creates the topic.
pub(crate) fn describe(
    client: &Client<impl ClientContext>,
    topic: &str,
    timeout: Duration,
    keep_waiting: impl Fn() -> Result<()>,
) -> Result<Result<Description, Code>> {
    let Ok(name) = CString::new(topic) else { return Ok(Err(Code::InvalidTopic)) };
    let (handle, timeout_ms) = (client.native_ptr(), timeout.as_millis() as i32);
    // SAFETY: `client` keeps the handle alive for longer than each object here. The list copies the
    // one name, and the request copies the list and the options. It also counts a reference to the
    // queue, which may therefore be dropped before the answer. No error text is asked for.
    let queue = unsafe {
        let topics = Owned(
            ffi::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1),
            ffi::rd_kafka_TopicCollection_destroy,
        );
        let operation = ffi::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = Owned(
            ffi::rd_kafka_AdminOptions_new(handle, operation),
            ffi::rd_kafka_AdminOptions_destroy,
        );
        ffi::rd_kafka_AdminOptions_set_request_timeout(options.0, timeout_ms, ptr::null_mut(), 0);
        let queue = Owned(ffi::rd_kafka_queue_new(handle), ffi::rd_kafka_queue_destroy);
        ffi::rd_kafka_DescribeTopics(handle, topics.0, options.0, queue.0);
        queue
    };
    loop {
        // SAFETY: the queue is alive, and the caller of a poll owns the event, if there is one.
        let event = unsafe { ffi::rd_kafka_queue_poll(queue.0, POLL_MS) };
        if !event.is_null() {
            return Ok(read(&Owned(event, ffi::rd_kafka_event_destroy)));
        }
        keep_waiting()?;
    }
}

fn read(event: &Owned<ffi::rd_kafka_event_t>) -> Result<Description, Code> {
    let check = |error| match Code::from(error) {
        Code::NoError => Ok(()),
        code => Err(code),
    };
    // SAFETY: the event is the only one that its queue can get, which is the result of
    // DescribeTopics. Every pointer below points into it, and the list is read only if it has an
    // entry. `rd_kafka_error_code` takes the null pointer that stands for no error.
    unsafe {
        check(ffi::rd_kafka_event_error(event.0))?;
        let (result, mut count) = (ffi::rd_kafka_event_DescribeTopics_result(event.0), 0);
        let topics = ffi::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Err(Code::BadMessage);
        }
        check(ffi::rd_kafka_error_code(ffi::rd_kafka_TopicDescription_error(*topics)))?;
        ffi::rd_kafka_TopicDescription_partitions(*topics, &mut count);
        let id = ffi::rd_kafka_TopicDescription_topic_id(*topics);
        Ok(Description {
            id: [
                ffi::rd_kafka_Uuid_most_significant_bits(id),
                ffi::rd_kafka_Uuid_least_significant_bits(id),
            ],
            partitions: count as i32,
        })
    }
}
