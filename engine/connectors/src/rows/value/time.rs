//! The ways in which people and programs write times. Each is brought to ISO 8601 for `jiff`.

use std::borrow::Cow;
use std::ops::Range;
use std::str::FromStr;

use jiff::civil::{DateTime, Time, date};
use jiff::fmt::strtime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};

use super::pattern;
use resurge_core::{Error, ErrorKind};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// The seconds of the years 1973 to 2286. Within these, a count's size shows its unit.
const UNAMBIGUOUS_SECONDS: Range<i128> = 100_000_000..10_000_000_000;
/// These counts could be milliseconds in 1976, or a date and time without separators.
const RUN_TOGETHER: Range<i128> = 190_001_010_000..210_001_010_000;
const NANOS_PER_SECOND: i128 = 1_000_000_000;

const UNKNOWN: &str = "is not a time such as 2024-03-04T10:30:00Z; --time-format takes a pattern \
                       such as %d.%m.%y for other spellings";
const UNIT_UNKNOWN: &str = "is ambiguous: it could count seconds, milliseconds or days, or be a \
                            date; settle it with --time-format seconds, milliseconds, spreadsheet \
                            or a pattern such as %Y%m%d";
const TOO_FAR: &str = "lies beyond the year 9999";
pub(super) const CLOCK_CHANGE: &str = "is ambiguous: the clocks change then in its zone, so it needs \
                            an offset such as +01:00";

/// How times are spelled. It parses from `auto`, `day-first`, `month-first`, `seconds`,
/// `milliseconds`, `spreadsheet`, or a pattern.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeFormat {
    /// Any usual spelling that leaves no doubt, given the other times in its file.
    #[default]
    Auto,
    /// As `Auto`, and 03/04/2024 is in April.
    DayFirst,
    /// As `Auto`, and 03/04/2024 is in March.
    MonthFirst,
    /// As `Auto`, and a number counts seconds since 1970.
    Seconds,
    /// As `Auto`, and a number counts milliseconds since 1970.
    Milliseconds,
    /// As `Auto`, and a number counts days as spreadsheets do: 45355.5 is noon on 4 March 2024.
    Spreadsheet,
    /// Only this `strptime` pattern, such as `%Y%m%d`.
    Pattern(String),
}

impl FromStr for TimeFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Ok(match text {
            "auto" => Self::Auto,
            "day-first" => Self::DayFirst,
            "month-first" => Self::MonthFirst,
            "seconds" => Self::Seconds,
            "milliseconds" => Self::Milliseconds,
            "spreadsheet" => Self::Spreadsheet,
            _ if text.contains('%') => Self::Pattern(text.to_owned()),
            _ => {
                let message = "it is not day-first, month-first, seconds, milliseconds, spreadsheet \
                               or a pattern such as %Y%m%d";
                return Err(Error::new(ErrorKind::Config, message));
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A time as written, before any zone is assumed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Written {
    Instant(Timestamp),
    Local(DateTime),
}

pub(super) enum Reading {
    Sure(Written),
    ByOrder { day_first: Option<Written>, month_first: Option<Written> },
}

impl Written {
    fn new(local: DateTime, offset: Option<Offset>) -> Option<Self> {
        match offset {
            Some(offset) => offset.to_timestamp(local).ok().map(Self::Instant),
            None => Some(Self::Local(local)),
        }
    }

    /// Milliseconds since 1970, rounded down. An error is the end of a sentence about the text.
    pub(super) fn to_ms(self, zone: Option<&TimeZone>) -> Result<i64, &'static str> {
        let instant = match (self, zone) {
            (Self::Instant(instant), _) => instant,
            (Self::Local(local), None) => Offset::UTC.to_timestamp(local).map_err(|_| UNKNOWN)?,
            (Self::Local(local), Some(zone)) => {
                zone.to_ambiguous_timestamp(local).unambiguous().map_err(|_| CLOCK_CHANGE)?
            }
        };
        Ok(instant.as_second() * 1000
            + i64::from(instant.subsec_nanosecond().div_euclid(1_000_000)))
    }
}

/// Reads a time. An error is the end of a sentence about the text.
pub(super) fn read(text: &str, format: &TimeFormat) -> Result<Reading, Cow<'static, str>> {
    if let TimeFormat::Pattern(pattern) = format {
        return Ok(Reading::Sure(pattern::read(text, pattern)?));
    }
    if let Some(billionths) = count_in_billionths(text) {
        return Ok(Reading::Sure(by_count(billionths, format)?));
    }
    iso(text).map(Reading::Sure).or_else(|| informal(text, format)).ok_or(UNKNOWN.into())
}

/// The pattern under which a count since 1970 is also a date and time without separators. Counts of
/// seconds before 2030 are left out, since many real ones would fit by chance.
pub(super) fn other_reading(text: &str) -> Option<&'static str> {
    let patterns: &[_] = match text.len() {
        10 if ("19".."21").contains(&text) => &["%Y%m%d%H", "%y%m%d%H%M"],
        10 if text >= "21" => &["%y%m%d%H%M"],
        12 => &["%y%m%d%H%M%S"],
        _ => &[],
    };
    let fits = |pattern: &&str| strtime::parse(pattern, text).is_ok_and(|it| it.to_date().is_ok());
    patterns.iter().copied().find(fits)
}

fn count_in_billionths(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let whole = i128::from(whole.parse::<i64>().ok()?);
    if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let digits = fraction.bytes().chain(std::iter::repeat(b'0')).take(9);
    let fraction = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0'));
    Some(whole * NANOS_PER_SECOND + if text.starts_with('-') { -fraction } else { fraction })
}

fn by_count(billionths: i128, format: &TimeFormat) -> Result<Written, &'static str> {
    let count = billionths / NANOS_PER_SECOND;
    let per_second = match format {
        TimeFormat::Spreadsheet => return by_days(billionths).ok_or(TOO_FAR),
        TimeFormat::Seconds => 1,
        TimeFormat::Milliseconds => 1000,
        _ if RUN_TOGETHER.contains(&count) => return Err(UNIT_UNKNOWN),
        _ => [1, 1000, 1_000_000, NANOS_PER_SECOND]
            .into_iter()
            .find(|per_second| UNAMBIGUOUS_SECONDS.contains(&(count / per_second)))
            .ok_or(UNIT_UNKNOWN)?,
    };
    let instant = Timestamp::from_nanosecond(billionths.div_euclid(per_second));
    instant.map(Written::Instant).map_err(|_| TOO_FAR)
}

/// Reads a spreadsheet's count of days, to the nearest second, because an hour is not a finite
/// decimal fraction of a day.
fn by_days(billionths: i128) -> Option<Written> {
    let seconds = (billionths * 86_400 + NANOS_PER_SECOND / 2).div_euclid(NANOS_PER_SECOND);
    let elapsed = SignedDuration::from_secs(seconds.try_into().ok()?);
    date(1899, 12, 30).at(0, 0, 0, 0).checked_add(elapsed).ok().map(Written::Local)
}

fn iso(text: &str) -> Option<Written> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset();
    // Refuse a zone's name in brackets without an offset, since it would be ignored.
    if offset.is_none() && pieces.time_zone_annotation().is_some() {
        return None;
    }
    Written::new(pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight())), offset)
}

/// A date of three parts with a four-digit year, perhaps after a weekday and before a time of day.
fn informal(text: &str, format: &TimeFormat) -> Option<Reading> {
    let text = text.to_ascii_lowercase();
    let mut rest = text.as_str();
    if WEEKDAYS.iter().any(|weekday| rest.starts_with(weekday)) {
        take_part(&mut rest);
    }
    let is_dotted = rest.trim_start_matches(|it: char| it.is_ascii_digit()).starts_with('.');
    let parts = [take_part(&mut rest), take_part(&mut rest), take_part(&mut rest)];
    let clock = clock(rest.strip_prefix([':', 't']).unwrap_or(rest))?;
    let on = |year: &str, month: &str, day: &str| {
        let named = MONTHS.iter().position(|name| month.len() >= 3 && name.starts_with(month));
        let month = named.map(|index| index + 1).or(month.parse().ok())?;
        (year.len() == 4).then(|| iso(&format!("{year}-{month:02}-{day:0>2}T{clock}")))?
    };
    let [first, second, third] = parts;
    let (day_first, month_first) = (on(third, second, first), on(third, first, second));
    let is_named = |part: &str| part.parse::<u8>().is_err();
    if first.len() == 4 && first.parse::<u16>().is_ok() {
        on(first, second, third).map(Reading::Sure)
    } else if is_named(first) || is_named(second) || day_first == month_first {
        day_first.or(month_first).map(Reading::Sure)
    } else if is_dotted && *format != TimeFormat::MonthFirst {
        // No country writes the month first with dots.
        day_first.map(Reading::Sure)
    } else {
        Some(Reading::ByOrder { day_first, month_first })
    }
}

/// Takes a run of digits or of letters, and the separators after it.
fn take_part<'a>(rest: &mut &'a str) -> &'a str {
    let is_number = rest.starts_with(|it: char| it.is_ascii_digit());
    let belongs = |it: char| if is_number { it.is_ascii_digit() } else { it.is_ascii_alphabetic() };
    let (part, after) = rest.split_at(rest.find(|it| !belongs(it)).unwrap_or(rest.len()));
    *rest = after.trim_start_matches([' ', '/', '-', '.', ',']);
    part
}

/// The ISO form of a time of day, as in `9:05 pm utc`.
fn clock(text: &str) -> Option<String> {
    if text.is_empty() {
        return Some("00:00".to_owned());
    }
    let (hour, rest) = text.split_once(':')?;
    let hour: u8 = hour.parse().ok()?;
    let is_clock = |it: char| it.is_ascii_digit() || ":.,".contains(it);
    let (minutes, rest) = rest.split_at(rest.find(|it| !is_clock(it)).unwrap_or(rest.len()));
    let rest = rest.trim_start();
    let (hour, zone) = match rest.split_at_checked(2) {
        Some(("am" | "pm", _)) if !(1..=12).contains(&hour) => return None,
        Some(("am", zone)) => (hour % 12, zone.trim_start()),
        Some(("pm", zone)) => (hour % 12 + 12, zone.trim_start()),
        _ => (hour, rest),
    };
    let zone = match zone {
        "utc" | "gmt" => "Z",
        _ => zone.trim_start_matches("utc").trim_start_matches("gmt").trim_end_matches(" utc"),
    };
    Some(format!("{hour:02}:{minutes}{zone}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sure(
        text: &str,
        format: &str,
        zone: Option<&TimeZone>,
    ) -> Result<String, Cow<'static, str>> {
        match read(text, &format.parse().unwrap())? {
            Reading::Sure(time) => {
                Ok(Timestamp::from_millisecond(time.to_ms(zone)?).unwrap().to_string())
            }
            Reading::ByOrder { .. } => Err("by order".into()),
        }
    }

    #[test]
    fn the_usual_spellings_give_the_same_instant() {
        for text in [
            "2024-03-04T21:05:00Z",
            "2024-03-04 21:05",
            "2024-03-04t21:05:00.0009z",
            "2024-03-05T02:35:00+05:30",
            "2024-03-04 22:05:00 +0100",
            "2024-03-04 16:05:00-05",
            "2024-03-04 21:05:00 UTC",
            "2024-03-04 21:05:00 +0000 UTC",
            "2024-03-04 21:05:00,000",
            "20240304T210500Z",
            "2024/3/4 9:05 PM",
            "04.03.2024 21:05:00",
            "Mon, 04 Mar 2024 21:05:00 GMT",
            "04/Mar/2024:14:05:00 -0700",
            "March 4, 2024, 9:05\u{202F}pm",
            "1709586300",
            "1709586300.0",
            "1709586300000",
            "1709586300000000",
            "1709586300000000000",
        ] {
            assert_eq!(sure(text, "auto", None).as_deref(), Ok("2024-03-04T21:05:00Z"), "{text}");
        }
        assert_eq!(sure("3/3/2024 12:00 am", "auto", None).unwrap(), "2024-03-03T00:00:00Z");
        assert_eq!(
            sure("1969-12-31T23:59:59.9999Z", "auto", None).unwrap(),
            "1969-12-31T23:59:59.999Z"
        );
    }

    #[test]
    fn what_is_in_doubt_is_refused_until_a_format_settles_it() {
        for (text, format, instant) in [
            ("5000", "seconds", "1970-01-01T01:23:20Z"),
            ("-1.5", "seconds", "1969-12-31T23:59:58.5Z"),
            ("5000", "milliseconds", "1970-01-01T00:00:05Z"),
            ("45355.04166666", "spreadsheet", "2024-03-04T01:00:00Z"),
            ("20240304", "%Y%m%d", "2024-03-04T00:00:00Z"),
            ("202403042105", "%Y%m%d%H%M", "2024-03-04T21:05:00Z"),
            ("04.03.24", "%d.%m.%y", "2024-03-04T00:00:00Z"),
        ] {
            assert!(sure(text, "auto", None).unwrap_err().contains("--time-format"), "{text}");
            assert_eq!(sure(text, format, None).unwrap(), instant);
        }
        assert_eq!(sure("03/04/2024", "auto", None), Err("by order".into()));
        for text in [
            "2024-02-30",
            "2024-03-04 25:00",
            "2024-03-04 10:00 EST",
            "10:30",
            "é",
            "3/4",
            "2024-03",
        ] {
            assert_eq!(sure(text, "auto", None), Err(UNKNOWN.into()), "{text}");
        }
    }

    #[test]
    fn a_pattern_gives_the_written_instant_or_the_cause() {
        for (text, pattern) in [
            ("2024-07-01 12:00 America/New_York", "%F %R %Q"),
            ("2024-07-01 16:00Z", "%F %R%z"),
            ("2024-07-01 17:00+01:00", "%F %R%z"),
            ("2024-07-01 17:00+0100", "%F %R%:z"),
        ] {
            assert_eq!(sure(text, pattern, None).unwrap(), "2024-07-01T16:00:00Z", "{text}");
        }
        for (text, pattern, cause) in [
            ("04.03.24", "%d.%m.%Y", "%y"),
            ("2024-07-01 12:00 Mars/Base", "%F %R %Q", "Mars/Base"),
            ("2024-11-03 01:30 America/New_York", "%F %R %Q", "clocks change"),
            ("2024-13-01", "%F", "month"),
        ] {
            assert!(sure(text, pattern, None).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn only_counts_that_look_like_dates_have_another_reading() {
        assert_eq!(other_reading("2024030421"), Some("%Y%m%d%H"));
        assert_eq!(other_reading("2403042105"), Some("%y%m%d%H%M"));
        assert_eq!(other_reading("240304210500"), Some("%y%m%d%H%M%S"));
        for text in ["1710101200", "1709586300000", "2024139999", "2024-03-04"] {
            assert_eq!(other_reading(text), None, "{text}");
        }
    }

    #[test]
    fn a_zone_applies_only_to_times_without_an_offset() {
        let zone = TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap();
        let in_zone = |text| sure(text, "auto", Some(&zone));
        assert_eq!(in_zone("2024-07-01 12:00").unwrap(), "2024-07-01T16:00:00Z");
        assert_eq!(in_zone("2024-07-01 12:00Z").unwrap(), "2024-07-01T12:00:00Z");
        assert_eq!(in_zone("2024-11-03 01:30"), Err(CLOCK_CHANGE.into()));
    }
}
