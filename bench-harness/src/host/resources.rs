//! The resources that this process holds at the moment.

use std::fs;

use resurge_workload::allocator;

use super::procfs;

/// Each resource under the name of its curve, with its amount if the system reports it.
pub(crate) fn resources_held() -> [(&'static str, Option<f64>); 5] {
    allocator::return_free_pages();
    let count = |count: Option<usize>| count.map(|it| it as f64);
    [
        ("heap_bytes", Some(allocator::heap_bytes() as f64)),
        ("rss_bytes", procfs::bytes("/proc/self/status", "VmRSS").map(|it| it as f64)),
        ("descriptors", count(fs::read_dir("/proc/self/fd").ok().map(Iterator::count))),
        ("mappings", count(fs::read("/proc/self/maps").ok().map(lines))),
        ("threads", count(threads())),
    ]
}

fn lines(text: Vec<u8>) -> usize {
    text.into_iter().filter(|&byte| byte == b'\n').count()
}

/// Counts threads, without io_uring's workers, which the kernel starts and ends as it likes.
fn threads() -> Option<usize> {
    let tasks = fs::read_dir("/proc/self/task").ok()?.flatten();
    let names = tasks.filter_map(|task| fs::read(task.path().join("comm")).ok());
    Some(names.filter(|name| !name.starts_with(b"iou-")).count())
}
