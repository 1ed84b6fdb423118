//! The flags that only the Flink peer reads.

use clap::{Args, ValueEnum};
use resurge_cli::units;
use serde::Serialize;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Flink")]
pub(crate) struct FlinkFlags {
    /// Submit the jobs to this cluster's REST API, and start no cluster here
    #[arg(long = "flink-cluster", value_name = "URL", value_parser = address, requires = "storage")]
    pub cluster: Option<Address>,
    /// Where that cluster keeps checkpoints: a folder or URI that it and this machine can reach
    #[arg(long = "flink-storage", value_name = "DIR|URI", requires = "cluster")]
    pub storage: Option<String>,
    /// Checkpoints during recovery; each value is a result of its own
    #[arg(long = "flink-during-recovery", value_name = "SWITCH")]
    #[arg(value_delimiter = ',', default_value = "off,on")]
    pub during_recovery: Vec<Switch>,
    /// Restored sources wait until the first checkpoint begins; each value is a result of its own
    #[arg(long = "flink-pause-sources", value_name = "SWITCH")]
    #[arg(value_delimiter = ',', default_value = "off")]
    pub pause_sources: Vec<Switch>,
    /// State back ends [default: heap, and rocksdb too where state is what is measured]
    #[arg(long = "flink-backend", value_name = "BACK_END", value_delimiter = ',')]
    pub backends: Option<Vec<Backend>>,
    /// The JVM's garbage collectors; each is a result of its own
    #[arg(long = "flink-collector", value_name = "COLLECTOR", conflicts_with = "cluster")]
    #[arg(value_delimiter = ',', default_value = "g1")]
    pub collectors: Vec<Collector>,
    /// The JVM's fixed heap [default: 2GiB, or more for a large state]
    #[arg(long = "flink-heap", value_name = "SIZE", value_parser = units::size, conflicts_with = "cluster")]
    pub heap: Option<u64>,
    /// Any Flink setting, in place of the harness's choice; may be repeated
    #[arg(long = "flink-set", value_name = "KEY=VALUE", value_parser = setting)]
    pub settings: Vec<String>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub(crate) enum Switch {
    Off,
    On,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Backend {
    Heap,
    Rocksdb,
    /// With the asynchronous state API
    Forst,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Collector {
    G1,
    Parallel,
    Serial,
    Z,
}

impl Collector {
    pub(crate) fn jvm_option(self) -> &'static str {
        match self {
            Self::G1 => "-XX:+UseG1GC",
            Self::Parallel => "-XX:+UseParallelGC",
            Self::Serial => "-XX:+UseSerialGC",
            Self::Z => "-XX:+UseZGC",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    pub url: String,
    pub host: String,
    pub port: u16,
    pub path: String,
    pub secure: bool,
}

fn address(url: &str) -> Result<Address, &'static str> {
    const EXPECTED: &str = "expected the REST address, such as http://localhost:8081";
    let parts: http::Uri = url.parse().map_err(|_| EXPECTED)?;
    let authority = parts.authority().ok_or(EXPECTED)?;
    let (secure, usual_port) = match parts.scheme_str() {
        Some("http") => (false, 80),
        Some("https") => (true, 443),
        _ => return Err(EXPECTED),
    };
    // Without a port, the authority must be the bare host. Anything more is a user's name or a port
    // that is not a number.
    let port = authority.port_u16().or((authority == authority.host()).then_some(usual_port));
    let port = port.filter(|_| !authority.as_str().contains('@') && !authority.host().is_empty());
    Ok(Address {
        url: url.into(),
        host: authority.host().into(),
        port: port.ok_or(EXPECTED)?,
        path: parts.path().trim_end_matches('/').into(),
        secure,
    })
}

fn setting(text: &str) -> Result<String, &'static str> {
    let is_pair = text.split_once('=').is_some_and(|(key, _)| !key.is_empty());
    is_pair.then(|| text.into()).ok_or("expected KEY=VALUE, such as pipeline.object-reuse=false")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_a_scheme_a_host_and_perhaps_a_port_and_path() {
        let parts = |url| address(url).map(|it| (it.host, it.port, it.path, it.secure));
        assert_eq!(
            parts("http://127.0.0.1:8081/"),
            Ok(("127.0.0.1".into(), 8081, "".into(), false))
        );
        assert_eq!(
            parts("https://localhost/a/b"),
            Ok(("localhost".into(), 443, "/a/b".into(), true))
        );
        for url in
            ["", "localhost:8081", "ftp://a", "http://a:99999", "http://u:p@a:1", "http://:1"]
        {
            assert!(address(url).is_err(), "{url}");
        }
    }
}
