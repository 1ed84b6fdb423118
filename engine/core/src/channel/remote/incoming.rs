//! The receiving end of a remote channel: turns free segments into credit.

use crate::channel::link::{Message, Sender};
use crate::memory::{Account, SegmentMut};

/// However large a backlog, one channel leaves the other floating segments to its neighbours.
const SEGMENTS_MAX: usize = 16;

pub struct Incoming {
    gate: Sender,
    account: Account,
    reserve: usize,
    /// One for each credit that the sender has, or is about to get.
    promised: Vec<SegmentMut>,
    backlog: usize,
}

impl Incoming {
    /// `reserve` is the account's.
    pub fn new(gate: Sender, account: Account, reserve: usize) -> Self {
        Self { gate, account, reserve, promised: Vec::new(), backlog: 0 }
    }

    pub(super) fn is_receiver_recovering(&self) -> bool {
        self.gate.is_receiver_recovering()
    }

    /// The new credit. There is none until the gate has consumed its restored data.
    pub(super) fn grant(&mut self) -> u64 {
        let before = self.promised.len();
        while !self.is_receiver_recovering()
            && self.promised.len() < self.reserve + self.backlog
            && self.account.held() < SEGMENTS_MAX
            && let Some(segment) = self.account.take()
        {
            self.promised.push(segment);
        }
        (self.promised.len() - before) as u64
    }

    /// The segment for a credit, unless the sender had none.
    pub(super) fn take_result(&mut self, backlog: u64) -> Option<SegmentMut> {
        self.backlog = backlog.min(SEGMENTS_MAX as u64) as usize;
        self.promised.pop()
    }

    pub(super) fn deliver(&mut self, message: Message) {
        self.gate.enqueue(message);
    }

    pub(super) fn pass_on(&mut self) -> bool {
        self.gate.send()
    }
}
