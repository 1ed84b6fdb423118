//! Each kind of bad input gets one clear error, loses nothing, and can be mended.

use std::fs;

use crate::workspace::{BINARY, JOB, Running, Workspace, assert_failed, has_data_in_flight};

const ROWS: usize = 20_000;
const SLOWLY: &str = "--throttle 500 --memory 4MiB --parallelism 2";

/// A job in mid-file, with published parts and rows in flight.
fn under_way() -> (Workspace, Running) {
    let workspace = Workspace::with_rows(ROWS);
    let running = workspace
        .start_until(SLOWLY, |newest| has_data_in_flight(newest) && workspace.has_published());
    (workspace, running)
}

fn crashed() -> Workspace {
    under_way().0
}

#[test]
fn a_missing_file_is_named() {
    let workspace = crashed();
    fs::rename(workspace.path("in.csv"), workspace.path("elsewhere")).unwrap();
    workspace.refuse(JOB, &["in.csv", "No such file"]);
    fs::rename(workspace.path("elsewhere"), workspace.path("in.csv")).unwrap();
    workspace.finish("");
}

#[test]
fn a_missing_column_is_refused_with_the_columns_that_exist() {
    let workspace = Workspace::with_rows(10);
    let input = workspace.read("in.csv");
    workspace.write("in.csv", &input.replacen("value", "amount", 1));
    assert_failed(
        &workspace.run(JOB),
        1,
        &["in.csv", "no column \"value\"", "\"key\", \"amount\""],
    );
    workspace.write("in.csv", &input);
    workspace.finish("");
}

#[test]
fn a_bad_row_stops_the_job_until_it_is_mended() {
    let workspace = crashed();
    let input = workspace.read("in.csv");
    let lines: Vec<&str> = input.lines().collect();
    for (bad, cause) in [("a,twelve", "\"twelve\""), ("a,1,2", "3 fields"), ("\"a,1", "quote")] {
        workspace
            .write("in.csv", &[&lines[..ROWS - 9], &[bad], &lines[ROWS - 9..]].concat().join("\n"));
        assert_failed(&workspace.run(JOB), 1, &[&format!("in.csv, line {}: ", ROWS - 8), cause]);
    }
    workspace.write("in.csv", &input);
    workspace.finish("");
}

#[test]
fn a_job_stopped_by_a_bad_row_resumes_setting_it_aside() {
    let workspace = crashed();
    workspace.write("in.csv", &(workspace.read("in.csv") + "a,twelve\n"));
    assert_failed(&workspace.run(JOB), 1, &["--on-bad-row set-aside"]);
    workspace.finish("--on-bad-row set-aside");
    assert_eq!(workspace.published("out/rejected").len(), 1);
}

#[test]
fn too_little_memory_is_refused_with_a_figure_that_is_enough() {
    let workspace = crashed();
    let line = format!("{JOB} --parallelism 8 --memory 64KiB");
    workspace.refuse(&line, &["too little", "--memory "]);
    let message = String::from_utf8(workspace.run(&line).stderr).unwrap();
    let enough = message.split("--memory ").nth(1).unwrap().split([',', ' ', '\n']).next().unwrap();
    workspace.finish(&format!("--parallelism 8 --memory {enough}"));
}

/// A limit on file size fails writes as a full disk does, and needs no privilege.
#[test]
fn a_full_disk_fails_the_job_and_loses_nothing() {
    let workspace = crashed();
    for (io, blocks) in [("blocking", 0), ("auto", 0), ("blocking", 64), ("auto", 64)] {
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec \"$0\" {JOB} --io {io}");
        let output = workspace.command("sh").args(["-c", &script, BINARY]).output().unwrap();
        assert_failed(&output, 1, &["out/", "File too large"]);
    }
    workspace.finish("");
}

#[test]
fn a_second_process_is_refused_and_the_first_goes_on() {
    let (workspace, first) = under_way();
    assert_failed(&workspace.run(JOB), 1, &["out/.state"]);
    assert_failed(&workspace.run(&format!("{JOB} --state other")), 1, &["another job"]);
    workspace.succeed("inspect out/.state --verify");
    drop(first);
    workspace.finish("");
}

#[test]
fn a_damaged_or_truncated_checkpoint_file_is_named() {
    let workspace = crashed();
    let state = workspace.files("out/.state", true);
    let restore = || state.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    let damages: [fn(&mut Vec<u8>); 2] = [
        |bytes| bytes.iter_mut().skip(40).step_by(50).for_each(|byte| *byte ^= 1),
        |bytes| bytes.truncate(bytes.len() / 2),
    ];
    // The small files are manifests, and the large ones hold state and rows in flight.
    for (damage, sizes) in damages.iter().flat_map(|it| [(it, 64..2000), (it, 2000..usize::MAX)]) {
        let victims: Vec<_> = state.iter().filter(|(_, it)| sizes.contains(&it.len())).collect();
        for (path, bytes) in &victims {
            let mut bytes = bytes.to_vec();
            damage(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
        for line in ["inspect out/.state --verify", JOB] {
            let output = workspace.run(line);
            assert_failed(&output, 1, &["damaged"]);
            let message = String::from_utf8(output.stderr).unwrap();
            let mut names = victims.iter().map(|(path, _)| path.file_name().unwrap());
            assert!(names.any(|name| message.contains(name.to_str().unwrap())), "{message}");
        }
        restore();
    }
    workspace.finish("");
}

#[test]
fn an_input_changed_under_its_position_is_refused() {
    let workspace = crashed();
    let input = workspace.read("in.csv");
    let modified = fs::metadata(workspace.path("in.csv")).unwrap().modified().unwrap();
    workspace.write("in.csv", &input.replacen('0', "1", 1));
    fs::File::open(workspace.path("in.csv")).unwrap().set_modified(modified).unwrap();
    workspace.refuse(JOB, &["in.csv", "has changed"]);
    workspace.write("in.csv", &input);
    workspace.finish("");
}

#[test]
fn another_query_or_set_of_inputs_is_refused() {
    let workspace = crashed();
    workspace.write("more.csv", "key,value\n");
    workspace.refuse(&JOB.replace("sum:", "max:"), &["sum:value", "max:value"]);
    workspace.refuse(&JOB.replace("updates", "final"), &["--emit updates"]);
    workspace.refuse(&format!("{JOB} more.csv"), &["more.csv"]);
    workspace.finish("");
}

#[test]
fn published_parts_without_their_state_are_not_doubled() {
    let workspace = crashed();
    workspace.refuse(&format!("{JOB} --state other"), &["part-", "no checkpoint accounts"]);
    workspace.finish("");
}
