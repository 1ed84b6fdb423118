//! The user's file as whole rows, each with the text of its key.

use std::path::Path;

use resurge_cli::{Failure, Result, interrupt};
use resurge_connectors::WholeRows;

pub(crate) struct Rows(WholeRows);

impl Rows {
    pub(crate) fn open(path: &Path, column: &str) -> Result<Self> {
        if !path.metadata().map_err(|cause| Failure::io("open", path, cause))?.is_file() {
            return Err(Failure::new(format!("{} is not a regular file", path.display())));
        }
        WholeRows::open(path, column).map(Self).map_err(|error| {
            match error.hint().and_then(|hint| hint.strip_prefix("its columns are ")) {
                Some(names) => Failure::new(error.to_string())
                    .with_hint(format!("--key with one of [{names}]")),
                None => error.into(),
            }
        })
    }

    /// Calls `visit` with each row's key and bytes. A CSV row's bytes are its fields, unquoted.
    pub(crate) fn for_each(
        mut self,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (mut key, mut row) = (Vec::new(), Vec::new());
        while self.0.read(&mut key, &mut row)? {
            interrupt::check()?;
            visit(&key, &row)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row as its key, `=` and its bytes.
    fn rows(name: &str, content: impl AsRef<[u8]>) -> Result<Vec<String>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        let mut rows = Vec::new();
        Rows::open(&path, "k")?.for_each(|key, row| {
            rows.push(String::from_utf8_lossy(&[key, row].join(&b'=')).into_owned());
            Ok(())
        })?;
        Ok(rows)
    }

    fn keys(name: &str, text: &str) -> Result<Vec<String>> {
        Ok(rows(name, text)?.iter().map(|row| row.split('=').next().unwrap().into()).collect())
    }

    #[test]
    fn a_row_is_split_and_unquoted_but_not_interpreted() {
        let csv = b"k,v\n\"a\"\"b\",\"1\"2\n\n,\nk,v\n\xE9,\"\"\n";
        assert_eq!(
            rows("a.csv", csv).unwrap(),
            ["a\"b=a\"b,12", "=,", "k=k,v", "\u{FFFD}=\u{FFFD},"]
        );
        assert_eq!(rows("a.tsv", "k\tv\n\"a\t1\n").unwrap(), ["\"a=\"a\t1"]);
        assert_eq!(rows("a.jsonl", " {\"k\": 1} \r\n").unwrap(), ["1={\"k\": 1}"]);
    }

    #[test]
    fn the_content_tells_the_encoding_delimiter_and_header() {
        let utf16 = "\u{feff}Sales\r\n\r\nv;K\r\n1;é\r\n".encode_utf16().flat_map(u16::to_le_bytes);
        assert_eq!(rows("a.txt", Vec::from_iter(utf16)).unwrap(), ["é=1;é"]);
        assert_eq!(keys("a.log", &"{\"k\":\"x\"}\n".repeat(150_000)).unwrap(), vec!["x"; 150_000]);
    }

    #[test]
    fn keys_are_text_in_every_format() {
        assert_eq!(keys("a.csv", "\u{feff}k,v\n\"x,y\",1\n,2\n").unwrap(), ["x,y", ""]);
        assert_eq!(keys("a.csv", "k,k\nfirst,second\n").unwrap(), ["first"]);
        assert_eq!(keys("a.tsv", "v\tk\n1\tx,y\n").unwrap(), ["x,y"]);
        assert_eq!(keys("a.jsonl", "{\"k\":\"x\"}\n\n{\"k\":7}\n{}").unwrap(), ["x", "7", ""]);
    }

    #[test]
    fn a_fault_names_its_line_or_the_columns_that_exist() {
        let error = |name, text| keys(name, text).unwrap_err().to_string();
        assert!(error("a.csv", "x,y\n1,2\n").ends_with(r#"one of ["x", "y"]"#));
        assert!(error("a.csv", "k,v\n1,2\n3\n").contains("a.csv, line 3: "));
        assert!(error("a.jsonl", "{\"k\":1}\n[]\n").contains("a.jsonl, line 2: "));
        assert!(error("a.jsonl", "{\"x\":1}\n").contains("has a column \"k\""));
    }
}
