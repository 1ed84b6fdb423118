//! The `kafka://` addresses and `--kafka-*` flags of `run`. A build without the client has them too,
//! so that it can say what is missing.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use clap::Args;
use resurge_cli::{Failure, Result, units};

const SCHEME: &str = "kafka://";

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub(crate) struct KafkaFlags {
    /// A setting of the Kafka client, such as security.protocol=SASL_SSL; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub kafka_option: Vec<String>,
    /// A setting whose value is in an environment variable, where other users cannot see it
    #[arg(long, value_name = "KEY=VARIABLE")]
    pub kafka_option_env: Vec<String>,
    /// Where a new job begins: earliest, latest, a time such as 2025-03-10T12:00Z, or offsets by
    /// partition such as 0=120,1=95
    #[arg(long, value_name = "WHERE", default_value = "earliest", value_parser = start)]
    pub kafka_start: StartAt,
    /// Go on after unread records that retention has removed
    #[arg(long)]
    pub kafka_skip_removed: bool,
    /// A partition with nothing to read for this long stops holding windows open [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub kafka_idle_after: Option<Duration>,
    /// Write results at once, and repeat some after a crash
    #[arg(long, requires = "out")]
    pub kafka_at_least_once: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StartAt {
    Earliest,
    Latest,
    Time(i64),
    Offsets(BTreeMap<i32, i64>),
}

fn start(text: &str) -> Result<StartAt, String> {
    let offset = |pair: &str| {
        let (partition, offset) = pair.split_once('=')?;
        Some((partition.trim().parse().ok()?, offset.trim().parse().ok()?))
    };
    match text.trim().to_lowercase().as_str() {
        "earliest" => Ok(StartAt::Earliest),
        "latest" => Ok(StartAt::Latest),
        _ if text.contains('=') => (text.split(',').map(offset).collect::<Option<_>>())
            .map(StartAt::Offsets)
            .ok_or("offsets are PARTITION=OFFSET, with commas between them".into()),
        _ => match text.trim().parse::<jiff::Timestamp>() {
            Ok(time) => Ok(StartAt::Time(time.as_millisecond())),
            Err(_) => Err("it must be earliest, latest, a time with its offset such as \
                2025-03-10T12:00Z, or offsets such as 0=120,1=95"
                .into()),
        },
    }
}

/// `kafka://HOST:PORT/TOPIC`, with one broker or several.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    pub brokers: String,
    pub topic: String,
}

impl Address {
    pub(crate) fn is_meant(path: &Path) -> bool {
        let start = path.as_os_str().as_encoded_bytes().get(..SCHEME.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(SCHEME.as_bytes()))
    }

    /// `None` for a path. No error quotes the address, which may hold a password.
    pub(crate) fn parse(path: &Path) -> Result<Option<Self>> {
        if !Self::is_meant(path) {
            return Ok(None);
        }
        let text = path.to_string_lossy();
        if text.contains(['@', '?']) {
            return Err(Failure::usage("a kafka:// address holds no user, password or setting")
                .with_hint(
                    "--kafka-option sasl.username=NAME --kafka-option-env sasl.password=VARIABLE",
                ));
        }
        match text[SCHEME.len()..].trim_end_matches('/').split_once('/') {
            Some((brokers, topic)) if !brokers.is_empty() => {
                Ok(Some(Self { brokers: brokers.to_owned(), topic: topic.to_owned() }))
            }
            _ => Err(Failure::usage("a kafka:// address needs a broker and a topic")
                .with_hint("kafka://HOST:PORT/TOPIC")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_told_from_a_path_and_its_password_is_never_shown() {
        let parse = |text| Address::parse(Path::new(text)).map_err(|failure| failure.to_string());
        let address = Address { brokers: "a:1,b:2".into(), topic: "Clicks".into() };
        assert_eq!(parse("KAFKA://a:1,b:2/Clicks/"), Ok(Some(address)));
        assert_eq!(parse("kafka/clicks.csv"), Ok(None));
        for text in ["kafka://a:1", "kafka://a:1/", "kafka:///t", "kafka://me:hunter2@a:1/t"] {
            assert!(!parse(text).unwrap_err().contains("hunter2"));
        }
    }

    #[test]
    fn a_start_is_a_word_a_time_or_offsets() {
        assert_eq!(start("Latest"), Ok(StartAt::Latest));
        assert_eq!(start("1970-01-01T01:00:02+01:00"), Ok(StartAt::Time(2_000)));
        assert_eq!(start("0=120, 2=95"), Ok(StartAt::Offsets([(0, 120), (2, 95)].into())));
        assert!(start("0=x").is_err() && start("2025-03-10").is_err());
    }
}
