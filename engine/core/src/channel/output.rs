//! The sending side of one channel.

use super::in_flight::{BacklogPosition, InFlight};
use super::link::{Message, Sender};
use crate::error::{Error, ErrorKind, Result};
use crate::ids::{Barrier, KeyHash};
use crate::memory::prefetch_to_write;
use crate::metrics::Rare;
use crate::record::frame::{self, FRAGMENT_HEADER_BYTES, FragmentPosition, HEADER_BYTES};
use crate::record::{Encoder, Encoding, Measured, Record};
use crate::spill::SpillQueue;

pub(crate) struct Output {
    queue: SpillQueue,
    link: Sender,
    position: BacklogPosition,
    /// An aligned barrier that must wait until this side has sent all earlier data. No record is
    /// written meanwhile.
    waiting: Option<Barrier>,
    end_sent: bool,
}

impl Output {
    pub(crate) fn new(queue: SpillQueue, link: Sender, position: BacklogPosition) -> Self {
        queue.account().allow_floating(!link.is_receiver_recovering());
        Self { queue, link, position, waiting: None, end_sent: false }
    }

    /// Encodes a record into the open segment, if it is compact and fits there.
    #[inline]
    pub(crate) fn try_write<T: Record>(
        &mut self,
        hash: KeyHash,
        view: &T::View<'_>,
    ) -> Result<bool> {
        let Some((header, room)) = self.queue.room().split_first_chunk_mut() else {
            return Ok(false);
        };
        // Another core probably read this segment last, so claim its cache lines ahead of the
        // writes.
        let later = room.as_ptr().wrapping_add(512);
        prefetch_to_write(later);
        prefetch_to_write(later.wrapping_add(64));
        let length = Encoder::fill::<T>(room, view)?;
        if length > room.len() {
            return Ok(false);
        }
        *header = frame::header(length, hash);
        self.queue.advance(HEADER_BYTES + length);
        Ok(true)
    }

    /// Encodes a record of any form into the open segment. If it does not fit, gives its size.
    pub(crate) fn write_or_measure(
        &mut self,
        hash: KeyHash,
        record: Encoding<'_>,
    ) -> Result<Option<Measured>> {
        let Some((header, room)) = self.queue.room().split_first_chunk_mut() else {
            return record.fill(&mut []).map(Some);
        };
        let measured = record.fill(room)?;
        if measured.bytes > room.len() {
            return Ok(Some(measured));
        }
        *header = frame::header(measured.bytes, hash);
        self.queue.advance(HEADER_BYTES + measured.bytes);
        Ok(None)
    }

    pub(crate) fn needs_fragments(&self, bytes: usize) -> bool {
        HEADER_BYTES + bytes > self.queue.account().segment_capacity()
    }

    /// Writes a record of `total` bytes that did not fit: into a new segment, or as fragments.
    pub(crate) fn write_beyond(
        &mut self,
        hash: KeyHash,
        record: Encoding<'_>,
        total: usize,
    ) -> Result<()> {
        if !self.needs_fragments(total) {
            self.make_room()?;
            let fits = self.write_or_measure(hash, record)?.is_none();
            return if fits { Ok(()) } else { Err(length_changed(record.name)) };
        }
        let mut fragments =
            Fragments { place: FragmentPosition { hash, offset: 0, total }, left: 0 };
        let mut written = Ok(());
        let length = record.stream(&mut |bytes| {
            if written.is_ok() {
                written = fragments.put(self, bytes);
            }
        })?;
        written?;
        if length == total { Ok(()) } else { Err(length_changed(record.name)) }
    }

    pub(crate) fn write_frame(&mut self, frame: &[u8]) -> Result<()> {
        if self.queue.room().len() < frame.len() {
            self.make_room()?;
        }
        self.put(frame);
        Ok(())
    }

    /// Whether the task can write a segment's worth without spilling.
    pub(crate) fn has_room(&self) -> bool {
        self.waiting.is_none() && self.queue.has_room()
    }

    /// Sends a part-filled segment, unless the receiver is still busy with more than `busy_max` earlier
    /// ones, or this would leave no segment to fill.
    pub(crate) fn flush_if_awaited(&mut self, busy_max: usize) {
        let account = self.queue.account();
        if self.queue.has_unflushed() && account.held() <= 1 + busy_max && account.can_take() {
            self.queue.flush();
        }
    }

    /// Puts a barrier after all that has been written. An unaligned barrier overtakes the data that
    /// is still on this side, and gives that data to `save`.
    pub(crate) fn mark(
        &mut self,
        barrier: Barrier,
        save: &mut dyn FnMut(BacklogPosition, InFlight),
    ) {
        self.queue.flush();
        self.hand_over();
        if barrier.aligned && self.holds_back() {
            self.waiting = Some(barrier);
            return;
        }
        self.waiting = None;
        for segment in &*self.queue.ready() {
            Rare::BarrierPassedWithoutCredit.reached();
            save(self.position, InFlight::Segment(segment.clone()));
        }
        if let Some(spilled) = self.queue.spilled() {
            Rare::SpillSaved.reached();
            save(self.position, InFlight::Spilled(spilled));
        }
        self.link.enqueue(Message::Barrier(barrier));
    }

    pub(crate) fn close(&mut self) {
        self.queue.close();
    }

    /// Moves everything on as far as it can go, and says whether anything moved.
    pub(crate) fn pump(&mut self) -> Result<bool> {
        debug_assert!(
            self.waiting.is_none() || !self.queue.has_unflushed(),
            "a record was written ahead of a waiting barrier (I7)"
        );
        self.queue.account().allow_floating(!self.link.is_receiver_recovering());
        let moved = self.queue.poll()?;
        self.hand_over();
        if !self.holds_back()
            && let Some(barrier) = self.waiting.take()
        {
            self.link.enqueue(Message::Barrier(barrier));
        }
        if self.queue.is_drained() && !self.end_sent {
            self.end_sent = true;
            self.link.enqueue(Message::End);
        }
        Ok(self.link.send() | moved)
    }

    fn hand_over(&mut self) {
        let bytes = self.link.enqueue_from(self.queue.ready());
        self.queue.counters().sent_bytes.add(bytes);
    }

    /// Whether sealed bytes are still on this side: on disk, or waiting for credit.
    fn holds_back(&mut self) -> bool {
        self.queue.is_spilling() || !self.queue.ready().is_empty()
    }

    /// Opens a new segment. The full one is sent at once, so that a receiver on another core can
    /// free segments while one long operator call goes on.
    fn make_room(&mut self) -> Result<()> {
        self.queue.make_room()?;
        self.hand_over();
        self.link.send();
        Ok(())
    }

    fn put(&mut self, bytes: &[u8]) {
        self.queue.room()[..bytes.len()].copy_from_slice(bytes);
        self.queue.advance(bytes.len());
    }
}

/// Cuts a large record into fragments as its encoder produces it.
struct Fragments {
    place: FragmentPosition,
    /// How many bytes the current fragment still lacks.
    left: usize,
}

impl Fragments {
    fn put(&mut self, output: &mut Output, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() && self.place.offset < self.place.total {
            if self.left == 0 {
                if output.queue.room().len() <= FRAGMENT_HEADER_BYTES {
                    output.make_room()?;
                }
                let room = output.queue.room();
                let unwritten = self.place.total - self.place.offset;
                self.left = unwritten.min(room.len() - FRAGMENT_HEADER_BYTES);
                frame::put_fragment_header(room, self.place, self.left);
                output.queue.advance(FRAGMENT_HEADER_BYTES);
            }
            let (piece, rest) = bytes.split_at(self.left.min(bytes.len()));
            output.put(piece);
            self.place.offset += piece.len();
            self.left -= piece.len();
            bytes = rest;
        }
        Ok(())
    }
}

fn length_changed(name: &str) -> Error {
    Error::new(ErrorKind::Codec, format!("one `{name}` was encoded twice, to different lengths"))
        .with_hint("make `encode` depend on the record alone")
}
