//! Amounts of money: a number with a currency on either side, and brackets for a negative one.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use resurge_core::{Error, ErrorKind, Result};

/// Each spelling, and the currency that it stands for. A sign that several currencies share stands
/// for itself.
const CURRENCIES: [(&str, &str); 24] = [
    ("$", "$"),
    ("US$", "$"),
    ("USD", "$"),
    ("€", "€"),
    ("EUR", "€"),
    ("£", "£"),
    ("GBP", "£"),
    ("¥", "¥"),
    ("￥", "¥"),
    ("JPY", "JPY"),
    ("CNY", "CNY"),
    ("₹", "₹"),
    ("INR", "₹"),
    ("₩", "₩"),
    ("₽", "₽"),
    ("₺", "₺"),
    ("₪", "₪"),
    ("R$", "R$"),
    ("CHF", "CHF"),
    ("CAD", "CAD"),
    ("AUD", "AUD"),
    ("zł", "zł"),
    ("Kč", "Kč"),
    ("kr", "kr"),
];

pub(super) struct Amount<'a> {
    pub is_negative: bool,
    pub number: &'a str,
    pub currency: Option<&'static str>,
}

/// Takes the currency and the brackets off `text`, if it has either.
#[inline]
pub(super) fn amount(text: &str) -> Option<Amount<'_>> {
    let is_plain = |byte: &u8| byte.is_ascii_digit() || b"-+.".contains(byte);
    let bytes = text.as_bytes();
    if bytes.iter().take(2).all(is_plain) && bytes.last().is_none_or(is_plain) {
        return None;
    }
    let (mut rest, mut signs, mut currency) = (text, 0, None);
    loop {
        let bracketed = rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
        let without = |&(spelling, name): &(&str, &'static str)| {
            Some((rest.strip_prefix(spelling).or_else(|| rest.strip_suffix(spelling))?, name))
        };
        let is_bare = |(rest, _): &(&str, _)| !rest.ends_with(|it: char| it.is_ascii_alphabetic());
        if let Some(inner) = bracketed.or_else(|| rest.strip_prefix(['-', '−'])) {
            (rest, signs) = (inner.trim(), signs + 1);
        } else if currency.is_none()
            && let Some((inner, name)) = CURRENCIES.iter().filter_map(without).find(is_bare)
        {
            (rest, currency) = (inner.trim(), Some(name));
        } else {
            break;
        }
    }
    let is_amount = currency.is_some() || text.starts_with('(');
    (is_amount && signs <= 1).then_some(Amount { is_negative: signs == 1, number: rest, currency })
}

/// The currency of each column, and the file that showed it, among the files that this process has
/// read.
#[derive(Clone, Default)]
pub(crate) struct Currencies(Arc<Mutex<HashMap<String, (&'static str, PathBuf)>>>);

impl Currencies {
    pub(super) fn agree(&self, column: &str, currency: &'static str, file: &Path) -> Result<()> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (first, other) = known.entry(column.into()).or_insert_with(|| (currency, file.into()));
        if *first == currency {
            return Ok(());
        }
        let (file, other) = (file.display(), other.display());
        let message = format!(
            "column {column:?} has two currencies: {first} in {other}, and {currency} in {file}"
        );
        Err(Error::new(ErrorKind::Input, message).with_hint("a job for each currency"))
    }
}
