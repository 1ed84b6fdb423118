//! What the examples measure with.

use std::fs;
use std::path::Path;

/// In the current folder, since that for temporary files may be in memory.
pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(".").expect("the current folder is writable")
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn resident_bytes() -> u64 {
    let pages = fs::read_to_string("/proc/self/statm").expect("this is Linux");
    4096 * pages
        .split(' ')
        .nth(1)
        .and_then(|pages| pages.parse::<u64>().ok())
        .expect("it has fields")
}

pub fn stored_bytes(dir: &Path) -> u64 {
    let files = fs::read_dir(dir).into_iter().flatten().flatten();
    files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}
