//! The frame decoder, and the filter against a plain loop over that decoder.
#![no_main]

use resurge::internals::frame::{Filtered, filter, take_frame};
use resurge::internals::{GroupRange, SEGMENT_BYTES};

/// The kept frames, or `None` if one is malformed.
fn plain_filter(mut frames: &[u8], keep: GroupRange) -> Option<Vec<u8>> {
    let mut kept = Vec::new();
    while !frames.is_empty() {
        let from = frames;
        if take_frame(&mut frames).ok()?.is_in(keep) {
            kept.extend(&from[..from.len() - frames.len()]);
        }
        assert!(frames.len() < from.len());
    }
    Some(kept)
}

// The first three bytes choose the task, the parallelism and the room.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choices, frames)) = input.split_first_chunk() else { return };
    let [task, tasks, room] = choices.map(usize::from);
    let keep = GroupRange::of_task(task % (tasks + 1), tasks + 1);
    let frames = &frames[..frames.len().min(SEGMENT_BYTES)];
    let (mut rest, mut kept, mut room) = (frames, Vec::new(), vec![0; room]);
    while !rest.is_empty() {
        let Ok(Filtered { read, written }) = filter(rest, keep, &mut room) else {
            return assert_eq!(plain_filter(frames, keep), None);
        };
        if read == 0 {
            assert!(room.len() < rest.len(), "the filter is stuck though everything fits");
            room.resize(rest.len(), 0);
        }
        kept.extend(&room[..written]);
        rest = &rest[read..];
    }
    assert_eq!(plain_filter(frames, keep), Some(kept));
});
