//! The output folder of `run`: results, rejected rows and late rows, as JSON Lines or CSV.

use std::path::Path;

use resurge::connectors::FileSink;
use serde_json::Value;

use super::entry::{Aside, Entries, Entry, cells};
use super::flags::Format;
use super::number::Number;
use super::query::{Heading, Query};

pub(crate) fn extension(format: Format) -> &'static str {
    match format {
        Format::Jsonl => "jsonl",
        Format::Csv => "csv",
    }
}

/// How the rows of one folder are written.
struct Layout {
    format: Format,
    /// What comes before each value, and whether that value is text.
    columns: Vec<(String, bool)>,
    header: Vec<u8>,
}

impl Layout {
    fn new(headings: &[Heading], format: Format) -> Self {
        let mut layout = Self { format, columns: Vec::new(), header: Vec::new() };
        for (index, Heading { name, is_text }) in headings.iter().enumerate() {
            let prefix = match (format, index) {
                (Format::Jsonl, 0) => format!("{{{}:", Value::from(&**name)),
                (Format::Jsonl, _) => format!(",{}:", Value::from(&**name)),
                (Format::Csv, 0) => String::new(),
                (Format::Csv, _) => ",".to_owned(),
            };
            if format == Format::Csv {
                layout.header.extend_from_slice(prefix.as_bytes());
                write_csv_text(name, &mut layout.header);
            }
            layout.columns.push((prefix, *is_text));
        }
        layout.header.extend((format == Format::Csv).then_some(b'\n'));
        layout
    }

    fn write<'a>(&self, cells: impl Iterator<Item = &'a str>, to: &mut Vec<u8>) {
        for ((prefix, is_text), cell) in self.columns.iter().zip(cells) {
            to.extend_from_slice(prefix.as_bytes());
            match (self.format, is_text) {
                (Format::Jsonl, true) => {
                    serde_json::to_writer(&mut *to, cell).expect("a vector takes any string");
                }
                (Format::Csv, true) => write_csv_text(cell, to),
                (Format::Csv, false) if cell == "null" => {}
                (_, false) => to.extend_from_slice(cell.as_bytes()),
            }
        }
        to.extend_from_slice(if self.format == Format::Jsonl { b"}\n" } else { b"\n" });
    }
}

/// Puts an apostrophe before whatever a spreadsheet would run as a formula. One that is set to
/// split at semicolons or tabs ignores our quotes, so the text after those gets the same care.
fn write_csv_text(text: &str, to: &mut Vec<u8>) {
    const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    const BREAKS: [char; 4] = [';', '\t', '\n', '\r'];
    let needs_quotes = text.contains(BREAKS) || text.contains([',', '"']) || text.trim() != text;
    to.extend(needs_quotes.then_some(b'"'));
    for piece in text.split_inclusive(BREAKS) {
        let start =
            piece.trim_start_matches(|it: char| it == '"' || it.is_whitespace() || it.is_control());
        if start.starts_with(FORMULA_STARTS) && Number::parse(piece).is_err() {
            to.push(b'\'');
        }
        for byte in piece.bytes() {
            to.extend((byte == b'"').then_some(byte));
            to.push(byte);
        }
    }
    to.extend(needs_quotes.then_some(b'"'));
}

/// How the results and each kind of row that is set aside are written.
pub(crate) struct Layouts {
    results: Layout,
    asides: [Layout; Aside::ALL.len()],
}

impl Layouts {
    pub(crate) fn new(query: &Query) -> Self {
        let asides = Aside::ALL.map(|aside| Layout::new(&query.headings_of(aside), query.format));
        Self { results: Layout::new(&query.headings, query.format), asides }
    }

    /// Appends one line.
    #[inline]
    pub(crate) fn write(&self, entry: Entry<'_>, to: &mut Vec<u8>) {
        match entry.aside() {
            Some(aside) => self.asides[aside as usize].write(cells(entry.body), to),
            None => self.results.write(cells(entry.key).chain(cells(entry.body)), to),
        }
    }
}

pub(crate) fn sink(folder: &Path, query: &Query) -> FileSink<Entries> {
    let layouts = Layouts::new(query);
    let header = layouts.results.header.clone();
    let aside_headers = layouts.asides.each_ref().map(|it| it.header.clone());
    let format = move |entry: Entry<'_>, to: &mut Vec<u8>| {
        layouts.write(entry, to);
        Ok(())
    };
    let mut sink = FileSink::<Entries>::new(folder, extension(query.format), format).header(header);
    for (aside, header) in Aside::ALL.into_iter().zip(aside_headers) {
        sink =
            sink.divert(aside.folder(), move |entry| entry.aside() == Some(aside)).header(header);
    }
    sink
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_becomes_a_formula_and_plain_text_is_left_alone() {
        for (text, written) in [
            ("=1+1", "'=1+1"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("-2+3", "'-2+3"),
            (" =1", "\"' =1\""),
            ("\t+A1", "\"\t'+A1\""),
            ("a;=1", "\"a;'=1\""),
            ("=A(\"x\",1)", "\"'=A(\"\"x\"\",1)\""),
            ("-2.5", "-2.5"),
            ("a-b=c", "a-b=c"),
            ("", ""),
        ] {
            let mut bytes = Vec::new();
            write_csv_text(text, &mut bytes);
            assert_eq!(String::from_utf8(bytes).unwrap(), written);
        }
    }
}
