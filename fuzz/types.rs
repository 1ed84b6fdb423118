//! Stored types that have every kind of part, for the seeds and the targets alike.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Account<N> {
    pub balance: N,
    pub owner: Option<String>,
    pub limits: BTreeMap<String, (u8, f64)>,
    pub entries: Vec<Entry<N>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Entry<N> {
    Opened,
    Paid(N),
    Undone { entry: Box<Entry<N>> },
}
