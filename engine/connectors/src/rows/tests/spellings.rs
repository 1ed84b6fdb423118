//! The same table, saved in other encodings and with other conventions.

use std::io::Write;
use std::sync::{Arc, Mutex};

use flate2::Compression;
use flate2::write::GzEncoder;

use super::*;

const TABLE: &str = "key,value\r\nCafé,1\r\n\"Größe\r\n€\",2";
const ROWS: [&str; 2] = ["2:Café|1", "3:Größe\r\n€|2"];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}

fn numbers(path: &Path) -> RowSource {
    RowSource::new([path], ["key"]).numbers(["value"])
}

fn times(path: &Path) -> RowSource {
    RowSource::new([path], ["key"]).time("value")
}

/// The second column of a file with these values, or what is wrong with each.
fn values(delimiter: char, values: &[&str], source: impl Fn(&Path) -> RowSource) -> Vec<String> {
    let rows: String = values.iter().map(|value| format!("a{delimiter}\"{value}\"\n")).collect();
    let rows = read_with(format!("key{delimiter}value\n{rows}"), source).unwrap();
    rows.iter().map(|row| row.split_once(':').unwrap().1.trim_start_matches("a|").into()).collect()
}

#[test]
fn every_encoding_resumes_after_every_row_gzipped_or_not() {
    let marked = format!("\u{FEFF}{TABLE}");
    for bytes in [
        TABLE.into(),
        encoding_rs::WINDOWS_1252.encode(TABLE).0.into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(TABLE, u16::to_le_bytes),
        utf16(TABLE, u16::to_be_bytes),
    ] {
        assert_eq!(read(&bytes).unwrap(), ROWS);
        let (front, back) = bytes.split_at(15);
        assert_eq!(read([gzip(front), gzip(back)].concat()).unwrap(), ROWS);
    }
    let json = utf16("\u{FEFF}{\"Key \":\"é😀\",\"value\":1}\r\n", u16::to_le_bytes);
    assert_eq!(read(gzip(&json)).unwrap(), ["1:é😀|1"]);
}

#[test]
fn decoded_text_resumes_far_beyond_the_head() {
    let row = |number| format!("{},{number}\n", "é".repeat(100_000));
    let table = format!("key,value\n{}", (0..12).map(row).collect::<String>());
    let plain = read(&table).unwrap();
    assert_eq!(plain.len(), 12);
    assert!(read(gzip(&utf16(&table, u16::to_le_bytes))).unwrap() == plain);
}

#[test]
fn an_encoding_that_cannot_be_told_is_a_bad_row_until_it_is_named() {
    let cyrillic = encoding_rs::WINDOWS_1251.encode("key,value\nМосква,1\n").0;
    assert!(read(&cyrillic).unwrap()[0].contains("--encoding"));
    let named = read_with(&cyrillic, |path| source(path).encoding("windows-1251").unwrap());
    assert_eq!(named.unwrap(), ["2:Москва|1"]);
    // Neither a file that has shown itself to be UTF-8 nor broken UTF-16 is read as Windows-1252.
    assert!(read(b"key,value\n\xC3\xA9,1\nCaf\xE9,2\n").unwrap()[1].contains("damaged"));
    let halves =
        [utf16("key,value\n", u16::to_le_bytes), vec![0, 0xD8], utf16(",1\nb,2", u16::to_le_bytes)];
    let rows = read(halves.concat()).unwrap();
    assert!(rows[0].contains("damaged") && rows[1] == "3:b|2", "{rows:?}");
}

#[test]
fn a_cut_or_damaged_gzip_file_is_refused() {
    let mut bytes = gzip(TABLE.as_bytes());
    let end = bytes.len();
    assert!(refusal(&bytes[..end - 9]).contains("incomplete gzip"));
    bytes[end - 6] ^= 1;
    assert!(refusal(&bytes).contains("damaged or incomplete gzip"));
}

#[test]
fn a_files_own_numbers_tell_its_decimal_mark() {
    assert_eq!(
        values(';', &["1,234", "1.234", "NA", "12,5"], numbers),
        ["1.234", "1234", "", "12.5"]
    );
    assert_eq!(values(';', &["1,234", "1.234", "0.5"], numbers), ["1234", "1.234", "0.5"]);
    assert_eq!(values(',', &["1.234", " 7 "], numbers), ["1.234", "7"]);
    assert_eq!(values(',', &["1.234", "2,5"], numbers), ["1234", "2.5"]);
    assert!(values(';', &["1,5", "2.5"], numbers)[1].contains("has a decimal point, but"));
}

#[test]
fn the_search_for_a_decimal_mark_counts_from_the_first_number_in_doubt() {
    let read = |parts: &[&str]| {
        let gap = "\n".repeat(2 * syntax::HEAD_BYTES);
        let rows = read_with(format!("key\tvalue\n{}", parts.join(&gap)), numbers).unwrap();
        rows.iter().map(|row| row.split_once(':').unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(read(&["a\t7", "a\t1.234\na\t2,5"]), ["a|7", "a|1234", "a|2.5"]);
    assert_eq!(read(&["a\t1,234", "a\t2.5"]), ["a|1234", "a|2.5"]);
    // Once a point has been presumed, a comma must not pass in silence.
    let rows = read(&["a\t1.234", "a\t2,5"]);
    assert!(rows[0] == "a|1.234" && rows[1].contains("has a decimal comma, but"), "{rows:?}");
}

#[test]
fn a_field_tells_a_files_habit_though_an_earlier_one_in_its_row_is_in_doubt() {
    let rows = read_with("key,value,x\na,\"1,234\",0.5\n", |path| numbers(path).numbers(["x"]));
    assert_eq!(rows.unwrap(), ["2:a|1234"]);
    let content = "key;value;time\na;2,5;02/01/1970\na;1,234;13/01/1970\n";
    let rows = read_with(content, |path| numbers(path).time("time")).unwrap();
    assert_eq!(rows, ["2:@86400", "3:@1036800"]);
}

#[test]
fn a_number_that_the_file_does_not_settle_names_the_flag() {
    for (delimiter, text) in [(',', "1,234"), (';', "1,234"), (';', "1.234")] {
        assert!(values(delimiter, &[text, "5"], numbers)[0].contains("--decimal comma"));
    }
    let with_comma = |path: &Path| numbers(path).decimal_mark(DecimalMark::Comma);
    assert_eq!(values(',', &["1,234"], with_comma), ["1.234"]);
    let json = "{\"key\":1,\"value\":1.234}\n{\"key\":1,\"value\":\"1.234\"}";
    assert_eq!(read_with(json, with_comma).unwrap(), ["1:1|1.234", "2:1|1234"]);
}

#[test]
fn a_files_own_dates_tell_their_order_however_far_down() {
    let (january_2, february_1) = ("@86400", "@2678400");
    assert_eq!(values(',', &["02/01/1970", "13/01/1970"], times)[0], january_2);
    assert_eq!(values(',', &["02/01/1970", "01/13/1970"], times)[0], february_1);
    assert!(values(',', &["02/01/1970"], times)[0].contains("--time-format day-first"));
    assert!(values(',', &["13/01/1970", "01/13/1970"], times)[1].contains("another order"));
    let month_first = |path: &Path| times(path).time_format(TimeFormat::MonthFirst);
    assert_eq!(values(',', &["02/01/1970"], month_first), [february_1]);

    let blank = "\n".repeat(2 * syntax::HEAD_BYTES);
    let rows = read_with(format!("key,value\na,02/01/1970\n{blank}a,13/01/1970"), times).unwrap();
    assert_eq!(rows[0], format!("2:{january_2}"));
}

#[test]
fn a_row_is_late_by_its_own_file_wherever_reading_resumes() {
    let source = |path: &Path| {
        times(path).time_format(TimeFormat::Seconds).lateness(Duration::from_secs(10))
    };
    let rows = values(',', &["50", "40", "39", "100", "89", "90"], source);
    assert_eq!(rows, ["@50", "@40", "@39 late", "@100", "@89 late", "@90"]);
    assert!(values(',', &[""], source)[0].contains("every row needs one"));
}

#[test]
fn what_was_assumed_is_told_once() {
    let told = Arc::new(Mutex::new(Vec::new()));
    let source = |path: &Path| {
        let told = Arc::clone(&told);
        times(path).on_notice(move |text| told.lock().unwrap().push(text.to_owned()))
    };
    read_with(b"key,value\nCaf\xE9,2024-03-04\nTh\xE9,2024-03-05\nTotal,2024-03-06\n", source)
        .unwrap();
    let told = told.lock().unwrap();
    assert_eq!(told.len(), 3, "{told:?}");
    let topics = ["Windows-1252", "read as UTC", "line 4 looks like a row of totals"];
    assert!(told.iter().zip(topics).all(|(text, topic)| text.contains(topic)), "{told:?}");
}
