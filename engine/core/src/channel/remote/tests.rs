//! Two connections joined by real sockets, with the test reading the wire between them.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use super::wire::{HEADER_BYTES, Header, Kind};
use super::{Connection, Incoming, remote_link};
use crate::channel::link::{Message, Receiver, RecoveryFlag, link};
use crate::channel::{BacklogPosition, InFlight, Output, Part};
use crate::ids::TaskId;
use crate::spill::SpillQueue;
use crate::test_support::{Rig, barrier, doorbell, on_both_back_ends, pool};

fn socket_pair() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pair =
        [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0];
    pair.iter()
        .for_each(|socket| socket.set_nonblocking(true).and(socket.set_nodelay(true)).unwrap());
    pair
}

struct Wire {
    outputs: Vec<Output>,
    gates: Vec<Receiver>,
    ends: [Connection; 2],
    taps: [TcpStream; 2],
    /// All that the sending side has put on the wire.
    sent: Vec<u8>,
}

impl Wire {
    /// One channel for each flag, which says whether its gate is in recovery.
    fn new(rig: &Rig, recovering: &[bool]) -> Self {
        let (mut outputs, mut gates, mut outgoing, mut incoming) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for &hidden in recovering {
            let ((sender, remote), (to_gate, gate)) =
                (remote_link(doorbell()), link(doorbell(), doorbell(), RecoveryFlag::new(hidden)));
            let queue = SpillQueue::new(rig.pool.account(2), rig.io.clone(), rig.counters.clone());
            outputs.push(Output::new(
                queue,
                sender,
                BacklogPosition { receiver: TaskId::default(), part: Part::Recovered },
            ));
            outgoing.push(remote);
            incoming.push(Incoming::new(to_gate, rig.pool.account(2), 2));
            gates.push(gate);
        }
        let ([near, near_tap], [far, far_tap]) = (socket_pair(), socket_pair());
        let ends = [
            Connection::new(Box::new(near), "the receiver".into(), outgoing, Vec::new()),
            Connection::new(Box::new(far), "the sender".into(), Vec::new(), incoming),
        ];
        Self { outputs, gates, ends, taps: [near_tap, far_tap], sent: Vec::new() }
    }

    /// Sends a segment down the channel if it has room, and lets everything settle.
    fn offer(&mut self, channel: usize) {
        if self.outputs[channel].has_room() {
            self.outputs[channel].write_frame(&[7; 200]).unwrap();
        }
        for _ in 0..4 {
            for output in &mut self.outputs {
                output.pump().unwrap();
            }
            for side in 0..2 {
                self.ends[side].poll().unwrap();
                let mut bytes = Vec::new();
                assert_eq!(
                    self.taps[side].read_to_end(&mut bytes).unwrap_err().kind(),
                    ErrorKind::WouldBlock
                );
                self.taps[1 - side].write_all(&bytes).unwrap();
                self.sent.extend(bytes.iter().filter(|_| side == 0));
            }
        }
    }

    fn frames(&self) -> Vec<Kind> {
        let (mut rest, mut kinds) = (&self.sent[..], Vec::new());
        while let Some((header, after)) = rest.split_first_chunk::<HEADER_BYTES>() {
            let kind = Header::decode(*header).unwrap().kind;
            rest =
                &after[if let Kind::Segment { bytes, .. } = kind { bytes as usize } else { 0 }..];
            kinds.push(kind);
        }
        kinds
    }
}

#[test]
fn no_data_crosses_before_credit_opens_but_a_barrier_does() {
    on_both_back_ends(20, |rig| {
        let mut wire = Wire::new(rig, &[true]);
        (0..10).for_each(|_| wire.offer(0));
        let mut saved = 0;
        wire.outputs[0].mark(barrier(1), &mut |_, held| {
            saved += usize::from(matches!(held, InFlight::Segment(_)))
        });
        assert_eq!(
            saved, 2,
            "the sender saves what the barrier overtakes, and took no floating segment"
        );
        wire.offer(0);
        assert_eq!(wire.frames(), [Kind::Barrier(barrier(1))]);
        assert!(matches!(wire.gates[0].receive(), Some(Message::Barrier(_))));

        wire.gates[0].end_recovery();
        wire.offer(0);
        assert!(matches!(
            wire.frames()[1..],
            [Kind::Segment { bytes: 200, .. }, Kind::Segment { .. }, ..]
        ));
        assert!(
            matches!(wire.gates[0].receive(), Some(Message::Segment(segment)) if segment.bytes() == [7; 200])
        );
    });
}

#[test]
fn a_channel_in_recovery_lends_its_segments_and_gives_credit_as_they_come_back() {
    let pool = pool(5);
    let (to_gate, gate) = link(doorbell(), doorbell(), RecoveryFlag::new(true));
    let (mut incoming, restore) = (Incoming::new(to_gate, pool.account(4), 4), pool.account(1));
    incoming.lend_to(restore.clone());
    let mut held: Vec<_> = std::iter::from_fn(|| restore.take()).collect();
    assert_eq!((held.len(), incoming.grant()), (5, 0));
    held.truncate(2);
    assert_eq!(incoming.grant(), 0, "the gate is still in recovery");
    gate.end_recovery();
    assert_eq!(incoming.grant(), 3);
    held.clear();
    assert_eq!(incoming.grant(), 1);
    assert_eq!(std::iter::from_fn(|| restore.take()).collect::<Vec<_>>().len(), 1);
}

#[test]
fn a_stalled_channel_does_not_slow_its_neighbour() {
    let delivered = |rig: &Rig, stall: bool| {
        let mut wire = Wire::new(rig, &[false, false]);
        (0..100).filter(|_| stall).for_each(|_| wire.offer(0));
        assert_eq!(wire.outputs[0].has_room(), !stall);
        let turn = |_| {
            wire.offer(1);
            std::iter::from_fn(|| wire.gates[1].receive()).count()
        };
        (0..100).map(turn).sum::<usize>()
    };
    for stall in [false, true] {
        on_both_back_ends(40, |rig| {
            assert_eq!(delivered(rig, stall), 99, "all but the open segment")
        });
    }
}

#[test]
fn a_frame_that_breaks_the_protocol_names_the_peer() {
    let segment = |channel, bytes| {
        Header { channel, kind: Kind::Segment { bytes, backlog: u64::MAX } }.encode()
    };
    for (hidden, frame) in [
        (true, segment(0, 1)),
        (false, segment(1, 1)),
        (false, segment(0, 1 << 40)),
        (false, [9; HEADER_BYTES]),
    ] {
        on_both_back_ends(4, |rig| {
            let mut wire = Wire::new(rig, &[hidden]);
            wire.ends[1].poll().unwrap();
            wire.taps[1].write_all(&frame).unwrap();
            let error = std::iter::repeat_with(|| wire.ends[1].poll())
                .take(100_000)
                .find_map(Result::err)
                .unwrap();
            assert!(error.to_string().contains("the sender: it sent a frame"), "{error}");
        });
    }
}
