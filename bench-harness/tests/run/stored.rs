//! A job that an earlier release left must resume. Never change a sample, its flags or the input
//! that is generated for it: add one for a new version.

use std::fmt::Write;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::Value;

use crate::workspace::{MetricsServer, Workspace, has_data_in_flight, wait_until};

/// Each second has a row. The keys take turns, and have every form of value and of sum.
const SECONDS: Range<i64> = 0..12_000;
const KEYS: [&str; 4] = ["whole", "quarter", "missing", "huge"];
/// After the last second of each minute come a bad row and a late one.
const ROWS_PER_MINUTE: i64 = 62;
const FIRST_FILE: Range<i64> = 0..120;
/// What a followed job has seen of the second file when it is stopped.
const FOLLOWED: Range<i64> = FIRST_FILE.end..240;
const WINDOWS: &str = "--agg count,sum:v --on-bad-row set-aside --format csv --time t \
                       --time-format seconds --window 1m --lateness 10s --time-zone UTC";

struct Sample {
    name: &'static str,
    flags: &'static str,
    follows: bool,
    assert_output: fn(&Workspace),
}

const SAMPLES: [Sample; 4] = [
    Sample {
        name: "totals",
        flags: "--agg count,sum:v,min:v,max:v,mean:v --on-bad-row set-aside",
        follows: false,
        assert_output: assert_totals,
    },
    Sample { name: "windows", flags: WINDOWS, follows: false, assert_output: assert_windows },
    Sample {
        name: "followed-updates",
        flags: "--emit updates",
        follows: true,
        assert_output: assert_updates,
    },
    Sample {
        name: "followed-windows",
        flags: WINDOWS,
        follows: true,
        assert_output: assert_windows,
    },
];

fn csv(seconds: Range<i64>) -> String {
    let mut text = String::from("k,v,t\n");
    for second in seconds {
        let (turn, whole) = (second as usize, second.to_string());
        let values = [&*whole, "0.25", "", ["1e40", "1", "-1e40"][turn / 4 % 3]];
        writeln!(text, "{},{},{second}", KEYS[turn % 4], values[turn % 4]).unwrap();
        if second % 60 == 59 {
            writeln!(text, "bad,x,{second}\nlate,7,{}", second - 30).unwrap();
        }
    }
    text
}

fn rows(seconds: Range<i64>) -> i64 {
    (seconds.end - seconds.start) / 60 * ROWS_PER_MINUTE
}

fn minutes() -> impl Iterator<Item = i64> {
    SECONDS.step_by(60)
}

/// The file and line of the bad row in the minute that begins at `start`.
fn bad_place(start: i64) -> (&'static str, i64) {
    let is_first = FIRST_FILE.contains(&start);
    let (file, first) = if is_first { ("in/1.csv", 0) } else { ("in/2.csv", FIRST_FILE.end) };
    (file, rows(first..start + 60))
}

#[track_caller]
fn assert_same(found: impl IntoIterator<Item = String>, wanted: impl IntoIterator<Item = String>) {
    let (mut found, mut wanted) = (Vec::from_iter(found), Vec::from_iter(wanted));
    found.sort();
    wanted.sort();
    assert_eq!(found.iter().zip(&wanted).find(|(found, wanted)| found != wanted), None);
    assert_eq!(found.len(), wanted.len());
}

fn assert_totals(workspace: &Workspace) {
    let huge = format!("1{}", "0".repeat(40));
    let wanted = [
        ("whole", 3000, ["17994000", "0", "11996", "5998.0"]),
        ("quarter", 3000, ["750", "0.25", "0.25", "0.25"]),
        ("missing", 3000, ["null"; 4]),
        ("huge", 3000, ["1000", &format!("-{huge}"), &huge, "0.3333333333333333"]),
        ("late", 200, ["1400", "7", "7", "7.0"]),
    ];
    let line = |(key, count, [sum, min, max, mean]): (_, _, [&str; 4])| {
        format!(
            r#"{{"k":"{key}","count":{count},"sum_v":{sum},"min_v":{min},"max_v":{max},"mean_v":{mean}}}"#
        )
    };
    assert_same(workspace.published("out"), wanted.map(line));
    let place = |line: String| {
        let row: Value = serde_json::from_str(&line).unwrap();
        format!("{},{}", row["file"].as_str().unwrap(), row["line"])
    };
    assert_rejected(workspace.published("out/rejected").into_iter().map(place));
}

/// The wording of a cause may change, so only the places count.
fn assert_rejected(places: impl Iterator<Item = String>) {
    assert_same(places, minutes().map(bad_place).map(|(file, line)| format!("{file},{line}")));
}

fn assert_windows(workspace: &Workspace) {
    let rows_of = |folder, header: &'static str| {
        workspace.published(folder).into_iter().filter(move |line| line != header)
    };
    let at = |second| Timestamp::from_second(second).unwrap();
    let results = minutes().flat_map(|start| {
        let whole: i64 = (start..start + 60).step_by(4).sum();
        let sums = [whole.to_string(), "3.75".into(), String::new(), "5".into()];
        let window = format!("{},{}", at(start), at(start + 60));
        KEYS.iter().zip(sums).map(move |(key, sum)| format!("{key},{window},15,{sum}"))
    });
    assert_same(rows_of("out", "k,window_start,window_end,count,sum_v"), results);
    let late = minutes().map(|start| {
        let (file, line) = bad_place(start);
        format!("{file},{},late,7,{}", line + 1, start + 29)
    });
    assert_same(rows_of("out/late", "file,line,k,v,t"), late);
    let place = |line: String| Vec::from_iter(line.split(',').take(2)).join(",");
    assert_rejected(rows_of("out/rejected", "file,line,cause").map(place));
}

fn assert_updates(workspace: &Workspace) {
    let counts = KEYS.map(|key| (key, 3000)).into_iter().chain([("bad", 200), ("late", 200)]);
    let updates = counts.flat_map(|(key, last)| {
        (1..=last).map(move |count| format!(r#"{{"k":"{key}","count":{count}}}"#))
    });
    assert_same(workspace.published("out"), updates);
}

impl Sample {
    fn job(&self) -> String {
        format!("run in --key k --out out {}", self.flags)
    }

    /// Runs until so many rows are aggregated, and stops at the run's only checkpoint.
    fn run_for(&self, workspace: &Workspace, flags: &str, rows: i64) {
        let server = MetricsServer::on_free_port();
        let follow = if self.follows { "--follow --settle 0" } else { "" };
        let (job, metrics) = (self.job(), server.flag());
        let running =
            workspace.spawn(&format!("{job} {follow} {flags} {metrics} --checkpoint-every 1h"));
        wait_until("the rows are aggregated", || {
            server.is_up() && server.total("processed_records_total") >= rows as f64
        });
        running.stop(Signal::TERM);
    }

    /// Leaves what a crash would, between a checkpoint and the publishing of its parts.
    fn make(&self, samples: &Path) {
        let second = if self.follows { FOLLOWED } else { FIRST_FILE.end..SECONDS.end };
        let workspace =
            Workspace::with_files(&[("in/1.csv", &csv(FIRST_FILE)), ("in/2.csv", &csv(second))]);
        // The least memory holds the source back in the middle of the second file.
        let slow = "--parallelism 1 --memory 448KiB --throttle 300";
        let flags = if self.follows { "--parallelism 2" } else { slow };
        self.run_for(&workspace, flags, rows(0..FOLLOWED.end));
        for (output, folder) in ["out", "out/rejected", "out/late"].iter().enumerate() {
            for part in workspace.parts(folder).keys() {
                let numbers = &part.file_stem().unwrap().to_str().unwrap()["part-".len()..];
                fs::rename(part, workspace.path(format!("out/.pending-{output}-{numbers}")))
                    .unwrap();
            }
        }
        fs::remove_file(workspace.path("out/.state/lock")).unwrap();
        copy_files(&workspace.path("out"), &samples.join(self.name));
    }

    fn assert_resumes(&self, samples: &Path) {
        let second = csv(FIRST_FILE.end..SECONDS.end);
        let workspace =
            Workspace::with_files(&[("in/1.csv", &csv(FIRST_FILE)), ("in/2.csv", &second)]);
        copy_files(&samples.join(self.name), &workspace.path("out"));
        let checkpoint = workspace.newest_checkpoint();
        assert!(checkpoint["state_bytes"].as_u64() > Some(0), "{}", self.name);
        assert!(self.follows || has_data_in_flight(&checkpoint));
        assert!(!workspace.files("out", false).is_empty(), "no part is pending");

        if self.follows {
            self.run_for(&workspace, "--parallelism 3", rows(FOLLOWED.end..SECONDS.end));
        } else {
            let output = workspace.run(&format!("{} --parallelism 3", self.job()));
            fs::write(workspace.path("log"), output.stderr).unwrap();
            assert!(output.status.success());
        }
        let log = workspace.read("log");
        let read = log.split_once(" new rows").unwrap().0.rsplit(' ').next().unwrap();
        let read = read.replace(',', "").parse().unwrap();
        assert!((1..rows(FIRST_FILE.end..SECONDS.end)).contains(&read), "it went on within a file");

        // A followed job ends when it is resumed without the flag.
        workspace.succeed(&self.job());
        (self.assert_output)(&workspace);
    }
}

/// Enough files for a followed job to list them in its ledger. Each has one row.
const LISTED_FILES: usize = 260;
const LEDGER: Sample =
    Sample { name: "followed-ledger", flags: "--format csv", follows: true, assert_output: |_| {} };

fn with_small_files(count: usize) -> Workspace {
    let files = (0..count).map(|n| (format!("in/{n}.csv"), format!("k,v\n{},{n}\n", n % 2)));
    let files = Vec::from_iter(files);
    Workspace::with_files(&Vec::from_iter(files.iter().map(|(name, text)| (&**name, &**text))))
}

fn make_ledger(samples: &Path) {
    let workspace = with_small_files(LISTED_FILES);
    LEDGER.run_for(&workspace, "", LISTED_FILES as i64);
    fs::remove_file(workspace.path("out/.state/lock")).unwrap();
    copy_files(&workspace.path("out"), &samples.join(LEDGER.name));
}

fn assert_ledger_resumes(samples: &Path) {
    let sample = samples.join(LEDGER.name);
    let mut names = fs::read_dir(sample.join(".state")).unwrap().map(|it| it.unwrap().file_name());
    assert!(names.any(|name| name.to_string_lossy().starts_with("followed-")));
    let workspace = with_small_files(LISTED_FILES + 1);
    copy_files(&sample, &workspace.path("out"));
    LEDGER.run_for(&workspace, "", 1);
    workspace.succeed(&LEDGER.job());
    let results = workspace.published("out").into_iter().filter(|line| line != "k,count");
    assert_same(results, ["0,131".into(), "1,130".into()]);
}

fn copy_files(from: &Path, to: &Path) {
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, copy) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy_files(&from, &copy);
        } else {
            fs::create_dir_all(to).unwrap();
            fs::copy(from, copy).unwrap();
        }
    }
}

#[test]
fn a_job_of_every_stored_version_resumes_to_the_exact_output() {
    let versions = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored")).unwrap();
    let runs = versions.map(|version| version.unwrap().path().join("run"));
    let runs: Vec<_> = runs.filter(|samples| samples.is_dir()).collect();
    assert!(!runs.is_empty());
    for samples in runs {
        SAMPLES.iter().for_each(|sample| sample.assert_resumes(&samples));
        if !samples.ends_with("v1/run") {
            assert_ledger_resumes(&samples);
        }
    }
}

/// With `RESURGE_SAMPLE` naming a new folder, this leaves samples of today's format there.
#[test]
fn a_job_that_is_stored_today_resumes_to_the_exact_output() {
    let scratch = tempfile::tempdir().unwrap();
    let samples =
        std::env::var_os("RESURGE_SAMPLE").map_or(scratch.path().to_owned(), PathBuf::from);
    for sample in SAMPLES {
        sample.make(&samples);
        sample.assert_resumes(&samples);
    }
    make_ledger(&samples);
    assert_ledger_resumes(&samples);
}
