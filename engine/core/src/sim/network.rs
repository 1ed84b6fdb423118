//! Simulated TCP: ordered bytes that arrive late and in pieces, through a small buffer, until a reset.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::time::Duration;

use super::world::{Shared, World};
use crate::io::Socket;

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// Each packet comes with the time from which it can be read.
    packets: VecDeque<(Duration, VecDeque<u8>)>,
    room: usize,
    /// Whether the last send left something over, so that the sender waits for room.
    refused: bool,
}

#[derive(Clone)]
pub(super) struct SimSocket {
    world: World,
    delay_micros: u64,
    outbound: Shared<Pipe>,
    inbound: Shared<Pipe>,
}

impl SimSocket {
    pub(super) fn pair(world: &World, delay_micros: u64) -> [Self; 2] {
        let pipe =
            || Shared::new(Pipe { room: world.choose(&[100, 700, 1 << 20]), ..Pipe::default() });
        let (there, back) = (pipe(), pipe());
        [(there.clone(), back.clone()), (back, there)].map(|(outbound, inbound)| Self {
            world: world.clone(),
            delay_micros,
            outbound,
            inbound,
        })
    }

    /// When a core that is parked on this socket would wake.
    pub(super) fn due(&self) -> Option<Duration> {
        let outbound = self.outbound.get();
        let writable = (outbound.refused && outbound.room > 0).then_some(Duration::ZERO);
        writable.or(self.inbound.get().packets.front().map(|packet| packet.0))
    }
}

impl Socket for SimSocket {
    fn send(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        self.world.operate("send", false).map_err(|_| io::ErrorKind::ConnectionReset)?;
        let (pipe, offered) =
            (&mut *self.outbound.get(), pieces.iter().map(|piece| piece.len()).sum::<usize>());
        pipe.refused = true;
        let length = match self.world.shorten(offered.min(pipe.room))? {
            0 => return Err(io::ErrorKind::WouldBlock.into()),
            length => length,
        };
        let bytes = pieces.iter().flat_map(|piece| piece.iter().copied()).take(length).collect();
        pipe.packets.push_back((self.world.soon(self.delay_micros), bytes));
        (pipe.room, pipe.refused) = (pipe.room - length, length < offered);
        Ok(length)
    }

    fn receive(&mut self, pieces: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let pipe = &mut *self.inbound.get();
        let arrived = pipe.packets.front_mut().filter(|packet| packet.0 <= self.world.now());
        let (_, packet) = arrived.ok_or(io::ErrorKind::WouldBlock)?;
        let wanted: usize = pieces.iter().map(|piece| piece.len()).sum();
        let length = self.world.shorten(wanted.min(packet.len()))?;
        let targets = pieces.iter_mut().flat_map(|piece| piece.iter_mut());
        packet.drain(..length).zip(targets).for_each(|(byte, target)| *target = byte);
        if packet.is_empty() {
            pipe.packets.pop_front();
        }
        pipe.room += length;
        Ok(length)
    }
}
