//! The flags that choose the records.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use resurge_cli::{Result, units};
use serde::{Deserialize, Serialize};

use super::rows::Rows;

#[derive(Args, Clone, Debug, Serialize, Deserialize)]
#[command(next_help_heading = "Records")]
pub struct WorkloadFlags {
    /// Bytes per record, from 16 to 1GiB
    #[arg(long, value_name = "BYTES", default_value = "100", value_parser = record_size)]
    pub record_size: u64,
    /// Distinct keys
    #[arg(long, value_name = "N", default_value = "100k")]
    #[arg(value_parser = units::count_up_to::<{ u32::MAX as u64 }>)]
    pub keys: u64,
    /// The order of the keys
    #[arg(long, value_name = "NAME", default_value = "turn", conflicts_with = "input")]
    pub key_distribution: KeyDistribution,
    /// Replay this CSV, TSV or JSON Lines file's rows as the records, as often as needed
    #[arg(long, value_name = "FILE", requires = "key", conflicts_with_all = ["record_size", "keys"])]
    pub input: Option<PathBuf>,
    /// The column of --input that holds the key
    #[arg(long, value_name = "COLUMN", requires = "input")]
    pub key: Option<String>,
    /// Varies the records' bytes, and a random order of keys
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyDistribution {
    /// One after the other
    Turn,
    /// At random, all equally often
    Uniform,
    /// At random, by Zipf's law with exponent 0.99
    Zipf,
}

fn record_size(text: &str) -> Result<u64, String> {
    let size = units::size(text)?;
    (16..=1 << 30).contains(&size).then_some(size).ok_or("it must be from 16 bytes to 1GiB".into())
}

impl WorkloadFlags {
    /// Refuses an input that cannot be opened or lacks the key column.
    pub fn check(&self) -> Result<()> {
        let input = self.input.as_ref().zip(self.key.as_ref());
        input.map_or(Ok(()), |(path, column)| Rows::open(path, column).map(drop))
    }
}
