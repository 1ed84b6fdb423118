//! Catches a mistyped column in JSON Lines, which has no header: any row may lack a member, but
//! some row must have it. The search ends as soon as every column has been seen.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use super::json::{for_each_member, nested, quote_non_finite};
use super::{MAX_ROW_BYTES, is_like, list_names};
use crate::rows::RowSource;
use crate::rows::open_file::OpenFile;
use crate::rows::text::{Text, read_error};
use crate::rows::value::western;
use resurge_core::{Error, ErrorKind, Result};

/// Bounds the memory taken by objects whose member names are data.
const MAX_NAMES_KEPT: usize = 1000;

pub(crate) fn check(files: &[&Path], source: &RowSource) -> Result<()> {
    let mut missing: Vec<&String> = source.columns.iter().map(|it| &it.name).collect();
    let mut seen = BTreeSet::new();
    for path in files {
        if !missing.is_empty() {
            let text = Text::open(&OpenFile::open(path)?, source.encoding)?;
            search(text, &mut missing, &mut seen).map_err(|cause| read_error(path, cause))?;
        }
    }
    // If the files hold no object at all, there are no names to suggest. Reading reports any bad
    // line.
    let Some(column) = missing.first() else { return Ok(()) };
    if seen.is_empty() {
        return Ok(());
    }
    let others = if files.len() > 1 { " or of the other JSON inputs" } else { "" };
    let message = format!("no row of {}{others} has a column {column:?}", files[0].display());
    let names = list_names(seen.iter().map(String::as_str));
    Err(Error::new(ErrorKind::Input, message).with_hint(format!("its columns are {names}")))
}

fn search(text: Text, missing: &mut Vec<&String>, seen: &mut BTreeSet<String>) -> io::Result<()> {
    let mut reader = BufReader::new(text);
    let mut line = Vec::new();
    while !missing.is_empty()
        && reader.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut line)? > 0
    {
        // Reading will refuse this overlong line, so do not search the rest of the input first.
        if line.len() > MAX_ROW_BYTES && !line.ends_with(b"\n") {
            missing.clear();
            break;
        }
        let text = western::decode_any(&line);
        let text = quote_non_finite(text.trim_start_matches(['\u{FEFF}', '\0']));
        let outcome = for_each_member(&text, |name, value| {
            missing
                .retain(|column| !is_like(name, column) && nested(column, name, value).is_none());
            if seen.len() < MAX_NAMES_KEPT && !seen.contains(name) {
                seen.insert(name.to_owned());
            }
        });
        // The columns may be in the part that cannot be read. Reading will report this line.
        if outcome.is_err() && text.trim_start().starts_with('{') {
            missing.retain(|column| !text.contains(&format!("\"{column}\"")));
        }
        line.clear();
    }
    Ok(())
}
