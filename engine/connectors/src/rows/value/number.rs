//! The ways in which people write numbers.

const MISSING: [&str; 5] = ["", "NA", "N/A", "#N/A", "null"];
/// The thousands separators that can go with either decimal mark.
const SPACERS: [char; 6] = [' ', '\u{A0}', '\u{2009}', '\u{202F}', '\'', '’'];

/// What stands between a number's whole part and its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecimalMark {
    /// As in `1,234.5`.
    Point,
    /// As in `1.234,5`.
    Comma,
}

#[inline]
fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

#[inline]
pub(super) fn is_integer(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    !unsigned.is_empty() && is_digits(unsigned)
}

pub(super) fn is_missing(text: &str) -> bool {
    MISSING.iter().any(|missing| text.eq_ignore_ascii_case(missing))
}

/// Puts the plain spelling of `text` in `plain`, if `text` is a number with this decimal mark.
/// `is_negative` stands for a sign that has been taken off it.
pub(super) fn respell<'a>(
    text: &str,
    is_negative: bool,
    mark: DecimalMark,
    plain: &'a mut String,
) -> Option<&'a str> {
    let (mark, other) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    plain.clear();
    plain.extend(is_negative.then_some('-'));
    let unsigned = match text.strip_prefix(['-', '−']) {
        Some(unsigned) => {
            plain.push('-');
            unsigned
        }
        None => text.strip_prefix('+').unwrap_or(text),
    };
    let (decimal, power) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = decimal.split_once(mark).unwrap_or((decimal, ""));
    let is_power = |power: &str| power.is_empty() || power[1..].parse::<i32>().is_ok();
    if whole.len() + fraction.len() == 0 || !is_digits(fraction) || !is_power(power) {
        return None;
    }
    match whole.chars().find(|it| !it.is_ascii_digit()) {
        None => plain.push_str(whole),
        Some(spacer) if power.is_empty() && (spacer == other || SPACERS.contains(&spacer)) => {
            for (index, group) in whole.split(spacer).enumerate() {
                let leads = (1..=3).contains(&group.len()) && !group.starts_with('0');
                let fits = if index == 0 { leads } else { group.len() == 3 };
                if !(fits && is_digits(group)) {
                    return None;
                }
                plain.push_str(group);
            }
        }
        Some(_) => return None,
    }
    if !fraction.is_empty() {
        plain.extend([".", fraction]);
    }
    plain.push_str(power);
    Some(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_has_the_readings_that_people_give_it() {
        for (text, with_point, with_comma) in [
            ("+12", Some("12"), Some("12")),
            ("−1e-3", Some("-1e-3"), Some("-1e-3")),
            ("1\u{A0}234", Some("1234"), Some("1234")),
            ("1,234", Some("1234"), Some("1.234")),
            ("1.234", Some("1.234"), Some("1234")),
            ("0,234", None, Some("0.234")),
            ("1234.567", Some("1234.567"), None),
            ("1.234e3", Some("1.234e3"), None),
            ("1,234,567.5", Some("1234567.5"), None),
            ("-1.234,5", None, Some("-1234.5")),
            ("1'234.50", Some("1234.50"), None),
            (".5", Some(".5"), None),
        ] {
            assert_eq!(respell(text, false, DecimalMark::Point, &mut String::new()), with_point);
            assert_eq!(respell(text, false, DecimalMark::Comma, &mut String::new()), with_comma);
        }
        for text in
            ["-", ".", "e5", "1e", "1 2", "--1", "NaN", "inf", "1,23,4", "(5)", "5 kg", "1.2.3"]
        {
            for mark in [DecimalMark::Point, DecimalMark::Comma] {
                assert_eq!(respell(text, false, mark, &mut String::new()), None, "{text}");
            }
        }
    }
}
