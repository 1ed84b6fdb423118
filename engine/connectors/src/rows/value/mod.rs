//! Reads the chosen fields of one file as text, numbers and times.
//!
//! `1,234` and `03/04/2024` can each be read in two ways. The first value in a file that can be
//! read only one way decides for the whole file. If there is none, such a value is a bad row.

mod convention;
mod money;
mod number;
mod pattern;
mod time;
pub(super) mod western;

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::RowSource;
use super::batch::PackedRows;
use super::notices::Topic;
use super::row::NO_TIME;
use convention::{Convention, Doubt};
pub(super) use money::Currencies;
pub use number::DecimalMark;
pub use time::TimeFormat;
use time::{DateOrder, Reading, Written};

#[derive(Clone)]
pub(super) struct Column {
    pub name: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    Number,
    Time,
}

/// Why a row gave no values.
pub(super) enum Flaw {
    Bad(String),
    /// The row can be read once a search of the file has answered this question.
    Depends(Question),
}

impl<T: Into<String>> From<T> for Flaw {
    fn from(cause: T) -> Self {
        Self::Bad(cause.into())
    }
}

#[derive(Clone, Copy)]
pub(super) enum Question {
    DecimalMark,
    DateOrder,
    /// The currency of the source's column with this number.
    Currency(usize),
}

#[derive(Clone)]
pub(super) struct Cells<'a> {
    source: Cow<'a, RowSource>,
    path: PathBuf,
    may_be_western: bool,
    /// Whether `1.234` has a decimal point unless the file shows otherwise.
    presumes_point: bool,
    /// Whether a search has met a number such as `1.234`.
    has_met_bare_point: bool,
    is_search: bool,
    mark: Convention<DecimalMark>,
    order: Convention<DateOrder>,
    /// One for each of the source's columns.
    currencies: Vec<Convention<&'static str>>,
    /// Buffers for a number's plain spelling, with a decimal point and with a decimal comma.
    plain: [String; 2],
    told: Vec<Topic>,
    /// The time of the last row.
    pub time_ms: i64,
    /// The text that gave `time_ms`. Neighbouring rows often have the same.
    time_text: String,
}

impl<'a> Cells<'a> {
    pub(super) fn new(
        source: Cow<'a, RowSource>,
        path: &Path,
        is_encoding_known: bool,
        head: &[u8],
    ) -> Self {
        let has_utf8 = || head.utf8_chunks().next().is_some_and(|it| !it.valid().is_ascii());
        Self {
            path: path.to_owned(),
            may_be_western: !is_encoding_known && !has_utf8(),
            presumes_point: true,
            has_met_bare_point: false,
            is_search: false,
            mark: source.decimal_mark.map_or(Convention::Unknown, Convention::Known),
            order: match source.time_format {
                TimeFormat::DayFirst => Convention::Known(DateOrder::DayFirst),
                TimeFormat::MonthFirst => Convention::Known(DateOrder::MonthFirst),
                _ => Convention::Unknown,
            },
            currencies: vec![Convention::Unknown; source.columns.len()],
            plain: Default::default(),
            told: Vec::new(),
            time_ms: NO_TIME,
            time_text: String::new(),
            source,
        }
    }

    pub(super) fn source(&self) -> &RowSource {
        &self.source
    }

    /// For values that have no file around them which could settle a doubt.
    pub(super) fn rule_out_searches(&mut self) {
        (self.mark, self.order) = (self.mark.concluded(), self.order.concluded());
        self.currencies.fill(Convention::Searching);
    }

    /// Stops presuming a decimal point. This is for files with semicolons, which spreadsheets save
    /// where the decimal mark is a comma.
    pub(super) fn doubt_decimal_points(&mut self) {
        self.presumes_point = false;
    }

    /// Makes this reader search for the answer to `question`.
    pub(super) fn begin_search(&mut self, question: Question) {
        self.is_search = true;
        match question {
            Question::DecimalMark => self.mark = Convention::Searching,
            Question::DateOrder => self.order = Convention::Searching,
            Question::Currency(column) => self.currencies[column] = Convention::Searching,
        }
    }

    /// Whether the search has yet to find its answer.
    pub(super) fn is_searching(&self) -> bool {
        self.order == Convention::Searching
            || self.mark == Convention::Searching
            || self.currencies.contains(&Convention::Searching)
    }

    /// Whether the search has met a number that could be presumed to have a decimal point.
    pub(super) fn may_presume(&self) -> bool {
        self.presumes_point && self.has_met_bare_point
    }

    pub(super) fn has_found_decimal_comma(&self) -> bool {
        self.source.decimal_mark.is_none() && self.mark == Convention::Known(DecimalMark::Comma)
    }

    pub(super) fn learn(
        &mut self,
        question: Question,
        search: &Cells<'_>,
    ) -> resurge_core::Result<()> {
        match question {
            Question::DecimalMark => self.mark = search.mark.concluded(),
            Question::DateOrder => self.order = search.order.concluded(),
            Question::Currency(column) => {
                self.currencies[column] = search.currencies[column].concluded();
                if let Convention::Known(currency) = self.currencies[column] {
                    let name = &self.source.columns[column].name;
                    self.source.currencies.agree(name, currency, &self.path)?;
                }
            }
        }
        Ok(())
    }

    #[inline]
    pub(super) fn decode<'b>(&mut self, bytes: &'b [u8]) -> Result<Cow<'b, str>, Flaw> {
        match str::from_utf8(bytes) {
            Ok(text) => Ok(text.into()),
            Err(_) => Ok(self.decode_western(bytes)?.into()),
        }
    }

    #[cold]
    fn decode_western(&mut self, bytes: &[u8]) -> Result<String, Flaw> {
        let decoded = if self.may_be_western { western::decode(bytes) } else { None };
        let Some(text) = decoded else {
            let shown = format!("{:.60}", String::from_utf8_lossy(bytes));
            return Err(format!(
                "{shown:?} is damaged, or in an encoding that cannot be told; name that with \
                 --encoding, as in --encoding windows-1252"
            )
            .into());
        };
        self.tell(
            Topic::Western,
            "is not UTF-8, and is read as Windows-1252; --encoding names another",
        );
        Ok(text)
    }

    fn tell(&mut self, topic: Topic, what: &str) {
        if !self.told.contains(&topic) {
            self.told.push(topic);
            self.source.notices.tell(topic, format!("{} {what}", self.path.display()));
        }
    }

    /// Adds the field of the source's column number `column` to the row that is being built.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        column: usize,
        text: &str,
        rows: &mut PackedRows,
    ) -> Result<(), Flaw> {
        match self.source.columns[column].kind {
            Kind::Text => rows.push_field(text),
            Kind::Number if number::is_integer(text) => rows.push_field(text),
            _ => return self.push_respelled(column, text, rows),
        }
        Ok(())
    }

    #[inline(never)]
    fn push_respelled(
        &mut self,
        column: usize,
        text: &str,
        rows: &mut PackedRows,
    ) -> Result<(), Flaw> {
        let is_search = self.is_search;
        let outcome = match self.source.columns[column].kind {
            Kind::Time => self.time(text.trim()).map(|()| text),
            _ => self.amount(column, text.trim()),
        };
        match outcome {
            Ok(text) => {
                rows.push_field(text);
                Ok(())
            }
            // A search goes on past a flaw, since its answer may be in a later field of this row.
            Err(_) if is_search => Ok(()),
            Err(Flaw::Bad(cause)) => {
                let name = &self.source.columns[column].name;
                Err(format!("{:?} in column {name:?} {cause}", format!("{text:.60}")).into())
            }
            Err(depends) => Err(depends),
        }
    }

    /// As `push`, for a value that has a decimal point whatever the file's strings have.
    pub(super) fn push_json_number(
        &mut self,
        column: usize,
        text: &str,
        rows: &mut PackedRows,
    ) -> Result<(), Flaw> {
        if self.source.columns[column].kind == Kind::Number {
            rows.push_field(text);
            return Ok(());
        }
        self.push(column, text, rows)
    }

    fn amount(&mut self, column: usize, text: &str) -> Result<&str, Flaw> {
        if number::is_missing(text) {
            return Ok("");
        }
        let Some(amount) = money::amount(text) else { return self.number(text, false) };
        match (amount.currency, self.currencies[column]) {
            // The digits may hold the answer to another search.
            (Some(_), Convention::Unknown) if self.is_search => {}
            (Some(_), Convention::Unknown) => {
                return Err(Flaw::Depends(Question::Currency(column)));
            }
            (Some(own), Convention::Known(other)) if own != other => {
                return Err(
                    format!("is in {own}, but the column's first currency is {other}").into()
                );
            }
            (Some(own), _) => self.currencies[column] = Convention::Known(own),
            (None, _) => {}
        }
        self.number(amount.number, amount.is_negative)
    }

    fn number(&mut self, text: &str, is_negative: bool) -> Result<&str, Flaw> {
        let [first, second] = &mut self.plain;
        if let Convention::Known(mark) = self.mark
            && number::respell(text, is_negative, mark, first).is_some()
        {
            return Ok(first);
        }
        let point = number::respell(text, is_negative, DecimalMark::Point, first);
        let comma = number::respell(text, is_negative, DecimalMark::Comma, second);
        let is_bare_point = point.is_some() && !text.contains(',');
        let is_presumed = self.mark == Convention::NotShown && self.presumes_point;
        if point == comma || (is_presumed && is_bare_point) {
            return point.ok_or_else(|| "is not a number such as 12, -0.5 or 1e6".into());
        }
        self.has_met_bare_point |= is_bare_point;
        let readings = [(DecimalMark::Point, point), (DecimalMark::Comma, comma)];
        // The search stopped before this number, which shows that presuming a point was wrong.
        let is_contrary = is_presumed && point.is_none();
        let chosen = if is_contrary { Err(Doubt::Contrary) } else { self.mark.choose(readings) };
        chosen.map_err(|doubt| match doubt {
            Doubt::Unknown => Flaw::Depends(Question::DecimalMark),
            Doubt::Ambiguous => {
                let [point, comma] = [point, comma].map(Option::unwrap_or_default);
                let either =
                    format!("{point} with --decimal point, and {comma} with --decimal comma");
                format!("is ambiguous: it is {either}").into()
            }
            Doubt::Contrary => {
                let (own, other) =
                    if point.is_some() { ("point", "comma") } else { ("comma", "point") };
                let others = format!("the file's numbers have a decimal {other}");
                format!("has a decimal {own}, but {others} (see --decimal)").into()
            }
        })
    }

    fn time(&mut self, text: &str) -> Result<(), Flaw> {
        if number::is_missing(text) {
            return Err("is not a time, and every row needs one".into());
        } else if text == self.time_text {
            return Ok(());
        }
        let written = match time::read(text, &self.source.time_format)? {
            Reading::Sure(written) => written,
            Reading::ByOrder { day_first, month_first } => {
                let readings =
                    [(DateOrder::DayFirst, day_first), (DateOrder::MonthFirst, month_first)];
                self.order.choose(readings).map_err(|doubt| match doubt {
                    Doubt::Unknown => Flaw::Depends(Question::DateOrder),
                    Doubt::Ambiguous => {
                        "is ambiguous: the day or the month may come first; settle \
                        it with --time-format day-first or --time-format month-first"
                            .into()
                    }
                    Doubt::Contrary => "has day and month in another order than the file's other \
                        dates (see --time-format)"
                        .into(),
                })?
            }
        };
        if self.source.time_format == TimeFormat::Auto
            && !self.told.contains(&Topic::Digits)
            && let Some(pattern) = time::other_reading(text)
        {
            let what = format!(
                "has the time {text}, which is read as a count since 1970; if it is a date and \
                 time without separators, give --time-format {pattern}"
            );
            self.tell(Topic::Digits, &what);
        }
        let zone = self.source.time_zone.as_ref();
        self.time_ms = written.to_ms(zone)?;
        self.time_text.replace_range(.., text);
        if matches!(written, Written::Local(_)) && zone.is_none() {
            self.tell(Topic::NoOffset, "has times without an offset, which are read as UTC; --time-zone names another zone");
        }
        Ok(())
    }
}
