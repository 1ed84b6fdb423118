//! What librdkafka reports on the side, and the errors that users read of it.

use std::sync::{Mutex, PoisonError};

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};
use resurge::{Error, ErrorKind, Result};

use crate::Client;

/// A failed call says only that it timed out. The reason arrives here.
pub(crate) struct Reports {
    reported: Mutex<Reported>,
    secrets: Vec<String>,
}

#[derive(Default)]
pub(crate) struct Reported {
    /// The latest error, in librdkafka's words.
    pub error: Option<(Code, String)>,
    pub failed_delivery: Option<Code>,
    pub failed_commit: Option<Code>,
    pub unanswered_commits: usize,
}

impl Reports {
    pub(crate) fn new(client: &Client) -> Self {
        Self { reported: Mutex::default(), secrets: client.secrets() }
    }

    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Reported) -> T) -> T {
        action(&mut self.reported.lock().unwrap_or_else(PoisonError::into_inner))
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

fn hide(secrets: &[String], text: &str) -> String {
    secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[hidden]"))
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
        tracing::debug!(target: "resurge::kafka::client", facility, "{}", hide(&self.secrets, text));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let code = match code_of(&error) {
            // librdkafka gives these codes also if the connection breaks during the handshake.
            Code::Authentication | Code::SSL
                if ["Local: ", "Disconnected"].iter().any(|it| reason.contains(it)) =>
            {
                Code::BrokerTransportFailure
            }
            code => code,
        };
        // Neither of these says what is wrong, and they would hide the report that does.
        if !matches!(code, Code::AllBrokersDown | Code::PartitionEOF) {
            let reason = hide(&self.secrets, reason);
            tracing::debug!(target: "resurge::kafka::client", "{reason}");
            self.with(|it| it.error = Some((code, reason)));
        }
    }
}

impl ConsumerContext for Reports {
    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        self.with(|it| {
            it.failed_commit = result.err().as_ref().map(code_of);
            it.unanswered_commits = it.unanswered_commits.saturating_sub(1);
        });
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
pub(crate) fn create<T: FromClientConfigAndContext<Reports>>(
    client: &Client,
    config: &ClientConfig,
) -> Result<T> {
    config.create_with_context(Reports::new(client)).map_err(|error| {
        let is_name = |key: &str| {
            key.bytes()
                .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || b"._".contains(&it))
        };
        let mut hint = "librdkafka's CONFIGURATION.md lists the options";
        // The library's own text for a bad option quotes the value. And a mistyped key may hold it.
        let message = match error {
            KafkaError::ClientConfig(_, _, key, _) if is_name(&key) => {
                format!("the Kafka option {key:?} is unknown, or does not take the given value")
            }
            KafkaError::ClientConfig(..) | KafkaError::Nul(_) => {
                "a Kafka option has a character that none may have".to_owned()
            }
            KafkaError::ClientCreation(text) if text.contains("No provider for SASL") => {
                hint = "set sasl.mechanism to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512";
                "the Kafka client lacks that SASL mechanism; the default one is Kerberos".to_owned()
            }
            other => hide(&client.secrets(), &format!("cannot make a Kafka client: {other}")),
        };
        Error::new(ErrorKind::Config, message).with_hint(hint)
    })
}
