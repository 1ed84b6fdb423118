//! Reads a file to its end, and shows meanwhile how far it has come.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{mem, thread};

use super::batch::RowBatch;
use super::input::Input;
use crate::Feed;
use resurge_core::Result;

/// One thread parses so many batches before each parallel round. So a small file starts no threads,
/// and one whose chunks keep being refused wastes little.
const SERIAL_BATCHES: usize = 8;
/// With more, the task that takes the rows could not keep up.
const MOST_THREADS: usize = 8;

/// Counts one of the process's tasks as reading, for as long as it lives.
struct Reading<'a>(&'a AtomicUsize);

impl<'a> Reading<'a> {
    fn begin(readers: &'a AtomicUsize) -> Self {
        readers.fetch_add(1, Relaxed);
        Self(readers)
    }

    /// This reader's share of the job's cores.
    fn threads(&self, tasks: usize) -> usize {
        let cores = thread::available_parallelism().map_or(1, usize::from).min(tasks);
        (cores / self.0.load(Relaxed)).min(MOST_THREADS)
    }
}

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Feeds the rest of a file to the task. The file's metrics exist for as long as this call lasts.
pub(super) fn read_to_end(
    input: &mut Input<'_>,
    split: usize,
    feed: &mut Feed<RowBatch>,
) -> Result<()> {
    let group = feed.task().split_metrics(&input.position.path().to_string_lossy());
    let bytes = group.gauge("resurge_split_position_bytes", "The file's text read so far.")?;
    let lines = group.gauge("resurge_split_position_lines", "The file's lines read so far.")?;
    let show = |input: &Input<'_>| {
        bytes.set(input.position.read.bytes as f64);
        lines.set(input.position.read.lines as f64);
    };
    let reading = Reading::begin(&input.source.readers);
    loop {
        for _ in 0..SERIAL_BATCHES {
            show(input);
            if !feed.fill(split, |batch| input.fill(batch))? {
                return Ok(());
            }
        }
        if let threads @ 2.. = reading.threads(feed.task().parallelism()) {
            input.fill_in_parallel(threads, |input, parsed| {
                show(input);
                feed.fill(split, |used| {
                    mem::swap(used, parsed);
                    Ok(())
                })
            })?;
        }
    }
}
