//! What `run` computes and prints.

use std::io::Write;

use crate::workspace::{Workspace, assert_failed};

const SALES_CSV: &str = "shop,item,price\nb,tea,0.1\na,\"say \"\"é\"\"\",NA\nb,tea,0.2\n,007,-3\n";
const SALES_JSON: &str = r#"{"shop": "b", "item": "tea", "price": 0.1}
{"item": "say \"\u00e9\"", "shop": "a", "price": null}
{"shop": "b", "item": "tea", "price": "0.2", "other": [{"price": 9}]}
{"item": "007", "price": -3.0}
"#;

#[test]
fn csv_and_json_lines_give_the_same_exact_aggregates() {
    for (name, content) in [("in.csv", SALES_CSV), ("in.jsonl", SALES_JSON)] {
        let workspace = Workspace::with_files(&[(name, content)]);
        let aggregates = "count,sum:price,min:price,max:price,mean:price";
        workspace.succeed(&format!("run {name} --key shop,item --agg {aggregates} --out out"));
        assert_eq!(
            workspace.published("out"),
            [
                r#"{"shop":"","item":"007","count":1,"sum_price":-3,"min_price":-3,"max_price":-3,"mean_price":-3.0}"#,
                r#"{"shop":"a","item":"say \"é\"","count":1,"sum_price":null,"min_price":null,"max_price":null,"mean_price":null}"#,
                r#"{"shop":"b","item":"tea","count":2,"sum_price":0.3,"min_price":0.1,"max_price":0.2,"mean_price":0.15}"#,
            ]
        );
    }
}

#[test]
fn without_an_output_folder_a_sorted_table_is_printed_and_nothing_is_stored() {
    let workspace = Workspace::with_files(&[("in.csv", "k,v\nb,10\n\"a\n\u{1b}\",NA\nb,5\n")]);
    let table = workspace.succeed("run in.csv --key k --agg sum:v --emit updates");
    assert_eq!(table, "k          sum_v\na\\n\\u{1b}   null\nb             10\nb             15\n");
    assert_eq!(workspace.files("", true).len(), 1);
}

#[test]
fn a_very_long_key_stays_on_one_line_of_the_table() {
    let (key, padding) = ("x".repeat(70_000), " ".repeat(69_999));
    let workspace = Workspace::with_files(&[("in.csv", &format!("k\n{key}\n"))]);
    let table = workspace.succeed("run in.csv --key k");
    let lengths: Vec<_> = table.lines().map(str::len).collect();
    assert!(table == format!("k{padding}  count\n{key}      1\n"), "line lengths: {lengths:?}");
}

#[test]
fn fractions_from_many_files_add_up_the_same_at_any_parallelism() {
    let workspace = Workspace::with_files(&[]);
    let names = ["a.csv", "b.csv", "c.csv", "d.csv"];
    for (name, value) in names.iter().zip(["1e17", "0.1", "-1e17", "0.7"]) {
        workspace.write(name, &format!("k,v\n{}", format!("x,{value}\n").repeat(5000)));
    }
    for tasks in [1, 2, 5] {
        let flags = format!("--key k --agg sum:v,mean:v --parallelism {tasks} --out {tasks}");
        workspace.succeed(&format!("run {} {flags}", names.join(" ")));
        let published = workspace.published(&tasks.to_string());
        assert_eq!(published, [r#"{"k":"x","sum_v":4000,"mean_v":0.2}"#]);
    }
}

#[test]
fn a_key_larger_than_a_segment_arrives_whole() {
    let key = "é".repeat(100_000);
    let workspace = Workspace::with_files(&[("in.csv", &format!("k\n{key}\n{key}\n"))]);
    workspace.succeed("run in.csv --key k --out out");
    assert!(workspace.published("out") == [format!(r#"{{"k":"{key}","count":2}}"#)]);
}

#[test]
fn a_finished_job_run_again_changes_nothing() {
    let workspace = Workspace::with_files(&[("in.csv", SALES_CSV)]);
    workspace.succeed("run in.csv --key shop --out out");
    let before = workspace.files("out", true);
    // A file whose modification time alone is new does not count as changed.
    workspace.write("in.csv", SALES_CSV);
    let again = workspace.run("run in.csv --key shop --out out --parallelism 3");
    assert!(again.status.success());
    assert!(String::from_utf8(again.stderr).unwrap().contains("had already finished"));
    assert!(workspace.files("out", true) == before);
    assert_eq!(workspace.published("out").len(), 3);
    assert!(workspace.succeed("inspect out/.state --verify").contains("at the end"));
}

#[test]
fn inspect_shows_when_each_checkpoint_was_taken_and_what_it_holds() {
    let workspace = Workspace::with_files(&[("in.csv", SALES_CSV)]);
    let before = jiff::Timestamp::now().as_millisecond();
    workspace.succeed("run in.csv --key shop --out out");
    let newest = workspace.newest_checkpoint();
    let [began, completed] = ["began_ms", "completed_ms"].map(|it| newest[it].as_i64().unwrap());
    let times = [before, began, completed, jiff::Timestamp::now().as_millisecond()];
    assert!(times.is_sorted(), "{times:?}");
    let began = jiff::Timestamp::from_second(began / 1000).unwrap().to_string();
    let text = workspace.succeed("inspect out/.state");
    for phrase in [&*began, "\"totals\": 0 B in flight", "    state: { "] {
        assert!(text.contains(phrase), "{text}");
    }
}

#[test]
fn bad_rows_can_be_set_aside_with_file_line_and_cause() {
    let workspace = Workspace::with_files(&[("in.csv", "k,v\na,1\na,x\na\na,2\n")]);
    let job = "run in.csv --key k --agg count,sum:v --on-bad-row set-aside";
    let warnings = String::from_utf8(workspace.run(job).stderr).unwrap();
    assert!(warnings.contains("in.csv, line 3: ") && warnings.contains("in.csv, line 4: "));
    workspace.succeed(&format!("{job} --out out"));
    assert_eq!(workspace.published("out"), [r#"{"k":"a","count":2,"sum_v":3}"#]);
    assert_eq!(
        workspace.published("out/rejected"),
        [
            r#"{"file":"in.csv","line":3,"cause":"\"x\" in column \"v\" is not a number such as 12, -0.5 or 1e6"}"#,
            r#"{"file":"in.csv","line":4,"cause":"the row has 1 field, but the header has 2"}"#,
        ]
    );
}

#[test]
fn csv_output_has_a_header_in_each_part_and_no_formula() {
    let input = "k\tv\n=1+1\t-2\na,b\tNA\nbad\n";
    let workspace = Workspace::with_files(&[("in.tsv", input)]);
    let job = "run in.tsv --key k --agg sum:v --on-bad-row set-aside --parallelism 1 --out out";
    workspace.succeed(&format!("{job} --emit updates --format csv"));
    let text =
        |folder| String::from_utf8(workspace.parts(folder).into_values().flatten().collect());
    assert_eq!(text("out").unwrap(), "k,sum_v\n'=1+1,-2\n\"a,b\",\n");
    assert!(text("out/rejected").unwrap().starts_with("file,line,cause\nin.tsv,4,\"the row has"));
    assert!(workspace.parts("out").keys().all(|path| path.extension().unwrap() == "csv"));
}

#[test]
fn a_folder_of_mixed_files_is_read_without_the_output_inside_it() {
    let workspace = Workspace::with_files(&[
        ("a.csv", "Report\r\n\r\nShop ;Price\r\nb;1.000,5\r\n"),
        ("more/b.tsv", "price\tshop\n0.25\tb"),
        ("README.md", "# Sales"),
    ]);
    let file = std::fs::File::create(workspace.path("more/c.jsonl.gz")).unwrap();
    let mut encoder = flate2::write::GzEncoder::new(file, flate2::Compression::fast());
    encoder.write_all(br#"{"shop": "b", "price": 2}"#).unwrap();
    encoder.finish().unwrap();
    for _ in 0..2 {
        workspace.succeed("run . --key shop --agg count,sum:price --out out");
        assert_eq!(workspace.published("out"), [r#"{"shop":"b","count":3,"sum_price":1002.75}"#]);
    }
}

#[test]
fn an_ambiguous_number_stops_the_job_until_a_flag_settles_it() {
    let workspace = Workspace::with_files(&[("in.csv", "k;v\na;5\na;1,234\n")]);
    let job = "run in.csv --key k --agg sum:v --out out";
    assert_failed(&workspace.run(job), 1, &["in.csv, line 3", "1,234", "--decimal comma"]);
    workspace.succeed(&format!("{job} --decimal comma"));
    assert_eq!(workspace.published("out"), [r#"{"k":"a","sum_v":6.234}"#]);
}

#[test]
fn flags_that_make_no_sense_are_wrong_usage() {
    let workspace = Workspace::with_files(&[("in.csv", SALES_CSV)]);
    for (flags, word) in [
        ("--tail", "--follow"),
        ("--include [", "glob"),
        ("--time item --window 1.5w", "whole"),
        ("--time item --window 1d --window-zone Mars/Base", "time zone"),
        ("--key shop --agg median:price", "mean:COLUMN"),
        ("--key shop --agg sum", "sum:COLUMN"),
        ("--key count", "two output columns"),
        ("--key shop --state state", "--out"),
        ("--key shop --throttle 0", "at least 1"),
        ("--key shop --out s3://bucket/out", "local"),
        ("--key shop --window 1h", "--time"),
        ("--key shop --time item --window 1us", "milliseconds"),
        ("--key shop --time item --window 1h --time-zone Mars/Base", "time zone"),
        ("--key shop --time item --window 1h --follow --out out", "--lateness"),
        ("--key shop --encoding klingon", "windows-1252"),
    ] {
        assert_failed(&workspace.run(&format!("run in.csv {flags}")), 2, &[word]);
    }
}

#[test]
fn without_a_key_there_is_one_total_and_a_file_named_twice_counts_once() {
    let workspace =
        Workspace::with_files(&[("in/1.csv", "k,v\na,1\nb,2\n"), ("in/notes.txt", "x")]);
    let output = workspace.run("run in in/1.csv --agg count,sum:v --exclude *.txt --out out");
    assert!(String::from_utf8(output.stderr).unwrap().contains("1.csv is among the inputs twice"));
    assert_eq!(workspace.published("out"), [r#"{"count":2,"sum_v":3}"#]);
    assert_eq!(workspace.succeed("run in --include *.csv"), "count\n    2\n");
}

#[test]
fn quotes_choose_columns_whose_names_hold_commas() {
    let workspace = Workspace::with_files(&[("in.csv", "\"City,State\",\"Sum,EUR\"\nx,€2\n")]);
    workspace.succeed(r#"run in.csv --key "City,State" --agg count,sum:"Sum,EUR" --out out"#);
    assert_eq!(workspace.published("out"), [r#"{"City,State":"x","count":1,"sum_Sum,EUR":2}"#]);
}

#[test]
fn a_file_that_lacks_a_member_gets_a_note_and_no_name_is_printed_raw() {
    let files = [("in/1.jsonl", "{\"v\":1}\n"), ("in/\x1B[2J.jsonl", "{\"w\":1}\n")];
    let workspace = Workspace::with_files(&files);
    let said = || String::from_utf8(workspace.run("run in --agg sum:v").stderr).unwrap();
    assert!(said().contains(r#"note: no row at the start of in/\u{1b}[2J.jsonl has a column "v""#));
    workspace.write("in/\x1B[2J.jsonl", "{\"v\":\"x\"}\n");
    assert!(said().contains(r"error: in/\u{1b}[2J.jsonl, line 1"));
}

#[test]
fn a_large_file_gives_the_same_rows_and_lines_on_one_core_and_on_all() {
    let row = |line: usize| {
        format!("{},{},{:150}\n", line % 7, if line.is_multiple_of(9973) { "x" } else { "1" }, "")
    };
    let content = format!("k,v,filler\n{}", String::from_iter((2..50_000).map(row)));
    let workspace = Workspace::with_files(&[("in.csv", &content)]);
    for tasks in [1, 4] {
        let job = "run in.csv --agg sum:v --on-bad-row set-aside";
        workspace.succeed(&format!("{job} --parallelism {tasks} --out {tasks}"));
        assert_eq!(workspace.published(&tasks.to_string()), [r#"{"sum_v":49993}"#]);
    }
    assert!(workspace.published("4/rejected").iter().any(|row| row.contains(r#""line":49865"#)));
    assert_eq!(workspace.published("4/rejected"), workspace.published("1/rejected"));
}
