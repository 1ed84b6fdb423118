//! Tumbling windows, counted from 1970 by the clock of UTC or of a chosen zone.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::{Offset, TimeZone};
use resurge_cli::units;

use super::entry::CELL_END;

/// What RFC 3339 can write: the years 0 to 9999, less the last days, which `jiff` keeps for offsets.
const WRITABLE_MS: std::ops::RangeInclusive<i64> = -62_167_219_200_000..=253_402_128_000_000;
const DAY_MS: i64 = 86_400_000;
/// The Monday of the week in which 1970 began.
const MONDAY_MS: i64 = -3 * DAY_MS;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Size {
    Milliseconds(i64),
    Weeks(i64),
    Months(i64),
}

impl Size {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let count = |text: &str| match text.trim().parse::<u16>() {
            Ok(count @ 1..) => Ok(count.into()),
            _ => Err("weeks and months must be whole, from 1 to 65535".to_owned()),
        };
        if let Some(weeks) = text.strip_suffix('w') {
            return count(weeks).map(Self::Weeks);
        } else if let Some(months) = text.strip_suffix("mo") {
            return count(months).map(Self::Months);
        }
        let size = units::positive_duration(text)?;
        match size.subsec_nanos() % 1_000_000 {
            0 => Ok(Self::Milliseconds(size.as_millis() as i64)),
            _ => Err("it must be a whole number of milliseconds".to_owned()),
        }
    }

    /// The ends of the window around a reading of the clock, all as if that clock showed UTC.
    #[inline]
    fn around(self, clock_ms: i64) -> Option<[i64; 2]> {
        let (origin_ms, size_ms) = match self {
            Self::Milliseconds(size_ms) => (0, size_ms),
            Self::Weeks(weeks) => (MONDAY_MS, weeks * 7 * DAY_MS),
            Self::Months(months) => {
                let date = Offset::UTC.to_datetime(instant(clock_ms)?);
                let month = (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1;
                let first = month - month.rem_euclid(months);
                return Some([month_start_ms(first)?, month_start_ms(first + months)?]);
            }
        };
        let start_ms = clock_ms - (clock_ms - origin_ms).rem_euclid(size_ms);
        Some([start_ms, start_ms + size_ms])
    }

    /// Whether a zone's clock would cut other windows than UTC's, now or in half a year.
    pub(crate) fn depends_on(self, zone: &TimeZone) -> bool {
        let now_ms = Timestamp::now().as_millisecond();
        let mut offsets =
            [now_ms, now_ms + 182 * DAY_MS].into_iter().flat_map(|it| offset_ms(zone, it));
        match self {
            Self::Milliseconds(size_ms) => offsets.any(|offset| offset % size_ms != 0),
            Self::Weeks(_) | Self::Months(_) => offsets.any(|offset| offset != 0),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Milliseconds(size_ms) => write!(f, "{size_ms}ms"),
            Self::Weeks(weeks) => write!(f, "{weeks}w"),
            Self::Months(months) => write!(f, "{months}mo"),
        }
    }
}

fn instant(time_ms: i64) -> Option<Timestamp> {
    Timestamp::from_millisecond(time_ms).ok()
}

fn offset_ms(zone: &TimeZone, time_ms: i64) -> Option<i64> {
    Some(i64::from(zone.to_offset(instant(time_ms)?).seconds()) * 1000)
}

/// `month` counts from January 1970.
fn month_start_ms(month: i64) -> Option<i64> {
    let year = (1970 + month.div_euclid(12)).try_into().ok()?;
    let first = Date::new(year, month.rem_euclid(12) as i8 + 1, 1).ok()?;
    Some(Offset::UTC.to_timestamp(first.into()).ok()?.as_millisecond())
}

#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub column: String,
    pub size: Size,
    pub lateness: Option<Duration>,
    /// The zone of times without an offset.
    pub time_zone: Option<String>,
    /// The zone whose clock cuts the windows, with its name as it was given.
    pub zone: Option<(String, TimeZone)>,
}

impl Window {
    /// The start and end of the window that holds a time, if both can be written.
    #[inline]
    pub(crate) fn around(&self, time_ms: i64) -> Option<[i64; 2]> {
        let ends = match (&self.zone, self.size) {
            (None, size) => size.around(time_ms)?,
            (Some((_, zone)), Size::Milliseconds(size_ms)) if size_ms % DAY_MS != 0 => {
                [last_cut(zone, self.size, time_ms)?, next_cut(zone, self.size, time_ms)?]
            }
            (Some((_, zone)), size) => whole_days(zone, size, time_ms)?,
        };
        ends.iter().all(|end| WRITABLE_MS.contains(end)).then_some(ends)
    }

    #[inline]
    pub(crate) fn end_of(&self, start_ms: i64) -> i64 {
        self.around(start_ms).expect("the window was checked on the way in")[1]
    }

    /// Appends a cell with one of a window's ends in RFC 3339.
    pub(crate) fn push_time(&self, time_ms: i64, to: &mut Vec<u8>) {
        let time = instant(time_ms).expect("the window was checked on the way in");
        let offset = self.zone.as_ref().map(|(_, zone)| zone.to_offset(time));
        let printer = DateTimePrinter::new();
        // RFC 3339 cannot write the seconds that the offsets of old times have.
        match offset.filter(|offset| offset.seconds() % 60 == 0) {
            Some(offset) => printer.print_timestamp_with_offset(&time, offset, &mut *to),
            None => printer.print_timestamp(&time, &mut *to),
        }
        .expect("a vector takes any text");
        to.push(CELL_END);
    }
}

/// A day begins when the clock first shows its date, so one may have 23 or 25 hours.
fn whole_days(zone: &TimeZone, size: Size, time_ms: i64) -> Option<[i64; 2]> {
    let around = |clock_ms| {
        let clock = size.around(clock_ms)?;
        let at = |clock_ms| zone.to_timestamp(Offset::UTC.to_datetime(instant(clock_ms)?)).ok();
        Some((clock[1], [at(clock[0])?.as_millisecond(), at(clock[1])?.as_millisecond()]))
    };
    let (next_clock_ms, ends) = around(time_ms + offset_ms(zone, time_ms)?)?;
    // The clock may have been put back across midnight.
    if time_ms < ends[1] { Some(ends) } else { Some(around(next_clock_ms)?.1) }
}

/// Shorter windows are cut whenever the clock shows a multiple of their size or jumps over one. So
/// the hour that the clock repeats has windows of its own. This is the last cut up to `time_ms`.
fn last_cut(zone: &TimeZone, size: Size, time_ms: i64) -> Option<i64> {
    let offset = offset_ms(zone, time_ms)?;
    let clock_ms = size.around(time_ms + offset)?[0];
    let change = zone.preceding(instant(time_ms + 1)?).next();
    match change.map(|it| it.timestamp().as_millisecond()).filter(|&at| at > clock_ms - offset) {
        None => Some(clock_ms - offset),
        Some(at) if clock_ms >= at + offset_ms(zone, at - 1)? => Some(at),
        Some(at) => last_cut(zone, size, at - 1),
    }
}

fn next_cut(zone: &TimeZone, size: Size, time_ms: i64) -> Option<i64> {
    let offset = offset_ms(zone, time_ms)?;
    let end_ms = size.around(time_ms + offset)?[1] - offset;
    let change = zone.following(instant(time_ms)?).next();
    match change.map(|it| it.timestamp().as_millisecond()).filter(|&at| at <= end_ms) {
        None => Some(end_ms),
        Some(at) if last_cut(zone, size, at)? == at => Some(at),
        Some(at) => next_cut(zone, size, at),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::cells;

    fn window(size: &str, zone: Option<&str>) -> Window {
        let zone = zone.map(|name| (name.to_owned(), TimeZone::get(name).unwrap()));
        let size = Size::parse(size).unwrap();
        Window { column: String::new(), size, lateness: None, time_zone: None, zone }
    }

    fn ms(text: &str) -> i64 {
        text.parse::<Timestamp>().unwrap().as_millisecond()
    }

    #[test]
    fn windows_follow_the_calendar_and_the_zones_clock() {
        let berlin = Some("Europe/Berlin");
        for (size, zone, time, ends) in [
            ("1w", None, "2025-03-09T23:59Z", "2025-03-03T00:00:00Z 2025-03-10T00:00:00Z"),
            ("1mo", None, "2024-02-29T12:00Z", "2024-02-01T00:00:00Z 2024-03-01T00:00:00Z"),
            ("3mo", None, "1969-11-05T00:00Z", "1969-10-01T00:00:00Z 1970-01-01T00:00:00Z"),
            (
                "1d",
                berlin,
                "2025-03-29T23:30Z",
                "2025-03-30T00:00:00+01:00 2025-03-31T00:00:00+02:00",
            ),
            (
                "1h",
                berlin,
                "2025-10-26T00:30Z",
                "2025-10-26T02:00:00+02:00 2025-10-26T02:00:00+01:00",
            ),
            (
                "6h",
                berlin,
                "2025-10-26T03:00Z",
                "2025-10-26T00:00:00+02:00 2025-10-26T06:00:00+01:00",
            ),
        ] {
            let (window, mut text) = (window(size, zone), Vec::new());
            window
                .around(ms(time))
                .unwrap()
                .iter()
                .for_each(|&end| window.push_time(end, &mut text));
            assert_eq!(Vec::from_iter(cells(&text)).join(" "), ends);
        }
    }

    #[test]
    fn windows_neither_overlap_nor_leave_gaps_where_the_clocks_change() {
        for (zone, day) in [
            ("Europe/Berlin", "2025-03-29"),
            ("Europe/Berlin", "2025-10-25"),
            ("America/Havana", "2025-03-08"),
            ("America/Havana", "2025-11-01"),
            ("America/St_Johns", "2006-10-28"),
            ("Australia/Lord_Howe", "2025-04-05"),
            ("Pacific/Apia", "2011-12-29"),
        ] {
            let first_ms = ms(&format!("{day}T00:00Z"));
            for size in ["10m", "45m", "1h", "2h", "7h", "36h", "1d", "1w", "1mo"] {
                let window = window(size, Some(zone));
                for time_ms in (first_ms..first_ms + 2 * DAY_MS).step_by(600_000) {
                    let ends = window.around(time_ms).unwrap();
                    assert!((ends[0]..ends[1]).contains(&time_ms), "{zone} {size} {time_ms}");
                    assert_eq!([ends[0], ends[1] - 1].map(|it| window.around(it)), [Some(ends); 2]);
                }
            }
        }
    }
}
