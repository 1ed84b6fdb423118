use std::collections::BTreeMap;

use super::*;
use crate::channel::{BacklogPosition, InFlight, Part};
use crate::checkpoint::{InFlightSaver, InFlightStaging};
use crate::ids::{CheckpointId, KEY_GROUPS, TaskId, Watermark};
use crate::store::{Contents, Extent, ExtentReader, FileId};
use crate::test_support::{Rig, SEGMENT_BYTES, on_both_back_ends, pool};

type Records = Vec<(KeyHash, Vec<u8>)>;

/// Records that differ from one another, in all groups of the second of two tasks.
fn records(count: u32, length: fn(u32) -> usize) -> Records {
    let record = |n: u32| {
        let bytes = n.to_le_bytes().into_iter().cycle().take(length(n)).collect();
        (KeyHash::first_in(KEY_GROUPS / 2 + (n as usize * 37) % (KEY_GROUPS / 2)), bytes)
    };
    (0..count).map(record).collect()
}

/// The segments that a channel would hold, with a watermark wherever one fits after a record.
fn queue(records: &Records) -> Vec<Segment> {
    let account = pool(4096).account(0);
    let (mut sealed, mut open) = (Vec::new(), account.take().unwrap());
    let mut put = |frame: &[u8], is_needed: bool| {
        if open.room().len() < frame.len() && is_needed {
            sealed.push(std::mem::replace(&mut open, account.take().unwrap()).seal());
        }
        if let Some(room) = open.room().get_mut(..frame.len()) {
            room.copy_from_slice(frame);
            open.advance(frame.len());
        }
    };
    for (number, &(hash, ref bytes)) in records.iter().enumerate() {
        if bytes.len() < 100 {
            put(&[&frame::header(bytes.len(), hash)[..], bytes].concat(), true);
        } else {
            for (offset, piece) in (0..).step_by(200).zip(bytes.chunks(200)) {
                let mut header = [0; frame::FRAGMENT_HEADER_BYTES];
                let position = FragmentPosition { hash, offset, total: bytes.len() };
                frame::put_fragment_header(&mut header, position, piece.len());
                put(&[&header[..], piece].concat(), true);
            }
        }
        if number % 50 == 0 {
            put(&frame::watermark(Watermark::At(1)), false);
        }
    }
    sealed.push(open.seal());
    sealed
}

/// Saves the queue in parts. Each arrives only once the one before it has been written.
fn save(rig: &Rig, checkpoint: u64, parts: &[&[Segment]]) -> Vec<Extent> {
    let (checkpoint, task) = (CheckpointId(checkpoint), TaskId { stage: 1, index: 1 });
    let file = FileId { attempt: 1, checkpoint, task, contents: Contents::InFlight };
    let staging = pool(2);
    let (read, write) = (staging.account(1), staging.account(1));
    let staging = InFlightStaging { read, write, may_sort: true };
    let stage =
        || crate::checkpoint::SavedRecords { operator: String::new(), version: 0, decode: None };
    let mut saver =
        InFlightSaver::new(rig.store(), file, staging, 2, ([stage(), stage()].into(), 0));
    for part in parts {
        for segment in *part {
            let position = BacklogPosition { receiver: task, part: Part::Recovered };
            saver.save(position, InFlight::Segment(segment.clone()));
        }
        while saver.has_unwritten() {
            let moved = saver.poll().unwrap();
            rig.wait_unless(moved);
        }
    }
    loop {
        match saver.poll_durable().unwrap() {
            Some((extents, _)) => return extents.into_iter().map(|(_, extent)| extent).collect(),
            None => rig.wait_unless(false),
        }
    }
}

/// What `tasks` tasks restore between them, and how many bytes they read for it.
fn restore(rig: &Rig, extents: &[Extent], tasks: usize) -> (Records, u64) {
    let (account, mut records, mut read_bytes) = (rig.pool.account(0), Records::new(), 0);
    for groups in (0..tasks).map(|task| GroupRange::of_task(task, tasks)) {
        let mut reader = ExtentReader::new(rig.store(), Extent::share(extents, groups));
        while let Some(stored) = reader.rest().front().map(|extent| extent.stored) {
            let Some(block) = reader.take(&account).unwrap() else {
                rig.wait_unless(false);
                continue;
            };
            let mut frames = block.bytes();
            read_bytes += frames.len() as u64;
            while !frames.is_empty() {
                let frame = frame::take_frame(&mut frames).unwrap();
                assert!(frame.is_in(stored) || matches!(frame, Frame::Watermark(_)));
                match frame {
                    _ if !frame.is_in(groups) => {}
                    Frame::Record(hash, bytes)
                    | Frame::Fragment(FragmentPosition { hash, offset: 0, .. }, bytes) => {
                        records.push((hash, bytes.to_vec()));
                    }
                    Frame::Fragment(position, bytes) => {
                        let (hash, begun) = records.last_mut().unwrap();
                        assert_eq!((*hash, begun.len()), (position.hash, position.offset));
                        begun.extend(bytes);
                    }
                    Frame::Watermark(_) => unreachable!("it is in no group"),
                }
            }
        }
    }
    (records, read_bytes)
}

fn by_key(records: &Records) -> BTreeMap<KeyHash, Vec<&[u8]>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    records.iter().for_each(|(hash, bytes)| keys.entry(*hash).or_default().push(&bytes[..]));
    keys
}

#[test]
fn a_rescale_reads_only_the_buckets_at_its_new_edges_twice() {
    on_both_back_ends(4, |rig| {
        let records = records(2048, |_| 26);
        let extents = save(rig, 1, &[&queue(&records)]);
        assert_eq!(extents.len(), BUCKETS);
        for (tasks, buckets_read) in [(1, 16), (2, 16), (3, 17), (4, 16), (7, 19)] {
            let (restored, read_bytes) = restore(rig, &extents, tasks);
            assert!(by_key(&restored) == by_key(&records));
            assert_eq!(read_bytes, 2048 * 32 / 16 * buckets_read, "{tasks} tasks");
        }
    });
}

#[test]
fn a_short_queue_is_saved_as_it_is() {
    on_both_back_ends(4, |rig| {
        let records = records(80, |_| 26);
        let extents = save(rig, 1, &[&queue(&records)]);
        assert!(extents.len() == 1 && restore(rig, &extents, 1).0 == records);
    });
}

#[test]
fn a_queue_with_more_frames_than_the_lists_hold_is_sorted_in_parts() {
    on_both_back_ends(4, |rig| {
        let frames_max = LIST_SEGMENTS_MAX * SEGMENT_BYTES / size_of::<FramePlace>();
        let records = records(frames_max as u32 * 3 / 2, |_| 4);
        let extents = save(rig, 1, &[&queue(&records)]);
        assert_eq!(extents.len(), 2 * BUCKETS);
        assert!(by_key(&restore(rig, &extents, 3).0) == by_key(&records));
    });
}

#[test]
fn large_records_stay_whole_wherever_a_sort_begins_and_ends() {
    let edges = [Rare::SortBeganInMidRecord, Rare::SortEndedInMidRecord];
    on_both_back_ends(4, |rig| {
        let records = records(160, |n| if n % 8 == 0 { 900 } else { 20 });
        let (queue, before) = (queue(&records), edges.map(Rare::visits));
        for cut in 40..48 {
            let (first, second) = queue.split_at(cut);
            let extents = save(rig, cut as u64, &[first, second]);
            assert!(by_key(&restore(rig, &extents, 3).0) == by_key(&records), "cut at {cut}");
        }
        assert!(edges.into_iter().zip(before).all(|(edge, before)| edge.visits() > before));
    });
}
