//! The two ends of a channel: a ring of messages, and a doorbell on each side.
//!
//! Barriers travel in the ring with the data, so a gate that sees a later segment has already seen
//! the barrier (I7). A barrier still overtakes unprocessed data, because a gate empties its rings
//! even while its task is stalled.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::ids::Barrier;
use crate::memory::Segment;
use crate::metrics::{Number, Rare};
use crate::sync::{Doorbell, ring};

const RING_MESSAGES: usize = 16;

pub enum Message {
    Segment(Segment),
    Barrier(Barrier),
    /// No more segments will come. Barriers still do.
    End,
}

/// Set while a gate is in recovery. Its senders then take no floating segments, which would only
/// sit behind the gate while recovery needs them.
#[derive(Clone)]
pub struct RecoveryFlag(Arc<AtomicBool>);

impl RecoveryFlag {
    pub fn new(recovering: bool) -> Self {
        Self(Arc::new(AtomicBool::new(recovering)))
    }

    fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// What a remote channel's output and its connection tell each other. Both are on one core.
#[derive(Default)]
pub struct Credit {
    /// How many more segments the receiver has room for.
    pub segments: Number,
    /// How many segments are waiting for credit.
    pub backlog: Number,
}

pub struct Sender {
    ring: ring::Producer<Message>,
    /// Messages that are waiting for room in the ring.
    unsent: VecDeque<Message>,
    recovery_flag: RecoveryFlag,
    /// Only a remote channel has credit. A local channel's segments stay in the sender's slab.
    credit: Option<Arc<Credit>>,
    receiver: Arc<Doorbell>,
}

pub struct Receiver {
    ring: ring::Consumer<Message>,
    recovery_flag: RecoveryFlag,
    sender: Arc<Doorbell>,
}

/// A channel between the cores that these doorbells wake.
pub fn link(
    sender: Arc<Doorbell>,
    receiver: Arc<Doorbell>,
    recovery_flag: RecoveryFlag,
) -> (Sender, Receiver) {
    let (producer, consumer) = ring::ring(RING_MESSAGES);
    (
        Sender {
            ring: producer,
            unsent: VecDeque::new(),
            recovery_flag: recovery_flag.clone(),
            credit: None,
            receiver,
        },
        Receiver { ring: consumer, recovery_flag, sender },
    )
}

impl Sender {
    pub fn with_credit(self, credit: Arc<Credit>) -> Self {
        Self { credit: Some(credit), ..self }
    }

    /// Enqueues as many of the segments as there is credit for, and returns their size in bytes.
    pub fn enqueue_from(&mut self, ready: &mut VecDeque<Segment>) -> u64 {
        let mut count = ready.len();
        if let Some(credit) = &self.credit {
            count = credit.segments.get().min(count as u64) as usize;
            credit.segments.set(credit.segments.get() - count as u64);
            credit.backlog.set((ready.len() - count) as u64);
        }
        let bytes = ready.range(..count).map(|segment| segment.bytes().len() as u64).sum();
        self.unsent.extend(ready.drain(..count).map(Message::Segment));
        bytes
    }

    pub fn enqueue(&mut self, message: Message) {
        debug_assert!(
            self.credit.is_none() || !matches!(message, Message::Segment(_)),
            "a segment was sent without credit"
        );
        self.unsent.push_back(message);
    }

    /// Hands over what the ring has room for, and says whether that was anything.
    pub fn send(&mut self) -> bool {
        let waiting = self.unsent.len();
        while let Some(message) = self.unsent.pop_front() {
            if let Err(message) = self.ring.push(message) {
                Rare::RingFull.reached();
                self.unsent.push_front(message);
                break;
            }
        }
        let sent = self.unsent.len() < waiting;
        if sent {
            self.receiver.ring();
        }
        sent
    }

    pub fn is_receiver_recovering(&self) -> bool {
        self.recovery_flag.is_set()
    }
}

impl Receiver {
    pub fn receive(&mut self) -> Option<Message> {
        let message = self.ring.pop()?;
        // The sender may be waiting for room in the ring.
        self.sender.ring();
        Some(message)
    }

    pub fn end_recovery(&self) {
        self.recovery_flag.0.store(false, Relaxed);
        self.sender.ring();
    }
}
