//! How a job was told to read its values, so that a restart cannot mix two readings.

use serde::{Deserialize, Serialize};

use crate::rows::RowSource;
use crate::{DecimalMark, TimeFormat};
use resurge_core::{Error, ErrorKind, Result};

/// The settings for reading values, each as its flag spells it. The encoding is not among them,
/// because a restart checks the decoded text instead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Choices {
    decimal_mark: Option<String>,
    time_format: Option<String>,
}

impl Choices {
    pub(super) fn of(source: &RowSource) -> Self {
        let decimal_mark = source.decimal_mark.map(|mark| match mark {
            DecimalMark::Point => "point".into(),
            DecimalMark::Comma => "comma".into(),
        });
        let time_format = match &source.time_format {
            TimeFormat::Auto => None,
            TimeFormat::DayFirst => Some("day-first"),
            TimeFormat::MonthFirst => Some("month-first"),
            TimeFormat::Seconds => Some("seconds"),
            TimeFormat::Milliseconds => Some("milliseconds"),
            TimeFormat::Spreadsheet => Some("spreadsheet"),
            TimeFormat::Pattern(pattern) => Some(pattern.as_str()),
        };
        Self { decimal_mark, time_format: time_format.map(Into::into) }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.decimal_mark.is_none() && self.time_format.is_none()
    }

    /// Refuses a choice that was changed or dropped. One may be added, since without it only
    /// unambiguous values were read.
    pub(super) fn check_against(&self, earlier: &Self) -> Result<()> {
        for (flag, now, earlier) in [
            ("--decimal", &self.decimal_mark, &earlier.decimal_mark),
            ("--time-format", &self.time_format, &earlier.time_format),
        ] {
            if let Some(value) = earlier
                && now != earlier
            {
                return Err(changed_choice(flag, value));
            }
        }
        Ok(())
    }
}

pub(super) fn changed_choice(flag: &str, earlier: &str) -> Error {
    Error::new(ErrorKind::Mismatch, format!("the job has run with {flag} {earlier}"))
        .with_hint("keep that, or start again with empty output and state folders")
}
