//! The only way into a task from another thread (I1).
//!
//! Ordinary messages wait in a bounded queue. Checkpoint control and cancel do not: each is a
//! register that only ever rises, so it always gets through, and a late or repeated notice changes
//! nothing (I2, I3).

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::ids::{Barrier, CheckpointId};
use crate::sync::shim::{Arc, AtomicBool, AtomicU64};
use crate::sync::{Doorbell, queue};

/// What a task finds in its mailbox, the most urgent kind first.
#[derive(Debug, PartialEq, Eq)]
pub enum Mail<M> {
    Cancel,
    /// This checkpoint is complete, which covers every earlier one.
    Completed(CheckpointId),
    /// No checkpoint up to this one is still running.
    Aborted(CheckpointId),
    Trigger(Barrier),
    TaskMessage(M),
}

struct Registers {
    cancelled: AtomicBool,
    completed: AtomicU64,
    aborted: AtomicU64,
    /// The checkpoint's id, above the flags.
    trigger: AtomicU64,
}

const ALIGNED: u64 = 1;
const SYNCHRONOUS: u64 = 2;
const SAVEPOINT: u64 = 4;
const FLAG_BITS: u32 = 3;

/// The sending side, for any number of threads.
pub struct Address<M> {
    registers: Arc<Registers>,
    messages: queue::Sender<M>,
    doorbell: std::sync::Arc<Doorbell>,
}

/// The task's side.
pub struct Mailbox<M> {
    registers: Arc<Registers>,
    messages: queue::Receiver<M>,
    completed: u64,
    aborted: u64,
    trigger: u64,
}

/// A mailbox for `capacity` messages, whose mail rings `doorbell`.
pub fn mailbox<M>(capacity: usize, doorbell: std::sync::Arc<Doorbell>) -> (Address<M>, Mailbox<M>) {
    let registers = Arc::new(Registers {
        cancelled: AtomicBool::new(false),
        completed: AtomicU64::new(0),
        aborted: AtomicU64::new(0),
        trigger: AtomicU64::new(0),
    });
    let (sender, messages) = queue::queue(capacity);
    let address = Address { registers: registers.clone(), messages: sender, doorbell };
    (address, Mailbox { registers, messages, completed: 0, aborted: 0, trigger: 0 })
}

impl<M> Clone for Address<M> {
    fn clone(&self) -> Self {
        let Self { registers, messages, doorbell } = self;
        Self {
            registers: registers.clone(),
            messages: messages.clone(),
            doorbell: doorbell.clone(),
        }
    }
}

impl<M> Address<M> {
    /// Hands the message back if the mailbox is full.
    pub fn post(&self, message: M) -> Result<(), M> {
        self.messages.push(message)?;
        self.doorbell.ring();
        Ok(())
    }

    pub fn trigger(&self, barrier: Barrier) {
        let flags = u64::from(barrier.aligned) * ALIGNED
            + u64::from(barrier.synchronous) * SYNCHRONOUS
            + u64::from(barrier.savepoint) * SAVEPOINT;
        self.registers.completed.fetch_max(barrier.completed.0, Relaxed);
        self.registers.trigger.fetch_max(barrier.id.0 << FLAG_BITS | flags, Release);
        self.doorbell.ring();
    }

    pub fn complete(&self, id: CheckpointId) {
        self.registers.completed.fetch_max(id.0, Relaxed);
        self.doorbell.ring();
    }

    pub fn abort(&self, id: CheckpointId) {
        self.registers.aborted.fetch_max(id.0, Relaxed);
        self.doorbell.ring();
    }

    pub fn cancel(&self) {
        self.registers.cancelled.store(true, Relaxed);
        self.doorbell.ring();
    }
}

impl<M> Mailbox<M> {
    pub fn receive(&mut self) -> Option<Mail<M>> {
        let registers = &*self.registers;
        if registers.cancelled.load(Relaxed) {
            return Some(Mail::Cancel);
        }
        // The trigger is loaded first and delivered last, so that a task always sees the completion
        // that a trigger carries before the trigger itself.
        let trigger = registers.trigger.load(Acquire);
        if rose(&mut self.completed, registers.completed.load(Relaxed)) {
            return Some(Mail::Completed(CheckpointId(self.completed)));
        }
        if rose(&mut self.aborted, registers.aborted.load(Relaxed)) {
            return Some(Mail::Aborted(CheckpointId(self.aborted)));
        }
        if rose(&mut self.trigger, trigger) && trigger >> FLAG_BITS > self.aborted {
            return Some(Mail::Trigger(Barrier {
                id: CheckpointId(trigger >> FLAG_BITS),
                completed: CheckpointId(self.completed),
                aligned: trigger & ALIGNED != 0,
                synchronous: trigger & SYNCHRONOUS != 0,
                savepoint: trigger & SAVEPOINT != 0,
            }));
        }
        self.messages.pop().map(Mail::TaskMessage)
    }
}

fn rose(seen: &mut u64, current: u64) -> bool {
    let has_risen = current > *seen;
    *seen = current.max(*seen);
    has_risen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::{barrier, doorbell};

    #[test]
    fn control_passes_a_full_mailbox_and_goes_first() {
        let (address, mut mailbox) = mailbox(2, doorbell());
        assert_eq!(
            ['a', 'b', 'c'].map(|message| address.post(message)),
            [Ok(()), Ok(()), Err('c')]
        );
        let trigger = Barrier {
            completed: CheckpointId(4),
            synchronous: true,
            savepoint: true,
            ..barrier(5)
        };
        address.trigger(trigger);
        assert_eq!(mailbox.receive(), Some(Mail::Completed(CheckpointId(4))));
        assert_eq!(mailbox.receive(), Some(Mail::Trigger(trigger)));
        assert_eq!(mailbox.receive(), Some(Mail::TaskMessage('a')));
        address.cancel();
        assert_eq!(mailbox.receive(), Some(Mail::Cancel));
    }

    #[test]
    fn late_notices_and_aborted_triggers_are_not_delivered() {
        let (address, mut mailbox) = mailbox::<()>(2, doorbell());
        address.complete(CheckpointId(2));
        address.abort(CheckpointId(3));
        address.complete(CheckpointId(1));
        address.trigger(barrier(3));
        let mail: Vec<_> = std::iter::from_fn(|| mailbox.receive()).collect();
        assert_eq!(mail, [Mail::Completed(CheckpointId(2)), Mail::Aborted(CheckpointId(3))]);
    }
}
