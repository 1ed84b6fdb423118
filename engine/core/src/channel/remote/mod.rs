//! Channels between two cores in different processes, all on one connection.
//!
//! ```text
//! Output -> link -> Outgoing ==== socket ====> Incoming -> link -> Gate
//!                            <=== credit =====
//! ```
//!
//! A segment is sent only for a credit, which stands for a segment that the receiver has set
//! aside. So the receiver can always read on, and a stalled channel never holds up its neighbours.
//! Bytes go from slab to socket and from socket to slab, with no copy in between.

mod incoming;
mod outgoing;
#[cfg(test)]
mod tests;
pub mod wire;

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::BorrowedFd;

pub(crate) use self::incoming::Incoming;
pub(crate) use self::outgoing::{Outgoing, remote_link};
use self::wire::{HEADER_BYTES, Header, Kind};
use super::link::Message;
use crate::error::{Error, Result};
use crate::io::Socket;
use crate::memory::{Segment, SegmentMut};

const FRAMES_PER_CALL_MAX: usize = 16;

pub(crate) struct Connection {
    socket: Box<dyn Socket>,
    /// The other process, as errors name it.
    peer: String,
    outgoing: Vec<Outgoing>,
    incoming: Vec<Incoming>,
    unsent: Unsent,
    header: [u8; HEADER_BYTES],
    header_filled: usize,
    arriving: Option<Arriving>,
}

#[derive(Default)]
struct Unsent {
    frames: VecDeque<([u8; HEADER_BYTES], Option<Segment>)>,
    /// How many bytes of the first frame have been sent.
    sent: usize,
}

/// A segment whose header has been read.
struct Arriving {
    channel: usize,
    segment: SegmentMut,
    missing: usize,
}

impl Unsent {
    fn push(&mut self, channel: usize, kind: Kind, payload: Option<Segment>) {
        self.frames.push_back((Header { channel: channel as u32, kind }.encode(), payload));
    }
}

impl Connection {
    /// The peer lists the same channels in the same order, the other way round.
    pub(crate) fn new(
        socket: Box<dyn Socket>,
        peer: String,
        outgoing: Vec<Outgoing>,
        incoming: Vec<Incoming>,
    ) -> Self {
        let mut unsent = Unsent::default();
        for (channel, incoming) in incoming.iter().enumerate() {
            unsent.push(
                channel,
                Kind::Request { needs_recovery: incoming.is_receiver_recovering() },
                None,
            );
        }
        let (header, header_filled, arriving) = Default::default();
        Self { socket, peer, outgoing, incoming, unsent, header, header_filled, arriving }
    }

    /// Receives and sends a bounded batch, and says whether anything moved.
    pub(crate) fn poll(&mut self) -> Result<bool> {
        let lost = |connection: &Self, cause| Error::lost_peer(&connection.peer, cause);
        let mut moved = self.receive().map_err(|cause| lost(self, cause))?;
        for (channel, incoming) in self.incoming.iter_mut().enumerate() {
            moved |= incoming.pass_on();
            if let credit @ 1.. = incoming.grant() {
                self.unsent.push(channel, Kind::Credit(credit), None);
            }
        }
        for (channel, outgoing) in self.outgoing.iter_mut().enumerate() {
            while let Some((kind, payload)) = outgoing.next_frame() {
                self.unsent.push(channel, kind, payload);
                moved = true;
            }
        }
        Ok(self.send().map_err(|cause| lost(self, cause))? | moved)
    }

    /// The socket that a parked core must watch, and whether it also waits for room to write.
    pub(crate) fn interest(&self) -> Option<(BorrowedFd<'_>, bool)> {
        Some((self.socket.descriptor()?, !self.unsent.frames.is_empty()))
    }

    fn send(&mut self) -> io::Result<bool> {
        let Unsent { frames, sent } = &mut self.unsent;
        if frames.is_empty() {
            return Ok(false);
        }
        let mut pieces = [IoSlice::new(&[]); 2 * FRAMES_PER_CALL_MAX];
        for (pair, (header, payload)) in pieces.chunks_mut(2).zip(&*frames) {
            pair.copy_from_slice(
                &[&header[..], payload.as_ref().map_or(&[], Segment::bytes)].map(IoSlice::new),
            );
        }
        let mut pieces = &mut pieces[..];
        IoSlice::advance_slices(&mut pieces, *sent);
        let Some(bytes) = unless_blocked(self.socket.send(pieces))? else { return Ok(false) };
        *sent += bytes;
        while let Some((_, payload)) = frames.front()
            && let Some(rest) = sent.checked_sub(
                HEADER_BYTES + payload.as_ref().map_or(0, |payload| payload.bytes().len()),
            )
        {
            *sent = rest;
            frames.pop_front();
        }
        Ok(true)
    }

    /// Each call reads the rest of a segment together with the header after it.
    fn receive(&mut self) -> io::Result<bool> {
        for calls in 0..FRAMES_PER_CALL_MAX {
            let room = self
                .arriving
                .as_mut()
                .map_or(&mut [][..], |arriving| &mut arriving.segment.room()[..arriving.missing]);
            let mut pieces = [room, &mut self.header[self.header_filled..]].map(IoSliceMut::new);
            let mut bytes = match unless_blocked(self.socket.receive(&mut pieces))? {
                None => return Ok(calls > 0),
                Some(0) => return Err(io::Error::other("it closed the connection")),
                Some(bytes) => bytes,
            };
            if let Some(arriving) = &mut self.arriving {
                let payload_bytes = bytes.min(arriving.missing);
                arriving.segment.advance(payload_bytes);
                arriving.missing -= payload_bytes;
                bytes -= payload_bytes;
            }
            if let Some(Arriving { channel, segment, .. }) =
                self.arriving.take_if(|arriving| arriving.missing == 0)
            {
                self.incoming[channel].deliver(Message::Segment(segment.seal()));
            }
            self.header_filled += bytes;
            if self.header_filled == HEADER_BYTES {
                self.header_filled = 0;
                let handled = Header::decode(self.header).and_then(|header| self.handle(header));
                handled
                    .ok_or_else(|| io::Error::other("it sent a frame that breaks the protocol"))?;
            }
        }
        Ok(true)
    }

    fn handle(&mut self, Header { channel, kind }: Header) -> Option<()> {
        let channel = channel as usize;
        match kind {
            Kind::Request { needs_recovery } => {
                tracing::trace!(
                    target: "resurge::channel",
                    peer = self.peer,
                    channel,
                    needs_recovery,
                    "a channel is opened"
                );
                self.outgoing.get(channel)?.requested(needs_recovery)
            }
            Kind::Credit(segments) => self.outgoing.get(channel)?.add_credit(segments),
            Kind::Segment { bytes, backlog } => {
                let mut segment = self.incoming.get_mut(channel)?.spend_credit(backlog)?;
                let missing = usize::try_from(bytes)
                    .ok()
                    .filter(|bytes| (1..=segment.room().len()).contains(bytes))?;
                self.arriving = Some(Arriving { channel, segment, missing });
            }
            Kind::Barrier(barrier) => {
                self.incoming.get_mut(channel)?.deliver(Message::Barrier(barrier))
            }
            Kind::End => self.incoming.get_mut(channel)?.deliver(Message::End),
        }
        Some(())
    }
}

fn unless_blocked(transferred: io::Result<usize>) -> io::Result<Option<usize>> {
    match transferred {
        Err(cause)
            if matches!(cause.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
        {
            Ok(None)
        }
        transferred => transferred.map(Some),
    }
}
