mod choices;
mod folders;
mod parallel;
mod saved;
mod spellings;

use std::fs;
use std::path::Path;

use super::input::BATCH_BYTES;
use super::syntax::{MAX_DEPTH, MAX_FIELDS, MAX_ROW_BYTES};
use super::*;
use crate::SourceBatch;

fn source(path: &Path) -> RowSource {
    RowSource::new([path], ["key", "value"])
}

/// Each row as `line:key|value`, `line:!problem` or with `@seconds`, and the position just after it.
fn read_from(source: &RowSource, saved: Option<Split>) -> Result<Vec<(String, Split)>> {
    let mut split = source.plan(saved.map(|saved| vec![saved]))?.remove(0);
    let start = split.files().next().unwrap().clone();
    let open = OpenFile::open(start.path())?;
    let mut input = Input::open(start, open, source, &|| Ok(()))?;
    let (mut batch, mut rows) = (RowBatch::default(), Vec::new());
    while !input.position.finished {
        input.fill(&mut batch)?;
        for index in 0..batch.count() {
            let (row, mut after) = (batch.record(index), split.clone());
            batch.advance(&mut after, index + 1);
            let text = match (row.problem(), row.time_ms()) {
                (Some(problem), _) => format!("!{problem}"),
                (_, Some(ms)) => {
                    format!("@{}{}", ms / 1000, if row.is_late() { " late" } else { "" })
                }
                _ => format!("{}|{}", row.get(0), row.get(1)),
            };
            rows.push((format!("{}:{text}", row.line()), after));
        }
        batch.advance(&mut split, batch.count());
    }
    Ok(rows)
}

fn texts(rows: Vec<(String, Split)>) -> Vec<String> {
    rows.into_iter().map(|(text, _)| text).collect()
}

fn read(content: impl AsRef<[u8]>) -> Result<Vec<String>> {
    read_with(content, source)
}

/// Reads `content` keeping bad rows, and checks that a resume after each row gives the rest.
fn read_with(
    content: impl AsRef<[u8]>,
    source: impl Fn(&Path) -> RowSource,
) -> Result<Vec<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let source = source(file.path()).keep_bad_rows(true);
    let rows = read_from(&source, None)?;
    let all = texts(rows.clone());
    for (index, (_, position)) in rows.into_iter().enumerate() {
        assert_eq!(texts(read_from(&source, Some(position))?), all[index + 1..]);
    }
    Ok(all)
}

fn refusal(content: impl AsRef<[u8]>) -> String {
    let error = read(content).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input);
    format!("{error}; {}", error.hint().unwrap())
}

#[test]
fn csv_resumes_after_every_row_of_an_awkward_file() {
    let content = "\u{FEFF}value,x,key\r\n1,,\"a\r\nb\"\r\n\r\n2,\"\n\",\"say \"\"é\"\"\"\n,,\n\
                   3,5\" disk,\r4,, d \r\n5,,\"\"";
    assert_eq!(read(content).unwrap(), ["2:a\r\nb|1", "5:say \"é\"|2", "8:|3", "9: d |4", "10:|5"]);
}

#[test]
fn json_resumes_after_every_row_and_keeps_values_as_typed() {
    let content = "\u{FEFF}{\"key\":\"a\\n\\u00e9\",\"value\":1.50}\r\n\n{\"x\":{\"key\":1}}\n\
                   {\"value\":[1, 2],\"k\\u0065y\":null}\n{\"key\":007}\n{\"key\":true}";
    let rows = read(content).unwrap();
    let bad = "5:!invalid JSON at byte 9: invalid number";
    assert_eq!(rows, ["1:a\né|1.50", "3:|", "4:|[1, 2]", bad, "6:true|"]);
}

#[test]
fn the_header_decides_the_delimiter_and_may_follow_a_title() {
    for (content, row) in [
        ("key;value\na,b;1\n", "2:a,b|1"),
        ("key\tvalue\na\t1\n", "2:a|1"),
        ("\"key\"|\"value\"\na|1\n", "2:a|1"),
        ("value, key\n1, \"a, b\"\n", "2:a, b|1"),
        (" KEY ,Value\na,1\n", "2:a|1"),
        ("Key,key,value\nA,a,1\n", "2:a|1"),
        ("Exported,today\n\nkey,value\na,1\n\"\",\"\"\nkey,value\n", "4:a|1"),
        ("Sales, north, 2024\nkey,value\na,1\n", "3:a|1"),
        ("sep=;\nkey;value\na;1\n", "3:a|1"),
        ("Sales by key,\n\nkey,value\na,1\n", "4:a|1"),
    ] {
        assert_eq!(read(content).unwrap(), [row], "{content:?}");
    }
}

#[test]
fn files_without_rows_are_empty() {
    for content in ["", "\u{FEFF}", " \n\n", "key,value", "key,value\n\n"] {
        assert!(read(content).unwrap().is_empty());
    }
}

#[test]
fn a_row_is_the_same_wherever_a_batch_ends_inside_it() {
    let row = "\"a\"\"\r\nb\" ,7\r\n";
    for overlap in 0..=row.len() {
        let filler = "x".repeat(BATCH_BYTES - overlap - ",0\n".len());
        let rows = read(format!("key,value\n{filler},0\n{row}c,8")).unwrap();
        assert_eq!(rows[1..], ["3:a\"\r\nb|7", "5:c|8"]);
    }
}

#[test]
fn bad_rows_are_marked_and_leave_their_neighbours_alone() {
    let rows = read(b"value,key\n1\n1,a,b\n1,\"a\"b\n\xE9\xE9\xE9,a\n2,ok\n").unwrap();
    let causes =
        ["2:!the row has 1 field,", "3:!the row has 3", "4:!text follows", "5:!\"���\" is damaged"];
    assert!(rows.iter().zip(causes).all(|(row, cause)| row.starts_with(cause)), "{rows:?}");
    assert_eq!(rows[4], "6:ok|2");
    let rows = read("{\"key\":1,\"value\":2,\"key\":3}\n[1]\n{\"key\":\n{} {}\n").unwrap();
    let causes = ["1:!the object has", "2:!the line is not", "3:!the line ends", "4:!invalid"];
    assert!(rows.iter().zip(causes).all(|(row, cause)| row.starts_with(cause)), "{rows:?}");
    assert_eq!(rows.len(), 4);
}

#[test]
fn an_unclosed_quote_is_reported_where_it_opened() {
    assert!(refusal("key,value\n\"a\nb\",\"1\nc,2\n").contains("line 3: a quote is never closed"));
    assert!(refusal("key,value\na,1\n\"b,2\n\"c\",3\n").contains("line 3: a quote opens here"));
}

#[test]
fn a_missing_or_repeated_column_is_refused_with_those_that_exist() {
    let message = refusal("key;price\na;1\n");
    assert!(
        message.ends_with("no column \"value\"; its columns are \"key\", \"price\""),
        "{message}"
    );
    assert!(refusal("key,value,value\n").contains("more than one column \"value\""));
    assert!(refusal("{\"key\":1}\n{\"price\":2}\n").ends_with("are \"key\", \"price\""));
    assert!(refusal("a,b\nkey,1\n").contains("no column \"key\""));
    let one_column = read_with("a,b\nkey,value\n", |path| RowSource::new([path], ["key"]));
    assert!(one_column.unwrap_err().to_string().contains("no column \"key\""));
}

#[test]
fn other_formats_are_named() {
    assert!(refusal(b"\xFF\xFE\0\0k\0\0\0").contains("UTF-32"));
    assert!(refusal(b"\xFD7zXZ\0").contains("compressed"));
    assert!(refusal(b"PK\x03\x04").contains("workbook"));
}

#[test]
fn each_limit_admits_its_figure_and_refuses_one_more() {
    let long = |bytes| format!("key,value\n{},1\nb,2\n", "a".repeat(bytes - ",1".len()));
    assert_eq!(read(long(MAX_ROW_BYTES)).unwrap().len(), 2);
    assert!(refusal(long(MAX_ROW_BYTES + 1)).contains("line 2: the row is longer than 16 MiB"));
    let json = format!("{{\"x\":1}}\n{{\"x\":\"{}", "a".repeat(MAX_ROW_BYTES));
    assert!(refusal(json).contains("line 2: the row is longer than 16 MiB"));

    let wide = |fields| format!("key,value{0}\na,1{0}\n", ",".repeat(fields - 2));
    assert_eq!(read(wide(MAX_FIELDS)).unwrap(), ["2:a|1"]);
    assert!(refusal(wide(MAX_FIELDS + 1)).contains("more than 65536 fields"));

    let deep = |depth: usize| {
        let (open, close) = ("[".repeat(depth - 1), "]".repeat(depth - 1));
        read(format!("{{\"key\":1,\"value\":2,\"x\":{open}\"[\\\"[\"{close}}}")).unwrap()
    };
    assert_eq!(deep(MAX_DEPTH), ["1:1|2"]);
    for depth in [MAX_DEPTH + 1, 1_000_000] {
        assert_eq!(deep(depth), ["1:!the JSON nests more than 128 deep"]);
    }
}

#[test]
fn only_a_change_under_the_position_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let source = source(file.path());
    fs::write(&file, "key,value\na,1\nb,2\n").unwrap();
    let rows = read_from(&source, None).unwrap();
    let resume = |content: &str, after: usize| {
        fs::write(&file, content).unwrap();
        read_from(&source, Some(rows[after].1.clone())).map(texts).map_err(|error| error.kind())
    };
    assert_eq!(resume("key,value\na,1\nc,33\nd,4", 0).unwrap(), ["3:c|33", "4:d|4"]);
    assert_eq!(resume("key,value\na,9\nb,2\n", 0), Err(ErrorKind::Mismatch));
    assert_eq!(resume("key,value\na,1", 0), Err(ErrorKind::Mismatch));
    assert_eq!(resume("key,value\na,1\nb,2\n", 1), Ok(Vec::new()));
    assert_eq!(resume("key,value\na,1\nb,2\nc,3\n", 1), Err(ErrorKind::Mismatch));
}

#[test]
fn inputs_may_be_reordered_and_respelled_but_not_added_or_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let plan = |names: &[&str], saved| {
        let files: Vec<_> = names.iter().map(|name| folder.path().join(name)).collect();
        RowSource::new(files, ["key"]).plan(saved)
    };
    for name in ["a", "b", "c"] {
        fs::write(folder.path().join(name), "key\n").unwrap();
    }
    let saved = Some(plan(&["a", "b"], None).unwrap());
    plan(&["b", "./a"], saved.clone()).unwrap();
    assert_eq!(plan(&["a", "b", "b"], saved.clone()).unwrap().len(), 2);
    for names in [&["a"][..], &["a", "b", "c"], &["a", "c"]] {
        assert_eq!(plan(names, saved.clone()).unwrap_err().kind(), ErrorKind::Mismatch);
    }
}
