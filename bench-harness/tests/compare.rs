//! `resurge compare` as a CI gate.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

fn result(to: u64, drained_s: [f64; 3]) -> Value {
    let [min, median, max] = drained_s;
    json!({"engine": "resurge", "version": "1", "params": {"to": to},
        "metrics": {"drained_s": {"median": median, "min": min, "max": max, "runs": drained_s}},
        "audit": {"records": 9, "lost": 0, "duplicated": 0, "reordered": 0, "corrupted": 0}})
}

fn baseline() -> Value {
    json!({"schema": 1, "scenario": "recovery",
        "host": {"cpu": "one", "cores": 2, "io": "uring", "memory_locked": true},
        "results": [result(1, [0.9, 1.0, 1.1]), result(3, [1.9, 2.0, 2.1])]})
}

/// The exit status and standard error, for the baseline against a changed copy.
fn compare(flags: &[&str], change: impl FnOnce(&mut Value)) -> (i32, String) {
    compare_with(&baseline(), flags, change)
}

fn compare_with(old: &Value, flags: &[&str], change: impl FnOnce(&mut Value)) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut new = old.clone();
    change(&mut new);
    fs::write(folder.path().join("old.json"), old.to_string()).unwrap();
    fs::write(folder.path().join("new.json"), new.to_string()).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_resurge"));
    command.current_dir(&folder).args(["compare", "old.json", "new.json"]).args(flags);
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn assert_gate(status: i32, words: &str, change: impl FnOnce(&mut Value)) {
    let (found, errors) = compare(&["--fail-on-regression"], change);
    assert!(found == status && errors.contains(words), "status {found}: {errors}");
}

#[test]
fn results_are_matched_by_their_settings_and_not_their_order() {
    assert_gate(0, "", |new| new["results"].as_array_mut().unwrap().reverse());
    assert_gate(0, "", |new| new["results"][0]["params"]["recorded_since"] = json!(true));
}

#[test]
fn a_setting_that_the_old_file_lacks_had_its_default() {
    let with = |name, value| move |new: &mut Value| new["results"][0]["params"][name] = value;
    assert_gate(0, "", with("key_distribution", json!("turn")));
    assert_gate(1, "other settings: key_distribution", with("key_distribution", json!("zipf")));
    assert_gate(1, "other settings: state_memory", with("state_memory", json!(1 << 20)));
}

#[test]
fn a_slowdown_fails_only_the_gate_and_only_above_the_threshold() {
    let slow = |new: &mut Value| new["results"][1] = result(3, [2.5, 2.6, 2.7]);
    assert_gate(1, "resurge to=3: drained_s went from 2 s to 2.60 s", slow);
    assert_eq!(compare(&[], slow).0, 0);
    assert_eq!(compare(&["--fail-on-regression", "--threshold", "50%"], slow).0, 0);
}

#[test]
fn what_is_missing_or_failed_fails_the_gate() {
    assert_gate(1, "no such result", |new| drop(new["results"].as_array_mut().unwrap().pop()));
    assert_gate(1, "drained_s is missing", |new| new["results"][0]["metrics"] = json!({}));
    assert_gate(1, "1 lost", |new| new["results"][0]["audit"]["lost"] = json!(1));
    assert_gate(1, "a run failed: late", |new| new["results"][0]["failed"] = json!(["late"]));
}

#[test]
fn another_host_is_a_warning_and_another_scenario_an_error() {
    assert_gate(0, "the hosts differ", |new| new["host"]["cpu"] = json!("other"));
    assert_gate(1, "of latency", |new| new["scenario"] = json!("latency"));
    assert_gate(1, "cannot compare new.json", |new| *new = json!("text"));
}

#[test]
fn an_incomplete_file_fails_the_gate() {
    assert_gate(1, "incomplete", |new| new["complete"] = json!(false));
}

#[test]
fn only_the_chosen_metrics_gate() {
    let mut old = baseline();
    old["results"][0]["metrics"]["ready_s"] = old["results"][0]["metrics"]["drained_s"].clone();
    let slow = |new: &mut Value| new["results"][1] = result(3, [4.5, 4.6, 4.7]);
    let status = |metric| compare_with(&old, &["--fail-on-regression", "--metric", metric], slow).0;
    assert_eq!(["ready_s", "ready_s,drained_s", "draind_s"].map(status), [0, 1, 2]);
}

/// `recorded-runs.json` has 42 real runs of one build. Any two sets of them differ by noise alone.
#[test]
fn a_build_seldom_fails_against_itself_and_a_twofold_regression_with_an_outlier_is_caught() {
    let recorded: Value = serde_json::from_str(include_str!("recorded-runs.json")).unwrap();
    let document = |runs: &[usize]| {
        let mut document = baseline();
        document["results"] = json!([result(1, [1.0; 3])]);
        for (name, all) in recorded.as_object().unwrap() {
            let values = runs.iter().map(|&run| all[run].as_f64().unwrap());
            document["results"][0]["metrics"][name] = spread(values.collect());
        }
        document
    };
    let (mut random, mut order) = (fastrand::Rng::with_seed(1), Vec::from_iter(0..42));
    for runs in [3, 7] {
        let false_alarms = (0..200).filter(|_| {
            random.shuffle(&mut order);
            let other = |new: &mut Value| *new = document(&order[runs..2 * runs]);
            compare_with(&document(&order[..runs]), &["--fail-on-regression"], other).0 != 0
        });
        let false_alarms = false_alarms.count();
        assert!(false_alarms <= 10, "{false_alarms} in 200, with {runs} runs");
    }
    for _ in 0..20 {
        random.shuffle(&mut order);
        let drained = |run: &usize| recorded["drained_s"][*run].as_f64().unwrap();
        let slower = order[7..13].iter().map(|run| 2.0 * drained(run)).chain([0.001]);
        let slow =
            |new: &mut Value| new["results"][0]["metrics"]["drained_s"] = spread(slower.collect());
        assert_eq!(compare_with(&document(&order[..7]), &["--fail-on-regression"], slow).0, 1);
    }
}

fn spread(mut runs: Vec<f64>) -> Value {
    runs.sort_by(f64::total_cmp);
    json!({"median": runs[runs.len() / 2], "min": runs[0], "max": runs[runs.len() - 1], "runs": runs})
}

/// Never change a sample: add one for a new schema.
fn stored_results() -> Vec<PathBuf> {
    let versions = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored")).unwrap();
    let samples = versions.flat_map(|version| fs::read_dir(version.unwrap().path()).unwrap());
    samples.map(|sample| sample.unwrap().path()).filter(|path| path.is_file()).collect()
}

#[test]
fn every_stored_result_is_still_drawn() {
    let mut pictures = Vec::new();
    for sample in stored_results() {
        let folder = tempfile::tempdir().unwrap();
        let mut report = Command::new(env!("CARGO_BIN_EXE_resurge"));
        let output = report.arg("report").arg(&sample).arg("--svg").arg(folder.path()).output();
        assert!(output.as_ref().unwrap().status.success(), "{sample:?}: {output:?}");
        pictures.extend(fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name()));
    }
    assert!(pictures.contains(&"lag-through-the-fault.svg".into()), "{pictures:?}");
}

#[test]
fn every_metric_of_every_stored_result_is_still_read() {
    let mut metrics = 0;
    for sample in stored_results() {
        let old: Value = serde_json::from_slice(&fs::read(sample).unwrap()).unwrap();
        let gate = |change: fn(&mut Value)| compare_with(&old, &["--fail-on-regression"], change);
        assert_eq!(gate(|_| {}).0, 0);
        let (_, missing) = gate(|new| new["results"][0]["metrics"] = json!({}));
        for name in old["results"][0]["metrics"].as_object().unwrap().keys() {
            assert!(missing.contains(&format!("{name} is missing")), "{name}: {missing}");
            metrics += 1;
        }
    }
    assert!(metrics > 20);
}
