//! Picks members from lines of JSON, without building the objects.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use memchr::memchr2;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{BYTE_ORDER_MARK, MAX_DEPTH, Parsed, RowSpan, Unended, is_like};
use crate::rows::RowSource;
use crate::rows::batch::PackedRows;
use crate::rows::value::{Cells, Flaw, western};

/// A JSON string, borrowed unless it holds an escape.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Clone)]
struct Member {
    name: String,
    /// Whether the file's start has exactly this name. If so, a name that differs only in case or
    /// spaces is another column.
    is_exact: bool,
    /// Whether the file's start has it at all.
    is_seen: bool,
    /// Where its value lies in the current line.
    place: Option<Range<usize>>,
    /// The same, if its name is read as a path. A top-level member of that name comes first.
    nested_place: Option<Range<usize>>,
}

impl Member {
    #[inline]
    fn is_named(&self, name: &str) -> bool {
        self.name == name || (!self.is_exact && is_like(name, &self.name))
    }
}

#[derive(Clone)]
pub(crate) struct JsonParser {
    members: Vec<Member>,
    has_objects: bool,
}

impl JsonParser {
    pub(crate) fn new(head: &[u8], source: &RowSource) -> Self {
        let member = |name| Member {
            name,
            is_exact: false,
            is_seen: false,
            place: None,
            nested_place: None,
        };
        let mut members = Vec::from_iter(source.columns.iter().map(|it| member(it.name.clone())));
        let mut has_objects = false;
        for line in head.split(|byte| b"\r\n".contains(byte)) {
            let line = western::decode_any(line);
            let outcome = for_each_member(&quote_non_finite(&line), |name, value| {
                for member in &mut members {
                    let is_exact =
                        member.name == name || nested(&member.name, name, value).is_some();
                    member.is_seen |= is_exact || member.is_named(name);
                    member.is_exact |= is_exact;
                }
            });
            has_objects |= outcome.is_ok();
            if members.iter().all(|member| member.is_exact) {
                break;
            }
        }
        Self { members, has_objects }
    }

    /// A column that none of the objects at the file's start has.
    pub(crate) fn unseen_member(&self) -> Option<&str> {
        self.members.iter().find(|member| self.has_objects && !member.is_seen).map(|it| &*it.name)
    }

    pub(crate) fn read(
        &mut self,
        line: &[u8],
        cells: &mut Cells<'_>,
        rows: &mut PackedRows,
    ) -> Parsed {
        // Files joined by `cat` have byte order marks in the middle.
        match line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_end() {
            [] => Parsed::Blank,
            line => self.pick(line, cells, rows).map_or_else(Parsed::Flawed, |()| Parsed::Row),
        }
    }

    /// A column that the last object lacked.
    pub(crate) fn absent_member(&self) -> Option<&str> {
        self.members.iter().find(|member| member.place.is_none()).map(|member| &*member.name)
    }

    fn pick(
        &mut self,
        line: &[u8],
        cells: &mut Cells<'_>,
        rows: &mut PackedRows,
    ) -> Result<(), Flaw> {
        let mut line = cells.decode(line)?;
        if let Err(cause) = self.locate(&line) {
            let Cow::Owned(quoted) = quote_non_finite(&line) else { return Err(cause.into()) };
            line = quoted.into();
            self.locate(&line)?;
        }
        for (column, Member { name, place, .. }) in self.members.iter().enumerate() {
            let value = &line[place.clone().unwrap_or_default()];
            match value.as_bytes() {
                b"null" => cells.push(column, "", rows)?,
                [b'"', ..] => {
                    let Text(text) = serde_json::from_str(value)
                        .map_err(|_| format!("{name:?} holds half of a surrogate pair"))?;
                    cells.push(column, &text, rows)?;
                }
                [b'-' | b'0'..=b'9', ..] => cells.push_json_number(column, value, rows)?,
                _ => cells.push(column, value, rows)?,
            }
        }
        Ok(())
    }

    /// Finds where each member's value lies in `line`.
    fn locate(&mut self, line: &str) -> Result<(), String> {
        self.members.iter_mut().for_each(|it| (it.place, it.nested_place) = (None, None));
        let place_of = |value: &str| {
            let start = value.as_ptr().addr() - line.as_ptr().addr();
            start..start + value.len()
        };
        let mut problem = None;
        for_each_member(line, |name, value| {
            if is_too_deep(value) {
                problem = Some(format!("the JSON nests more than {MAX_DEPTH} deep"));
                return;
            }
            for member in &mut self.members {
                let is_repeated = if member.is_named(name) {
                    member.place.replace(place_of(value)).is_some()
                } else if let Some((inner, times)) = nested(&member.name, name, value) {
                    member.nested_place.replace(place_of(inner)).is_some() || times > 1
                } else {
                    false
                };
                if is_repeated {
                    problem = Some(format!("the object has {:?} twice", member.name));
                }
            }
        })?;
        for member in &mut self.members {
            member.place = member.place.take().or(member.nested_place.take());
        }
        problem.map_or(Ok(()), Err)
    }
}

/// The value that a `path` such as `a.b.c` leads to inside the member `name`, and how many there are.
#[inline]
pub(super) fn nested<'a>(path: &str, name: &str, value: &'a str) -> Option<(&'a str, usize)> {
    if !value.starts_with('{') {
        return None;
    }
    let rest = path.strip_prefix(name)?.strip_prefix('.')?;
    let (mut direct, mut deeper) = (None, None);
    let count = |found: &mut Option<(&'a str, usize)>, (value, times)| {
        *found = Some((value, times + found.map_or(0, |(_, earlier)| earlier)));
    };
    let visit: &mut dyn FnMut(&str, &'a str) = &mut |name, value| match name == rest {
        true => count(&mut direct, (value, 1)),
        false => nested(rest, name, value).into_iter().for_each(|it| count(&mut deeper, it)),
    };
    for_each_member(value, visit).ok()?;
    direct.or(deeper)
}

/// Makes strings of `NaN` and `Infinity`, which Python and others write though JSON has neither.
pub(super) fn quote_non_finite(line: &str) -> Cow<'_, str> {
    let (mut quoted, mut copied, mut at, mut in_string) = (String::new(), 0, 0, false);
    let bytes = line.as_bytes();
    while let Some(&byte) = bytes.get(at) {
        let is_here = |word: &&str| bytes[at..].starts_with(word.as_bytes());
        if byte == b'\\' {
            at += 1;
        } else if byte == b'"' {
            in_string = !in_string;
        } else if !in_string
            && let Some(word) = ["NaN", "Infinity", "-Infinity"].into_iter().find(is_here)
        {
            quoted.extend([&line[copied..at], "\"", word, "\""]);
            copied = at + word.len();
            at = copied - 1;
        }
        at += 1;
    }
    if copied == 0 { line.into() } else { (quoted + &line[copied..]).into() }
}

/// Finds the end of the line at the start of `input`.
pub(super) fn split(input: &[u8], ends_file: bool) -> Result<RowSpan, Unended> {
    let end = memchr2(b'\n', b'\r', input).unwrap_or(input.len());
    let terminator = match input[end..] {
        [b'\r', b'\n', ..] => 2,
        [] | [b'\r'] if !ends_file => return Err(Unended::NeedsMore),
        [] => 0,
        _ => 1,
    };
    Ok(RowSpan { bytes: end + terminator, lines: 1 })
}

/// Calls `visit` with the name and the raw value of each member of the object that `line` holds.
pub(super) fn for_each_member<'l>(
    line: &'l str,
    visit: impl FnMut(&str, &'l str),
) -> Result<(), String> {
    struct Members<F>(F);

    impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut members: M) -> Result<(), M::Error> {
            while let Some((Text(name), value)) = members.next_entry::<_, &'a RawValue>()? {
                self.0(&name, value.get());
            }
            Ok(())
        }
    }

    if !line.trim_ascii_start().starts_with('{') {
        return Err("the line is not a JSON object (JSON Lines has one on each line)".to_owned());
    }
    let mut reader = serde_json::Deserializer::from_str(line);
    reader.deserialize_map(Members(visit)).and_then(|()| reader.end()).map_err(|error| {
        if error.is_eof() {
            return "the line ends inside its object (JSON Lines has one on each line)".to_owned();
        }
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
        format!("invalid JSON at byte {}: {cause}", error.column())
    })
}

/// Whether a member's valid JSON `value`, with the object around it, nests past the limit.
fn is_too_deep(value: &str) -> bool {
    if value.len() < 2 * MAX_DEPTH || value.starts_with('"') {
        return false;
    }
    let (mut depth, mut in_string) = (1, false);
    let mut bytes = value.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string && depth == MAX_DEPTH => return true,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    false
}
