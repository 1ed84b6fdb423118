//! Tumbling windows, counted from 1970 in UTC.

use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimePrinter;

use super::entry::CELL_END;

/// What RFC 3339 can write: the years 0 to 9999, less the last days, which `jiff` keeps for offsets.
const WRITABLE_MS: std::ops::RangeInclusive<i64> = -62_167_219_200_000..=253_402_128_000_000;

#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub column: String,
    pub size_ms: i64,
    pub lateness: Option<Duration>,
    pub zone: Option<String>,
}

impl Window {
    /// The start of the window that holds a time, if both of its ends can be written.
    #[inline]
    pub(crate) fn start_of(&self, time_ms: i64) -> Option<i64> {
        let start = time_ms - time_ms.rem_euclid(self.size_ms);
        [start, start + self.size_ms].iter().all(|end| WRITABLE_MS.contains(end)).then_some(start)
    }
}

/// Appends a cell with a time in RFC 3339.
pub(crate) fn push_time(time_ms: i64, to: &mut Vec<u8>) {
    let time = Timestamp::from_millisecond(time_ms).expect("its window was checked on the way in");
    DateTimePrinter::new().print_timestamp(&time, &mut *to).expect("a vector takes any text");
    to.push(CELL_END);
}
