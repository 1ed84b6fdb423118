//! Several threads must give what one gives.

use std::fmt::Write;

use super::*;

/// Each row, with the stored position after some of them, and how many rows other threads parsed.
fn read_by(threads: usize, source: &RowSource) -> (Vec<String>, usize) {
    let mut split = source.plan(None).unwrap().remove(0);
    let mut start = split.files().next().unwrap().clone();
    start.stamp = None;
    let open = OpenFile::open(start.path()).unwrap();
    let mut input = Input::open(start, open, source, &|| Ok(())).unwrap();
    let (mut rows, mut in_parallel, mut batch) = (Vec::new(), 0, RowBatch::default());
    let mut take = |batch: &RowBatch| {
        for index in 0..batch.count() {
            let (row, mut after) = (batch.record(index), split.clone());
            if rows.len() % 97 == 0 {
                batch.advance(&mut after, index + 1);
                rows.push(format!("{after:?}"));
            }
            let (line, key, value) = (row.line(), row.get(0), row.get(1));
            rows.push(format!("{line} {key} {value} {} {:?}", row.is_late(), row.problem()));
        }
        batch.advance(&mut split, batch.count());
    };
    while !input.position.finished {
        input.fill(&mut batch).unwrap();
        take(&batch);
        if threads > 1 && !input.position.finished {
            let emit = |_: &Input<'_>, batch: &mut RowBatch| {
                in_parallel += batch.count();
                take(batch);
                Ok(())
            };
            input.fill_in_parallel(threads, emit).unwrap();
        }
    }
    (rows, in_parallel)
}

#[test]
fn threads_give_the_rows_lines_lateness_and_positions_of_one() {
    const ROWS: usize = 30_000;
    let mut dice = fastrand::Rng::with_seed(1);
    let (mut content, filler) = (String::from("key,value,time,x\n"), "x".repeat(150));
    for row in 0..ROWS {
        // The stray quote misleads the cutting, and the lines inside quotes look like rows.
        let keys = ["a", "\"b,1,1,\nb,1,1,\r\nb\"", "5\" disk", "too,wide"];
        let key = keys[dice.usize(..if row < ROWS / 2 { 2 } else { 4 })];
        let value = if row < ROWS / 3 { "7" } else { "\"1,5 €\"" };
        let time = if row == ROWS / 4 { 9_000_000 } else { 1000 + row - dice.usize(..20) };
        writeln!(content, "{key},{value},{time},{filler}").unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    let source = RowSource::new([file.path()], ["key"])
        .numbers(["value"])
        .time("time")
        .time_format(TimeFormat::Seconds)
        .lateness(Duration::from_secs(10))
        .max_jump(Duration::from_secs(1000))
        .keep_bad_rows(true);
    let ((alone, _), (together, in_parallel)) = (read_by(1, &source), read_by(3, &source));
    for case in ["true None", "1.5 false", "--max-jump", "has 5 fields"] {
        assert!(alone.iter().any(|row| row.contains(case)), "{case}");
    }
    assert!((ROWS / 4..ROWS).contains(&in_parallel), "{in_parallel}");
    assert_eq!(alone.iter().zip(&together).find(|(left, right)| left != right), None);
    assert_eq!(alone.len(), together.len());
}
