//! Files as people and programs really save them.

use std::sync::Mutex;

use std::sync::mpsc;

use super::*;

/// The rows, and every notice on a line of its own.
fn noting(content: &str, source: impl Fn(&Path) -> RowSource) -> (Vec<String>, String) {
    let told = Arc::new(Mutex::new(String::new()));
    let listening = |path: &Path| {
        let told = Arc::clone(&told);
        source(path).on_notice(move |text| told.lock().unwrap().extend([text, "\n"]))
    };
    let rows = read_with(content, listening).unwrap();
    (rows, told.lock().unwrap().clone())
}

fn amounts(path: &Path) -> RowSource {
    RowSource::new([path], ["key"]).numbers(["value"])
}

#[test]
fn stray_quotes_do_not_swallow_rows_in_silence() {
    let tsv = "key\tvalue\n\"Open ended\t1\nb\t2\nvinyl 12\"\t3\n";
    assert!(
        refusal(tsv).contains("line 2: a quote opens here") && refusal(tsv).contains("--quote")
    );
    let with = |quotes| read_with(tsv, |path| source(path).quoting(quotes)).unwrap();
    assert_eq!(with(Quoting::None), ["2:\"Open ended|1", "3:b|2", "4:vinyl 12\"|3"]);
    assert_eq!(with(Quoting::Double), ["2:Open ended\t1\nb\t2\nvinyl 12|3"]);
    assert_eq!(read("key\tvalue\na\t\"two\nlines\"\n").unwrap(), ["2:a|two\nlines"]);
    let (rows, told) = noting(&tsv.replace('\t', ","), source);
    assert!(rows.len() == 1 && told.contains("line 2 opens a quote"), "{told}");
    let (_, told) = noting("key,value\n\"Open ended,1\nb,x,2\nvinyl 12\",3\n", source);
    assert!(told.contains("line 2 opens a quote"), "{told}");
}

#[test]
fn with_no_column_chosen_a_header_that_looks_like_data_gets_a_note() {
    let lines = |content: &str| {
        let (file, (tell, told)) = (tempfile::NamedTempFile::new().unwrap(), mpsc::channel());
        fs::write(&file, content).unwrap();
        let source = RowSource::new([file.path()], [""; 0]);
        let source = source.on_notice(move |text| tell.send(text.to_owned()).unwrap());
        (read_from(&source, None).unwrap().len(), String::from_iter(told.try_iter()))
    };
    assert_eq!(lines("sep=;\nk;v\na;1\nb;2\n"), (2, String::new()));
    let (rows, told) = lines("a,1\nb,2\n");
    assert!(rows == 1 && told.contains("line 1 has a number, but is the header"), "{told}");
}

#[test]
fn a_csv_file_may_begin_with_a_brace() {
    let file = tempfile::Builder::new().suffix(".csv").tempfile().unwrap();
    for content in ["{id},key,value\n7,a,1\n", "\n{ \"key\": \"a\", \"value\": 1}\n"] {
        fs::write(&file, content).unwrap();
        assert_eq!(texts(read_from(&source(file.path()), None).unwrap()), ["2:a|1"]);
    }
}

#[test]
fn nul_bytes_are_skipped_before_a_row_and_named_inside_one() {
    let nuls = "\0".repeat(64);
    let (rows, told) = noting(&format!("key,value\n{nuls}a,1\nb{nuls}c,2\n{nuls}"), source);
    assert!(rows.len() == 2 && rows[0] == "2:a|1" && rows[1].contains("NUL"), "{rows:?}");
    assert!(told.contains("line 2 begins with NUL"), "{told}");
    let json = format!("{nuls}{{\"key\":1,\"value\":2}}\n{nuls}{{\"key\":3}}\n");
    assert_eq!(read(json).unwrap(), ["1:1|2", "2:3|"]);
}

#[test]
fn a_delimiter_may_end_only_the_rows_or_only_the_header() {
    for content in ["key,value\na,1,\nb,2,\n", "key,value,\na,1\nb,2\n", "key;value\na;1;\nb;2;"] {
        assert_eq!(read(content).unwrap(), ["2:a|1", "3:b|2"], "{content:?}");
    }
    // One such row among whole ones has more likely been shifted by a comma in its text.
    assert!(read("key,value\na,1\nb,c,\nd,2\n").unwrap()[1].contains("3 fields"));
    assert!(read("key,value\na,1,\nb,c,3\nd,2,\n").unwrap()[1].contains("3 fields"));
}

#[test]
fn nan_in_json_matters_only_where_it_is_summed() {
    let json = "{\"key\":\"NaN \\\" NaN\",\"value\":2,\"z\":[NaN,-Infinity]}\n{\"value\":NaN}";
    let rows = read_with(json, amounts).unwrap();
    assert!(rows[0] == "1:NaN \" NaN|2" && rows[1].contains("\"NaN\" in column"), "{rows:?}");
}

#[test]
fn a_dotted_column_is_nested_unless_a_member_has_that_very_name() {
    let json = "{\"a\":{\"b\":{\"c\":\"deep\"}},\"v\":{\"n\":1}}\n{\"a\":{\"b\":{\"c\":1}},\"a.b.c\":\"top\"}\n\
                {\"a\":{\"b.c\":\"dotted\"}}\n{\"a\":[1]}\n{\"v\":{\"n\":1,\"n\":2}}";
    let rows = read_with(json, |path| RowSource::new([path], ["a.b.c"]).numbers(["v.n"])).unwrap();
    assert_eq!(rows, ["1:deep|1", "2:top|", "3:dotted|", "4:|", "5:!the object has \"v.n\" twice"]);
}

#[test]
fn amounts_lose_their_currency_and_brackets() {
    let read = |values: &[&str]| {
        let rows = read_with(format!("key\tvalue\na\t{}", values.join("\na\t")), amounts).unwrap();
        Vec::from_iter(rows.iter().map(|row| row[2..].trim_start_matches("a|").to_owned()))
    };
    let dollars = ["$1,234", "$12.50", "(7.25)", "-$3", "$-3", "($4)", "$ (4)", "5 USD", "6"];
    assert_eq!(read(&dollars[..8]), ["1234", "12.50", "-7.25", "-3", "-3", "-4", "-4", "5"]);
    assert_eq!(read(&["12,50 €", "-1.000\u{A0}€", "EUR 2"]), ["12.50", "-1000", "2"]);
    assert!(read(&["1", "$1", "2 €"])[2].contains("is in €, but the column's first currency is $"));
    assert!(read(&["(-1)", "$", "$$1", "5 kg"]).iter().all(|row| row.contains("not a number")));
}

#[test]
fn two_files_may_not_have_two_currencies() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a"), "key,value\na,$1\n").unwrap();
    fs::write(folder.path().join("b"), "key,value\na,£1\n").unwrap();
    let source = amounts(folder.path());
    let mut outcomes = ["a", "b"].into_iter().map(|name| {
        read_from(&RowSource { inputs: vec![folder.path().join(name)], ..source.clone() }, None)
    });
    assert!(outcomes.next().unwrap().is_ok());
    assert!(outcomes.next().unwrap().unwrap_err().to_string().contains("two currencies"));
}

#[test]
fn a_row_far_ahead_gets_a_warning_or_is_bad() {
    let content = "key,time\na,2024-01-01\na,2999-01-01\na,2024-01-02\n";
    let timed = |path: &Path| RowSource::new([path], ["key"]).time("time").lateness(Duration::ZERO);
    let (rows, told) = noting(content, timed);
    assert!(rows[2].ends_with("late") && told.contains("line 3: 2999"), "{told}");
    let limited = |path: &Path| timed(path).max_jump(Duration::from_secs(86_400));
    let rows = read_with(content, limited).unwrap();
    assert!(rows[1].contains("--max-jump") && rows[2] == "4:@1704153600", "{rows:?}");
    assert!(read_with("key,time\na,2999-01-01\n", limited).unwrap()[0].contains("the present"));
}

#[test]
fn with_no_column_chosen_the_header_is_told_by_its_shape() {
    for content in [
        "k,v\na,1\nb,2\n",
        "k\na\nb\n",
        "k;v\na;1,5\nb;2\n",
        "Sales\n\nk,v\na,1\nb,2\n",
        "Sales, north\nk,v,w\na,1,1\nb,2,2\n",
        "Sales,,\nk,v,w\na,1,1\nb,2,2\n",
        "{}\n{\"k\":1}\n",
    ] {
        let rows = read_with(content, |path| RowSource::new([path], [""; 0])).unwrap();
        assert!(
            rows.len() == 2 && rows.iter().all(|row| row.ends_with(":|")),
            "{content:?} {rows:?}"
        );
    }
}
