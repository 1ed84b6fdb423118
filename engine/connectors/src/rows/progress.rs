//! Reads a file to its end, and shows meanwhile how far it has come.

use super::batch::RowBatch;
use super::input::Input;
use crate::Feed;
use resurge_core::Result;

/// Feeds the rest of a file to the task. The file's metrics exist for as long as this call lasts.
pub(super) fn read_to_end(
    input: &mut Input<'_>,
    split: usize,
    feed: &mut Feed<RowBatch>,
) -> Result<()> {
    let group = feed.task().split_metrics(&input.position.path().to_string_lossy());
    let bytes = group.gauge("resurge_split_position_bytes", "The file's text read so far.")?;
    let lines = group.gauge("resurge_split_position_lines", "The file's lines read so far.")?;
    loop {
        bytes.set(input.position.read.bytes as f64);
        lines.set(input.position.read.lines as f64);
        if !feed.fill(split, |batch| input.fill(batch))? {
            return Ok(());
        }
    }
}
