//! Times that the user has described with a `strptime` pattern.

use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::tz::TimeZone;

use super::time::{CLOCK_CHANGE, Written};

/// An error is the end of a sentence about the text.
pub(super) fn read(text: &str, pattern: &str) -> Result<Written, String> {
    let mismatch = |cause: jiff::Error| format!("does not match --time-format: {cause}");
    let parsed = parse(text, pattern).map_err(mismatch)?;
    if parsed.year().is_some_and(|year| year < 1000 && !text.contains(&format!("{year:04}"))) {
        return Err("has a year of under four digits; --time-format takes %y for two".to_owned());
    }
    if parsed.timestamp().is_some() || parsed.offset().is_some() {
        return parsed.to_timestamp().map(Written::Instant).map_err(mismatch);
    }
    let local = parsed.to_datetime().map_err(mismatch)?;
    let Some(zone) = parsed.iana_time_zone() else { return Ok(Written::Local(local)) };
    let instant = TimeZone::get(zone).map_err(mismatch)?.to_ambiguous_timestamp(local);
    instant.unambiguous().map(Written::Instant).map_err(|_| CLOCK_CHANGE.to_owned())
}

/// As in C and Python, `%z` takes `Z` and `+01:00` as well as `+0100`.
fn parse(text: &str, pattern: &str) -> Result<BrokenDownTime, jiff::Error> {
    strtime::parse(pattern, text).or_else(|cause| {
        let Some(offset) = ["%z", "%:z"].into_iter().find(|it| pattern.contains(it)) else {
            return Err(cause);
        };
        let spelled = |spelling| strtime::parse(pattern.replace(offset, spelling), text).ok();
        let in_utc = |mut parsed: BrokenDownTime| {
            parsed.set_offset(Some(jiff::tz::Offset::UTC));
            parsed
        };
        ["%:z", "%z"]
            .into_iter()
            .find_map(spelled)
            .or_else(|| spelled("Z").map(in_utc))
            .ok_or(cause)
    })
}
