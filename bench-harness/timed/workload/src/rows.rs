//! The user's file as whole rows, each with the text of its key.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Take};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use resurge_cli::{Failure, Result, interrupt};
use serde_json::{Map, Value};

const MAX_ROW_BYTES: u64 = 64 << 20;

/// The open file. Its limit is renewed for each row, so that a stray quote cannot draw a whole file
/// into memory.
type Input = Take<BufReader<Box<dyn Read>>>;

pub(crate) struct Rows<'a> {
    path: &'a Path,
    column: &'a str,
    format: Format,
}

enum Format {
    Delimited { reader: Box<csv::Reader<Input>>, delimiter: u8, key_index: usize },
    JsonLines(Input),
}

impl<'a> Rows<'a> {
    /// The file's name tells its format: `.jsonl`, `.ndjson`, `.json`, `.tsv`, or else CSV.
    pub(crate) fn open(path: &'a Path, column: &'a str) -> Result<Self> {
        let failed = |cause| Failure::io("open", path, cause);
        if !path.metadata().map_err(failed)?.is_file() {
            return Err(Failure::new(format!("{} is not a regular file", path.display())));
        }
        let file = File::open(path).map_err(failed)?;
        let name = path.to_string_lossy().to_lowercase();
        let (name, file): (_, Box<dyn Read>) = match name.strip_suffix(".gz") {
            Some(name) => (name, Box::new(MultiGzDecoder::new(file))),
            None => (&name, Box::new(file)),
        };
        let input = BufReader::new(file).take(MAX_ROW_BYTES);
        let format = match name.rsplit('.').next() {
            Some("jsonl" | "ndjson" | "json") => Format::JsonLines(input),
            Some("tsv") => delimited(path, column, input, b'\t')?,
            _ => delimited(path, column, input, b',')?,
        };
        Ok(Self { path, column, format })
    }

    /// Calls `visit` with each row's key and bytes. A CSV row's bytes are its fields, unquoted.
    pub(crate) fn for_each(
        mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut fields, mut row) = (csv::ByteRecord::new(), Vec::new());
        let (mut line, mut key_found) = (0, false);
        loop {
            interrupt::check()?;
            match &mut self.format {
                Format::Delimited { reader, delimiter, key_index } => {
                    line = reader.position().line();
                    let read = reader.read_byte_record(&mut fields);
                    renew(reader.get_mut()).map_err(|cause| bad_row(self.path, line, cause))?;
                    if !read.map_err(|cause| bad_row(self.path, line, cause))? {
                        return Ok(());
                    }
                    visit(&fields[*key_index], &Vec::from_iter(&fields).join(&*delimiter))?;
                }
                Format::JsonLines(input) => {
                    line += 1;
                    row.clear();
                    let read = input.read_until(b'\n', &mut row);
                    renew(input).map_err(|cause| bad_row(self.path, line, cause))?;
                    if read.map_err(|cause| bad_row(self.path, line, cause))? == 0 {
                        return key_found.then_some(()).ok_or_else(|| self.no_such_member());
                    }
                    let row = row.trim_ascii();
                    if !row.is_empty() {
                        let key = member(row, self.column);
                        let key = key.map_err(|cause| bad_row(self.path, line, cause))?;
                        key_found |= key.is_some();
                        visit(key.unwrap_or_default().as_bytes(), row)?;
                    }
                }
            }
        }
    }

    fn no_such_member(&self) -> Failure {
        Failure::new(format!("no row of {} has a member {:?}", self.path.display(), self.column))
    }
}

fn delimited(path: &Path, column: &str, input: Input, delimiter: u8) -> Result<Format> {
    let mut builder = csv::ReaderBuilder::new();
    let mut reader = builder.delimiter(delimiter).quoting(delimiter == b',').from_reader(input);
    let names = reader.headers().map_err(|cause| bad_row(path, 1, cause))?;
    let key_index = names.iter().position(|name| name == column).ok_or_else(|| {
        Failure::new(format!("{} has no column {column:?}", path.display()))
            .with_hint(format!("--key with one of {:?}", Vec::from_iter(names)))
    })?;
    Ok(Format::Delimited { reader: Box::new(reader), delimiter, key_index })
}

fn member(row: &[u8], name: &str) -> serde_json::Result<Option<String>> {
    let mut members: Map<String, Value> = serde_json::from_slice(row)?;
    Ok(members.remove(name).map(|value| match value {
        Value::Null => String::new(),
        Value::String(text) => text,
        other => other.to_string(),
    }))
}

fn renew(input: &mut Input) -> Result<(), String> {
    if input.limit() == 0 {
        return Err(format!("the row is longer than {} MiB", MAX_ROW_BYTES >> 20));
    }
    input.set_limit(MAX_ROW_BYTES);
    Ok(())
}

fn bad_row(path: &Path, line: u64, cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("{}, line {line}: {cause}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(name: &str, text: &str) -> Result<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        let mut keys = Vec::new();
        Rows::open(&path, "k")?.for_each(|key, _| {
            keys.push(String::from_utf8_lossy(key).into_owned());
            Ok(())
        })?;
        Ok(keys)
    }

    #[test]
    fn keys_are_text_in_every_format() {
        assert_eq!(keys("a.csv", "\u{feff}k,v\n\"x,y\",1\n,2\n").unwrap(), ["x,y", ""]);
        assert_eq!(keys("a.tsv", "v\tk\n1\tx,y\n").unwrap(), ["x,y"]);
        assert_eq!(keys("a.jsonl", "{\"k\":\"x\"}\n\n{\"k\":7}\n{}").unwrap(), ["x", "7", ""]);
    }

    #[test]
    fn a_fault_names_its_line_or_the_columns_that_exist() {
        let error = |name, text| keys(name, text).unwrap_err().to_string();
        assert!(error("a.csv", "x,y\n1,2\n").ends_with(r#"one of ["x", "y"]"#));
        assert!(error("a.csv", "k,v\n1,2\n3\n").contains("a.csv, line 3: "));
        assert!(error("a.jsonl", "{\"k\":1}\n[]\n").contains("a.jsonl, line 2: "));
        assert!(error("a.jsonl", "{\"x\":1}\n").ends_with("has a member \"k\""));
    }
}
