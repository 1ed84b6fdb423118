//! Runs the binary in a folder of its own.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

pub const MIB: f64 = (1 << 20) as f64;

/// A scratch folder under the target folder, since the usual temporary folder may have no disk
/// behind it.
pub fn folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_resurge"));
    command.current_dir(folder).args(line.split_whitespace());
    command
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn scratch_left(folder: &Path) -> bool {
    let mut names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.any(|name| name.to_string_lossy().starts_with("resurge-scratch-"))
}

pub fn measure(line: &str) -> Vec<Value> {
    measure_in(folder().path(), line)
}

/// Runs one trial per point, which must audit clean and leave nothing behind. Tests run side by
/// side, so none pins its threads.
pub fn measure_in(folder: &Path, line: &str) -> Vec<Value> {
    let line = format!("{line} --runs 1 --timeout 5m --no-pin --json");
    let output = command(folder, &line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", stderr(&output));
    assert!(!scratch_left(folder));
    let document: Value = serde_json::from_slice(&output.stdout).unwrap();
    let results = document["results"].as_array().unwrap().clone();
    assert!(!results.is_empty());
    for audit in results.iter().map(|result| &result["audit"]) {
        assert!(audit["records"].as_u64().unwrap() > 0);
        for fault in ["lost", "duplicated", "reordered", "corrupted"] {
            assert_eq!(audit[fault], 0, "{line}: {audit}");
        }
    }
    results
}

#[track_caller]
pub fn metric(result: &Value, name: &str) -> f64 {
    let median = result["metrics"][name]["median"].as_f64();
    median.unwrap_or_else(|| panic!("no {name} in {result}"))
}

/// 3,000 rows of uneven length over 37 keys, in the column `k`.
pub fn write_rows(folder: &Path) {
    let rows = (0..3000).map(|n| format!("key {},{}\n", n * n % 73, "x".repeat(n % 200)));
    std::fs::write(folder.join("rows.csv"), "k,v\n".to_owned() + &String::from_iter(rows)).unwrap();
}
