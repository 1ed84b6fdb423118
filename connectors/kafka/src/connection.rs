//! A client that asks the brokers questions, and says why when it gets no answer.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};
use resurge::{Error, ErrorKind, Result};

use crate::Client;
use crate::native::{Description, describe};

/// The longest that a start waits for a first answer from the brokers.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest wait for a request to brokers that have answered before.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Collects what librdkafka reports on the side. A failed call says only that it timed out.
#[derive(Default)]
pub(crate) struct Reports(Mutex<Reported>);

#[derive(Default)]
pub(crate) struct Reported {
    /// The latest error, in librdkafka's words.
    pub error: Option<(Code, String)>,
    pub failed_delivery: Option<Code>,
    pub failed_commit: Option<Code>,
}

impl Reports {
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Reported) -> T) -> T {
        action(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Fails if the brokers have refused this client, which no retry will change.
    pub(crate) fn check_refusal(&self, client: &Client) -> Result<()> {
        let (what, reason, hint) = match self.with(|it| it.error.clone()) {
            Some((Code::Authentication, reason)) => (
                "refused the user name, password or SASL mechanism",
                reason,
                "check the options sasl.username, sasl.password and sasl.mechanism",
            ),
            Some((Code::SSL, reason)) => (
                "cannot be reached over TLS",
                reason,
                "check the options security.protocol and ssl.ca.location",
            ),
            _ => return Ok(()),
        };
        let message = format!("Kafka at {} {what}: {reason}", client.brokers());
        Err(Error::new(ErrorKind::Config, message).with_hint(hint))
    }

    /// The error for an `action` that has failed with `code`.
    pub(crate) fn explain(&self, client: &Client, action: &str, code: Code) -> Error {
        let brokers = client.brokers();
        if let Err(refusal) = self.check_refusal(client) {
            refusal
        } else if is_denied(code) {
            Error::new(ErrorKind::Config, format!("Kafka at {brokers} denies to {action}: {code}"))
                .with_hint("grant this user that right")
        } else if is_silence(code) {
            let reason = self.with(|it| it.error.take()).map_or(code.to_string(), |it| it.1);
            let message = format!("cannot {action}: no broker answers at {brokers}: {reason}");
            Error::new(ErrorKind::Io, message)
                .with_hint("check the address, that the broker runs, and its security.protocol")
        } else {
            Error::new(ErrorKind::Io, format!("cannot {action} at {brokers}: {code}"))
        }
    }
}

pub(crate) fn is_denied(code: Code) -> bool {
    matches!(
        code,
        Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
    )
}

fn is_silence(code: Code) -> bool {
    matches!(
        code,
        Code::OperationTimedOut
            | Code::MessageTimedOut
            | Code::TimedOutQueue
            | Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
    )
}

pub(crate) fn code_of(error: &KafkaError) -> Code {
    match error {
        KafkaError::AdminOp(code) => *code,
        other => other.rdkafka_error_code().unwrap_or(Code::Unknown),
    }
}

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(target: "resurge::kafka::client", facility, "{text}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // Neither of these says what is wrong, and they would hide the report that does.
        let code = code_of(&error);
        if !matches!(code, Code::AllBrokersDown | Code::PartitionEOF) {
            tracing::debug!(target: "resurge::kafka::client", "{reason}");
            self.with(|it| it.error = Some((code, reason.to_owned())));
        }
    }
}

impl ConsumerContext for Reports {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.with(|it| it.failed_commit = result.err().as_ref().map(code_of));
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.with(|it| _ = it.failed_delivery.get_or_insert(code_of(error)));
        }
    }
}

/// Starts a client of any role, which connects in the background.
pub(crate) fn create<T: FromClientConfigAndContext<Reports>>(config: &ClientConfig) -> Result<T> {
    config.create_with_context(Reports::default()).map_err(|error| {
        // The library's own text for a bad option quotes the value, which may be a secret.
        let message = match error {
            KafkaError::ClientConfig(_, _, key, _) => {
                format!("the Kafka option {key:?} is unknown, or does not take the given value")
            }
            KafkaError::Nul(_) => "a Kafka option holds a NUL byte".to_owned(),
            other => format!("cannot make a Kafka client: {other}"),
        };
        Error::new(ErrorKind::Config, message).with_hint("librdkafka's CONFIGURATION.md lists them")
    })
}

/// Refuses what Kafka would, and so also what librdkafka would take for a pattern.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    if (1..250).contains(&name.len()) && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Config, format!("{name:?} cannot be {what}"))
        .with_hint("up to 249 letters, digits, dots, hyphens and underscores"))
}

/// A consumer that never joins a group.
pub(crate) struct Connection {
    pub client: Client,
    pub consumer: BaseConsumer<Reports>,
}

impl Connection {
    pub(crate) fn open(client: &Client) -> Result<Self> {
        Self::with_defaults(client, &[])
    }

    pub(crate) fn with_defaults(client: &Client, defaults: &[(&str, &str)]) -> Result<Self> {
        // librdkafka assigns partitions only to a consumer that names a group.
        let config = client.config(&[&[("group.id", "resurge")], defaults].concat())?;
        Ok(Self { client: client.clone(), consumer: create(&config)? })
    }

    pub(crate) fn reports(&self) -> &Reports {
        self.consumer.context()
    }

    /// Takes the waiting reports in. It would drop records, so no partition may be assigned.
    pub(crate) fn collect_reports(&self) {
        // A poll also gives `None` after a log line, so one `None` does not show an empty queue.
        const EMPTY_POLLS: usize = 16;
        (0..EMPTY_POLLS).for_each(|_| while self.consumer.poll(Duration::ZERO).is_some() {});
    }

    pub(crate) fn explain(&self, action: &str, code: Code) -> Error {
        self.collect_reports();
        self.reports().explain(&self.client, action, code)
    }

    /// `None` if there is no such topic. `keep_waiting` is asked several times a second.
    pub(crate) fn describe(
        &self,
        topic: &str,
        keep_waiting: impl Fn() -> Result<()>,
    ) -> Result<Option<Description>> {
        let keep_waiting = || {
            self.collect_reports();
            self.reports().check_refusal(&self.client)?;
            keep_waiting()
        };
        match describe(self.consumer.client(), topic, CONNECT_TIMEOUT, keep_waiting)? {
            Ok(description) => Ok(Some(description)),
            Err(Code::UnknownTopicOrPartition) => Ok(None),
            Err(code) => Err(self.explain(&format!("look up the topic {topic:?}"), code)),
        }
    }

    /// The client remembers for minutes that a topic or a partition did not exist. If this fails,
    /// the call that needs the topic says why.
    pub(crate) fn refresh(&self, topic: &str, timeout: Duration) {
        let _ = self.consumer.fetch_metadata(Some(topic), timeout);
    }

    /// Each partition's first offset, its end, or its first offset at or after a time. The end is
    /// where the oldest open transaction begins. A time after the last record gives the end.
    pub(crate) fn offsets(
        &self,
        topic: &str,
        partitions: &[i32],
        at: Offset,
        timeout: Duration,
    ) -> Result<Vec<i64>> {
        let deadline = Instant::now() + timeout;
        let mut list = TopicPartitionList::new();
        for &partition in partitions {
            list.add_partition_offset(topic, partition, at).expect("the offset is not negative");
        }
        let found = loop {
            if partitions.is_empty() {
                break list;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            let found = self.consumer.offsets_for_times(list.clone(), left);
            match found
                .and_then(|it| it.elements().iter().try_for_each(|it| it.error()).map(|()| it))
            {
                Ok(found) => break found,
                // A partition that is new, or whose broker has just started, has no leader yet.
                Err(error) if !left.is_zero() && !is_denied(code_of(&error)) => {
                    std::thread::sleep(left.min(Duration::from_millis(50)));
                    self.refresh(topic, left);
                }
                Err(error) => {
                    let action = format!("list the offsets of the topic {topic:?}");
                    return Err(self.explain(&action, code_of(&error)));
                }
            }
        };
        let offset_of =
            |&partition| match found.find_partition(topic, partition).map(|it| it.offset()) {
                Some(Offset::Offset(offset)) => Ok(offset),
                _ if matches!(at, Offset::Offset(_)) => {
                    Ok(self.offsets(topic, &[partition], Offset::End, timeout)?[0])
                }
                _ => Err(self.explain(&format!("list the offsets of {topic:?}"), Code::NoOffset)),
            };
        partitions.iter().map(offset_of).collect()
    }
}
