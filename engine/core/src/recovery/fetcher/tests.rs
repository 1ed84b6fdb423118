use std::fs;
use std::path::PathBuf;

use super::*;
use crate::error::ErrorKind;
use crate::ids::{CheckpointId, GroupRange, KeyHash, TaskId};
use crate::memory::Pool;
use crate::record::frame::{FragmentPosition, Frame};
use crate::store::{Contents, ExtentWriter, FileId, Name};
use crate::test_support::{Rig, SEGMENT_BYTES, on_both_back_ends, pool};

const STORED: GroupRange = GroupRange { start: 0, end: 2 };
const KEPT: GroupRange = GroupRange { start: 1, end: 2 };
const MODES: [RecoveryMode; 2] = [RecoveryMode::Stream, RecoveryMode::Spill];
const LARGE_BYTES: usize = 40 * SEGMENT_BYTES;

/// Stored records of which every other one is this task's, and a fetcher on its way through them.
struct Restore<'a> {
    rig: &'a Rig,
    file: PathBuf,
    kept: Vec<Vec<u8>>,
    source: Pool,
    counters: Arc<TaskCounters>,
    fetcher: Fetcher,
    queue: SpillQueue,
    /// Records as the consumer has gathered them.
    consumed: Vec<Vec<u8>>,
}

impl<'a> Restore<'a> {
    fn new(rig: &'a Rig, lengths: &[usize], mode: RecoveryMode, source_segments: usize) -> Self {
        let bytes = |(n, &length)| (0..length).map(|at: usize| ((at + n) % 251) as u8).collect();
        let records: Vec<Vec<u8>> = lengths.iter().enumerate().map(bytes).collect();
        let extent = store(rig, &records).narrowed(KEPT);
        let (source, counters) = (pool(source_segments), Arc::<TaskCounters>::default());
        let account = source.account(source_segments);
        Self {
            rig,
            file: rig.dir.path().join(Name::Data(extent.file).to_string()),
            kept: records.into_iter().skip(1).step_by(2).collect(),
            fetcher: Fetcher::new(rig.store(), vec![extent], mode, account, counters.clone()),
            queue: SpillQueue::new(rig.pool.account(2), rig.io.clone(), counters.clone()),
            source,
            counters,
            consumed: Vec::new(),
        }
    }

    /// Runs the filter, with the consumer stalled, until `done`.
    fn fetch_until(&mut self, done: impl Fn(&Self) -> bool) {
        let mut moved = true;
        while !done(self) {
            self.rig.wait_unless(moved);
            moved = self.fetcher.poll(&mut self.queue).unwrap();
        }
    }

    fn consume_all(&mut self) -> Result<()> {
        let mut moved = true;
        while !self.queue.is_drained() {
            self.rig.wait_unless(moved);
            moved = self.fetcher.poll(&mut self.queue)? | self.consume_segment();
        }
        assert!(self.consumed == self.kept, "records were lost, changed or reordered");
        Ok(())
    }

    fn consume_segment(&mut self) -> bool {
        let Some(segment) = self.queue.ready().pop_front() else { return false };
        let mut frames = segment.bytes();
        while !frames.is_empty() {
            match frame::take_frame(&mut frames).unwrap() {
                Frame::Record(_, bytes)
                | Frame::Fragment(FragmentPosition { offset: 0, .. }, bytes) => {
                    self.consumed.push(bytes.to_vec());
                }
                Frame::Fragment(_, bytes) => self.consumed.last_mut().unwrap().extend(bytes),
                Frame::Watermark(_) => panic!("none was stored"),
            }
        }
        true
    }

    fn ready_bytes(&mut self) -> usize {
        self.queue.ready().iter().map(|segment| segment.bytes().len()).sum()
    }
}

/// Writes the records to key groups 0 and 1 in turn.
fn store(rig: &Rig, records: &[Vec<u8>]) -> Extent {
    let (checkpoint, task) = (CheckpointId(1), TaskId::default());
    let file = FileId { attempt: 1, checkpoint, task, contents: Contents::InFlight };
    let mut writer = ExtentWriter::new(rig.store(), file, pool(4).account(4));
    for (number, record) in records.iter().enumerate() {
        let mut place = FragmentPosition {
            hash: KeyHash::first_in(number % 2),
            offset: 0,
            total: record.len(),
        };
        while place.offset < place.total {
            writer.poll_ready().unwrap();
            let copied = writer.copy_piece(place, &record[place.offset..]);
            place.offset += copied;
            rig.wait_unless(copied > 0);
        }
    }
    let extent = writer.cut(STORED).unwrap();
    while !writer.poll_durable().unwrap() {
        rig.wait_unless(false);
    }
    extent
}

#[test]
fn a_record_that_spans_many_source_segments_passes_through_one() {
    for mode in MODES {
        on_both_back_ends(2, |rig| {
            let mut restore = Restore::new(rig, &[9, LARGE_BYTES, LARGE_BYTES, 9], mode, 1);
            assert!(restore.fetcher.unread()[0].slots.end > 80);
            restore.consume_all().unwrap();
            assert_eq!(restore.counters.source_segments_peak.get(), 1);
            assert_eq!(restore.source.outstanding(), 0);
        });
    }
}

#[test]
fn the_peak_would_show_a_second_source_segment() {
    on_both_back_ends(2, |rig| {
        let mut restore = Restore::new(rig, &[9, LARGE_BYTES], RecoveryMode::Stream, 2);
        restore.consume_all().unwrap();
        assert_eq!(restore.counters.source_segments_peak.get(), 2);
    });
}

#[test]
fn a_read_that_fails_in_mid_record_leaves_no_source_segment_outstanding() {
    const MIDDLE: usize = LARGE_BYTES / 2 + SEGMENT_BYTES / 2;
    let damages: [fn(&mut Vec<u8>); 2] = [|file| file[MIDDLE] ^= 1, |file| file.truncate(MIDDLE)];
    for (mode, damage) in MODES.into_iter().flat_map(|mode| damages.map(|damage| (mode, damage))) {
        on_both_back_ends(2, |rig| {
            let mut restore = Restore::new(rig, &[9, LARGE_BYTES], mode, 1);
            let mut bytes = fs::read(&restore.file).unwrap();
            damage(&mut bytes);
            fs::write(&restore.file, bytes).unwrap();
            let error = restore.consume_all().unwrap_err();
            assert!(error.kind() == ErrorKind::Damaged && error.to_string().contains("block 20"));
            assert_eq!(restore.source.outstanding(), 0);
        });
    }
}

#[test]
fn a_read_that_the_disk_refuses_leaves_no_source_segment_outstanding() {
    on_both_back_ends(2, |rig| {
        let mut restore = Restore::new(rig, &[9, LARGE_BYTES], RecoveryMode::Stream, 1);
        // A folder can be opened, but not read.
        fs::remove_file(&restore.file).unwrap();
        fs::create_dir(&restore.file).unwrap();
        assert_eq!(restore.consume_all().unwrap_err().kind(), ErrorKind::Io);
        assert_eq!(restore.source.outstanding(), 0);
    });
}

#[test]
fn with_the_pool_exhausted_a_streaming_filter_pauses_and_holds_nothing_outside_it() {
    on_both_back_ends(6, |rig| {
        let mut restore = Restore::new(rig, &[30; 1000], RecoveryMode::Stream, 1);
        let greedy = rig.pool.account(0);
        let hoard: Vec<_> = std::iter::from_fn(|| greedy.take()).collect();
        let pauses = Rare::FilterPaused.visits();
        restore.fetch_until(|_| Rare::FilterPaused.visits() > pauses);
        assert_eq!((hoard.len(), rig.pool.outstanding()), (4, 6));

        let unread = restore.fetcher.unread();
        for _ in 0..100 {
            assert!(!restore.fetcher.poll(&mut restore.queue).unwrap());
        }
        assert_eq!(restore.fetcher.unread(), unread);
        // Half of what it has read is this task's, and two segments have room for no more.
        assert!(restore.counters.read_bytes.get() <= 5 * SEGMENT_BYTES as u64);

        restore.consume_all().unwrap();
        assert_eq!(restore.counters.spilled_bytes.get(), 0);
    });
}

#[test]
fn with_the_pool_exhausted_a_spilling_filter_puts_all_the_rest_on_disk() {
    on_both_back_ends(6, |rig| {
        let mut restore = Restore::new(rig, &[30; 1000], RecoveryMode::Spill, 1);
        let greedy = rig.pool.account(0);
        let hoard: Vec<_> = std::iter::from_fn(|| greedy.take()).collect();
        restore.fetch_until(|restore| restore.fetcher.unread().is_empty());
        assert_eq!(hoard.len(), 4);

        let in_memory = restore.ready_bytes() + SEGMENT_BYTES;
        assert!(in_memory <= 3 * SEGMENT_BYTES);
        let kept_bytes = restore.kept.len() * (30 + frame::HEADER_BYTES);
        assert!(restore.counters.spilled_bytes.get() as usize + in_memory >= kept_bytes);

        restore.consume_all().unwrap();
    });
}
