//! Where the brokers are, and the settings of every client that talks to them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rdkafka::ClientConfig;
use resurge::{Error, ErrorKind, Result};

/// Settings that the guarantees rest on, each with the reason that a refusal gives.
const FIXED: [(&str, &str, &str); 6] = [
    ("isolation.level", "read_committed", "aborted records would be read"),
    ("enable.auto.commit", "false", "a checkpoint commits the offsets"),
    ("enable.auto.offset.store", "false", "a checkpoint commits the offsets"),
    ("auto.offset.reset", "error", "records would be skipped in silence; choose a start instead"),
    ("enable.partition.eof", "true", "the source must know when it has caught up"),
    ("enable.idempotence", "true", "a retry would double or reorder records"),
];

/// Defaults that differ from librdkafka's. An option overrides them.
const DEFAULTS: [(&str, &str); 11] = [
    ("client.id", "resurge"),
    ("check.crcs", "true"),
    // With the default of 1 s, a consumer whose queue was full sits idle long after it has drained.
    ("fetch.queue.backoff.ms", "5"),
    ("queued.max.messages.kbytes", "16384"),
    // A newly assigned partition waits for the fetch that is under way.
    ("fetch.wait.max.ms", "100"),
    // No consumer joins a group, so this only limits how long a commit of offsets may wait.
    ("session.timeout.ms", "6000"),
    // A new producer waits for half of this before it connects, which a restart would feel.
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "1000"),
    // A key goes to the partition that Kafka's Java producer chooses for it.
    ("partitioner", "murmur2_random"),
    ("linger.ms", "2"),
    ("socket.nagle.disable", "true"),
];

type Listener = dyn Fn(&str) + Send + Sync;

/// The brokers and the settings that sources and sinks connect with. It holds no connection.
///
/// No password, key or token in an option is ever stored, logged or shown in an error.
#[derive(Clone)]
pub struct Client {
    brokers: String,
    options: BTreeMap<String, String>,
    listener: Option<Arc<Listener>>,
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("brokers", &self.brokers)
            .field("options", &self.options.len())
            .finish_non_exhaustive()
    }
}

impl Client {
    /// `brokers` is `HOST:PORT`, or several of those with commas between them.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self { brokers: brokers.into(), options: BTreeMap::new(), listener: None }
    }

    /// Sets one of librdkafka's properties, such as `security.protocol` or `sasl.password`. With
    /// `group.id`, a source commits its offsets to that group.
    ///
    /// A job refuses to start with an unknown property, or one that would break a guarantee.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Calls `listener` with what is worth knowing and stops nothing, such as a broker that cannot
    /// be reached. Each notice is also a `tracing` event.
    #[must_use]
    pub fn on_notice(self, listener: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    pub(crate) fn brokers(&self) -> &str {
        &self.brokers
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    /// What must be kept out of librdkafka's messages. It may quote a part of a list of words.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let is_secret = |key: &str| {
            ["password", "secret", "ssl.key.pem", "private.key", "oauthbearer.config"]
                .iter()
                .any(|it| key.contains(it))
        };
        let values = self.options.iter().filter(|(key, _)| is_secret(key)).map(|(_, value)| value);
        values.flat_map(|value| value.split_whitespace()).map(str::to_owned).collect()
    }

    pub(crate) fn notice(&self, text: &str) {
        tracing::warn!(target: "resurge::kafka", "{text}");
        self.listener.iter().for_each(|listener| listener(text));
    }

    /// The settings of one client. `defaults` are those of its role.
    pub(crate) fn config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        for (key, value) in DEFAULTS.iter().chain(defaults) {
            config.set(*key, *value);
        }
        for (key, value) in &self.options {
            // librdkafka has two names for these, and would apply both in any order.
            let key = match &**key {
                "queue.buffering.max.ms" => "linger.ms",
                "metadata.broker.list" => "bootstrap.servers",
                "auto.commit.enable" => "enable.auto.commit",
                "topic.auto.offset.reset" => "auto.offset.reset",
                key => key,
            };
            config.set(key, value);
        }
        if config.get("transactional.id").is_some() {
            return Err(refusal("transactional.id", "it is the sink's id"));
        }
        for (key, value, reason) in FIXED {
            if config.get(key).is_some_and(|given| !given.eq_ignore_ascii_case(value)) {
                return Err(refusal(key, reason));
            }
            config.set(key, value);
        }
        Ok(config)
    }
}

fn refusal(key: &str, reason: &str) -> Error {
    Error::new(ErrorKind::Config, format!("the Kafka option {key} cannot be changed: {reason}"))
        .with_hint("leave it out")
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientContext;
    use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

    use super::*;
    use crate::connection::Connection;
    use crate::reports::Reports;

    fn refused(key: &str, value: &str) -> String {
        let client = Client::new("127.0.0.1:1").option(key, value);
        let error = Connection::open(&client).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Config);
        format!("{error:?} {client:?}")
    }

    #[test]
    fn an_option_that_would_break_a_guarantee_is_refused_under_each_of_its_names() {
        assert!(refused("isolation.level", "read_uncommitted").contains("aborted records"));
        assert!(refused("auto.offset.reset", "earliest").contains("skipped"));
        assert!(refused("topic.auto.offset.reset", "latest").contains("skipped"));
        assert!(refused("auto.commit.enable", "true").contains("a checkpoint commits"));
    }

    #[test]
    fn a_secret_is_kept_out_of_the_clients_own_messages() {
        assert!(!refused("sasl.password:hunter2=", "").contains("hunter2"));
        let client =
            Client::new("127.0.0.1:1").option("sasl.oauthbearer.config", "a=b secret=hunter2");
        let reports = Reports::new(&client);
        reports.error(KafkaError::Global(Code::Authentication), "it fails at: secret=hunter2");
        let said = reports.check_refusal(&client).unwrap_err().to_string();
        assert!(said.contains("it fails at: [hidden]") && !said.contains("hunter2"), "{said}");
    }

    #[test]
    fn a_connection_that_breaks_during_the_login_is_no_wrong_password() {
        let client = Client::new("127.0.0.1:1");
        let reports = Reports::new(&client);
        let reason = "SASL PLAIN mechanism handshake failed: Local: Broker transport failure";
        reports.error(KafkaError::Global(Code::Authentication), reason);
        reports.check_refusal(&client).unwrap();
    }

    #[test]
    fn a_refusal_names_the_option_and_never_its_value() {
        for key in ["sasl.pasword", "security.protocol", "linger.ms"] {
            let said = refused(key, "hunter2");
            assert!(said.contains(key) && !said.contains("hunter2"), "{said}");
        }
    }
}
