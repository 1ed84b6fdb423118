//! The sending end of a remote channel. Its link carries only segments that have credit.

use std::sync::Arc;

use super::wire::Kind;
use crate::channel::link::{Credit, Message, Receiver, RecoveryFlag, Sender, link};
use crate::memory::Segment;
use crate::sync::Doorbell;

pub(crate) struct Outgoing {
    output: Receiver,
    credit: Arc<Credit>,
}

/// A link from an output to a connection on the same core.
pub(crate) fn remote_link(core: Arc<Doorbell>) -> (Sender, Outgoing) {
    let ((sender, output), credit) =
        (link(core.clone(), core, RecoveryFlag::new(true)), Arc::<Credit>::default());
    (sender.with_credit(credit.clone()), Outgoing { output, credit })
}

impl Outgoing {
    pub(super) fn requested(&self, needs_recovery: bool) {
        if !needs_recovery {
            self.output.end_recovery();
        }
    }

    pub(super) fn add_credit(&self, segments: u64) {
        self.credit.segments.set(self.credit.segments.get().saturating_add(segments));
        self.output.end_recovery();
    }

    pub(super) fn next_frame(&mut self) -> Option<(Kind, Option<Segment>)> {
        Some(match self.output.receive()? {
            Message::Segment(segment) => {
                let (bytes, backlog) = (segment.bytes().len() as u64, self.credit.backlog.get());
                (Kind::Segment { bytes, backlog }, Some(segment))
            }
            Message::Barrier(barrier) => (Kind::Barrier(barrier), None),
            Message::End => (Kind::End, None),
        })
    }
}
