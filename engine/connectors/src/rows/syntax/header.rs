//! Finds a CSV file's delimiter and header: the first row that names every chosen column.

use std::cmp::Reverse;
use std::path::Path;

use super::csv::{CsvParser, unquote};
use super::splitter::Splitter;
use super::{Quoting, RowSpan, Unended, extension, is_like, list_names};
use crate::rows::RowSource;
use crate::rows::notices::Topic;
use crate::rows::row::error_at;
use crate::rows::value::western;
use resurge_core::{Error, ErrorKind, Result};

/// Room for a title and notes above the header.
const MAX_ROWS_SEARCHED: usize = 50;

#[derive(Clone, Copy, PartialEq)]
enum Search {
    /// Rows with more cells of text than any row above, back to the last blank row.
    WidestRows,
    AnyRow,
}

/// A row that could be the header.
struct Candidate {
    delimiter: u8,
    text: Vec<u8>,
    names: Vec<String>,
    is_padded: bool,
    /// From the start of the text to the end of this row.
    span: RowSpan,
}

/// Returns a parser for the rows of `text`, and the span of everything up to the first of them.
pub(super) fn find(
    path: &Path,
    text: &[u8],
    is_whole_file: bool,
    source: &RowSource,
) -> Result<(CsvParser, RowSpan)> {
    let (columns, has_quotes) = (&source.columns, source.quoting != Some(Quoting::None));
    let delimiters = if extension(path) == "tsv" { b"\t,;|" } else { b",\t;|" };
    let collect = |search| {
        let (mut found, mut obstacle) = (Vec::new(), None);
        for &delimiter in delimiters {
            let splitter = Splitter::new(delimiter, has_quotes);
            let outcome = collect_candidates(text, is_whole_file, splitter, search, &mut found);
            obstacle = obstacle.or(outcome.err());
        }
        (found, obstacle)
    };
    let (mut candidates, obstacle) = collect(Search::WidestRows);
    let named =
        |row: &Candidate| columns.iter().filter(|it| !row.places(&it.name).is_empty()).count();
    // One value may happen to be a column's name, but a row that names several columns is not data.
    let has_several = columns.iter().any(|column| !is_like(&column.name, &columns[0].name));
    let names_all = |row: &Candidate| named(row) == columns.len();
    if has_several && !candidates.iter().any(names_all) {
        candidates.extend(collect(Search::AnyRow).0.into_iter().filter(names_all));
    }
    let below = |row: &Candidate| row.width_below(text, is_whole_file, has_quotes);
    // With no column to look for, only its shape tells a title from the header.
    let is_title = |row: &Candidate| {
        let filled = row.names.iter().filter(|name| !name.trim().is_empty()).count();
        let is_alone = filled == 1 && row.names.len() > 2;
        columns.is_empty() && (below(row).is_none() || is_alone || row.text.starts_with(b"sep="))
    };
    // Where no row names any column, a wide row is the likeliest header, to list in the error.
    let best = candidates.iter().min_by_key(|row| {
        let width = row.names.len();
        (Reverse(named(row)), is_title(row), width == 1, row.span.lines, Reverse(width))
    });
    // If the best row lacks columns and another delimiter met an error at or above it, report that
    // error: the header is more likely broken than short.
    let is_broken = |row: &Candidate| {
        !names_all(row) && obstacle.as_ref().is_some_and(|it| it.0 < row.span.lines)
    };
    let Some(header) = best.filter(|row| !is_broken(row)) else {
        let (line, cause) = obstacle.unwrap_or((0, "the file has no header".to_owned()));
        return Err(error_at(&path.to_string_lossy(), u64::from(line) + 1, &cause));
    };
    if columns.is_empty() && header.names.iter().any(|name| name.trim().parse::<f64>().is_ok()) {
        let (path, line) = (path.display(), header.span.lines);
        let text =
            format!("{path}, line {line} has a number, but is the header and is not counted");
        source.notices.tell(Topic::Header, text);
    }
    let picks = columns.iter().map(|column| header.place(path, &column.name, source));
    let picks: Vec<_> = picks.collect::<Result<_>>()?;
    let parser = CsvParser {
        splitter: Splitter::new(header.delimiter, has_quotes),
        other_width: below(header).filter(|width| picks.iter().all(|pick| pick < width)),
        is_quoting_chosen: source.quoting.is_some(),
        header: header.text.clone(),
        width: header.names.len(),
        picks,
        is_padded: header.is_padded,
    };
    Ok((parser, header.span))
}

/// Fails with the line and cause of a row that cannot be split.
fn collect_candidates(
    text: &[u8],
    is_whole_file: bool,
    mut splitter: Splitter,
    search: Search,
    candidates: &mut Vec<Candidate>,
) -> Result<(), (u32, String)> {
    let Splitter { delimiter, has_quotes, .. } = splitter;
    let (mut span, mut most_filled) = (RowSpan::default(), 0);
    for _ in 0..MAX_ROWS_SEARCHED {
        let rest = &text[span.bytes..];
        let row = splitter.split(rest, is_whole_file).map_err(|unended| match unended {
            Unended::NeedsMore => (span.lines, "the header is longer than 1 MiB".to_owned()),
            Unended::OpenQuote { line } => (span.lines + line, "a quote is never closed".into()),
            Unended::Broken { line, cause } => (span.lines + line, cause),
        })?;
        span = RowSpan { bytes: span.bytes + row.bytes, lines: span.lines + row.lines };
        let fields = || (0..splitter.width()).map(|index| splitter.field(rest, index));
        let filled = fields().filter(|field| !matches!(field.trim_ascii(), b"" | b"\"\"")).count();
        if filled == 0 {
            most_filled = 0;
        } else if filled > most_filled || search == Search::AnyRow {
            most_filled = filled;
            let is_padded =
                splitter.width() > 1 && fields().skip(1).all(|field| field.starts_with(b" "));
            let names = fields().map(|field| name_in(field, has_quotes)).collect();
            let text = rest[..splitter.length()].to_vec();
            candidates.push(Candidate { delimiter, text, names, is_padded, span });
        }
    }
    Ok(())
}

fn name_in(field: &[u8], has_quotes: bool) -> String {
    unquote(&western::decode_any(field), has_quotes).into_owned()
}

impl Candidate {
    /// The width of most of the next rows, if that is this row's, or differs only by a delimiter at
    /// the end.
    fn width_below(&self, text: &[u8], is_whole_file: bool, has_quotes: bool) -> Option<usize> {
        let (mut splitter, own) = (Splitter::new(self.delimiter, has_quotes), self.names.len());
        let ends_with_delimiter = own > 1 && self.names[own - 1].trim().is_empty();
        let (mut rest, mut rows, mut votes) = (&text[self.span.bytes..], 0, [0; 3]);
        while rows < MAX_ROWS_SEARCHED
            && !rest.is_empty()
            && let Ok(row) = splitter.split(rest, is_whole_file)
        {
            if !splitter.is_blank(rest) {
                let width = splitter.width();
                rows += 1;
                votes[0] += usize::from(width + 1 == own && ends_with_delimiter);
                votes[1] += usize::from(width == own);
                votes[2] += usize::from(width == own + 1 && splitter.is_empty(rest, own));
            }
            rest = &rest[row.bytes..];
        }
        let most = votes.iter().position(|&votes| 2 * votes > rows);
        most.map(|place| own - 1 + place).or((2 * votes[1] >= rows).then_some(own))
    }

    /// The cells that spell `column` exactly or, failing that, but for letter case and outer spaces.
    fn places(&self, column: &str) -> Vec<usize> {
        let matching = |is_same: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.names.len()).filter(|&index| is_same(&self.names[index])).collect()
        };
        let exact = matching(&|name| name == column);
        if !exact.is_empty() {
            return exact;
        }
        matching(&|name| is_like(name, column))
    }

    fn place(&self, path: &Path, column: &str, source: &RowSource) -> Result<usize> {
        let problem = match self.places(column)[..] {
            [index] => return Ok(index),
            [index, ..] if source.takes_first_column => return Ok(index),
            [] => "no column",
            _ => "more than one column",
        };
        let names = list_names(self.names.iter().map(String::as_str));
        let message = format!("{} has {problem} {column:?}", path.display());
        Err(Error::new(ErrorKind::Input, message).with_hint(format!("its columns are {names}")))
    }
}
