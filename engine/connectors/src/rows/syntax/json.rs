//! Picks top-level members from lines of JSON, without building the objects.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::path::Path;

use memchr::memchr2;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{BYTE_ORDER_MARK, MAX_DEPTH, Parsed, RowSpan, Unended, is_like};
use crate::rows::RowSource;
use crate::rows::batch::PackedRows;
use crate::rows::notices::Topic;
use crate::rows::value::{Cells, Flaw, western};

/// A JSON string, borrowed unless it holds an escape.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Member {
    name: String,
    /// Whether the file's start has exactly this name. If so, a name that differs only in case or
    /// spaces is another column.
    is_exact: bool,
    /// Where its value lies in the current line.
    place: Option<Range<usize>>,
}

impl Member {
    #[inline]
    fn is_named(&self, name: &str) -> bool {
        self.name == name || (!self.is_exact && is_like(name, &self.name))
    }
}

pub(crate) struct JsonParser {
    members: Vec<Member>,
}

impl JsonParser {
    pub(crate) fn new(path: &Path, head: &[u8], source: &RowSource) -> Self {
        let names = source.columns.iter().map(|column| column.name.clone());
        let mut members: Vec<_> =
            names.map(|name| Member { name, is_exact: false, place: None }).collect();
        let (mut is_seen, mut has_objects) = (vec![false; members.len()], false);
        for line in head.split(|byte| b"\r\n".contains(byte)) {
            let outcome = for_each_member(&western::decode_any(line), |name, _| {
                for (member, is_seen) in members.iter_mut().zip(&mut is_seen) {
                    *is_seen |= member.is_named(name);
                    member.is_exact |= member.name == name;
                }
            });
            has_objects |= outcome.is_ok();
            if members.iter().all(|member| member.is_exact) {
                break;
            }
        }
        // Only a following job gives this notice. Any other has checked all its files in
        // `column_check`.
        if let Some(index) = is_seen.iter().position(|is_seen| !is_seen)
            && has_objects
            && source.settle.is_some()
        {
            let (file, name) = (path.display(), &members[index].name);
            let text = format!("no row at the start of {file} has a column {name:?}");
            source.notices.tell(Topic::AbsentMember, text);
        }
        Self { members }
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
        let line = &*cells.decode(line)?;
        self.members.iter_mut().for_each(|member| member.place = None);
        let mut problem = None;
        for_each_member(line, |name, value| {
            if is_too_deep(value) {
                problem = Some(format!("the JSON nests more than {MAX_DEPTH} deep"));
            }
            for member in self.members.iter_mut().filter(|member| member.is_named(name)) {
                let start = value.as_ptr().addr() - line.as_ptr().addr();
                if member.place.replace(start..start + value.len()).is_some() {
                    problem = Some(format!("the object has {name:?} twice"));
                }
            }
        })?;
        if let Some(problem) = problem {
            return Err(problem.into());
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
pub(super) fn for_each_member(line: &str, visit: impl FnMut(&str, &str)) -> Result<(), String> {
    struct Members<F>(F);

    impl<'a, F: FnMut(&str, &str)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut members: M) -> Result<(), M::Error> {
            while let Some((Text(name), value)) = members.next_entry::<_, &RawValue>()? {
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
