//! Checkpoint notices racing with trigger, abort and cancel. They may be late, repeated or lost.

use loom::thread::spawn;
use resurge_core::internals::{Address, Barrier, CheckpointId, Mail, Mailbox, mailbox};

use crate::support::{Core, barrier, explore, explore_bounded};

/// Like [`Mail`], but ordered, so that a model can list the histories that it allows.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Received {
    Completed(u64),
    Aborted(u64),
    /// With the completed checkpoint that it carries.
    Trigger(u64, u64),
    TaskMessage,
    Cancel,
}

use Received::{Aborted, Cancel, Completed, TaskMessage, Trigger};

fn receive(mailbox: &mut Mailbox<()>) -> Option<Received> {
    Some(match mailbox.receive()? {
        Mail::Completed(id) => Completed(id.0),
        Mail::Aborted(id) => Aborted(id.0),
        Mail::Trigger(barrier) => Trigger(barrier.id.0, barrier.completed.0),
        Mail::TaskMessage(()) => TaskMessage,
        Mail::Cancel => Cancel,
    })
}

/// What a task hears, up to `last`, from `senders` that each have a thread.
fn history(senders: &[fn(&Address<()>)], last: Received) -> Vec<Received> {
    let mut core = Core::new();
    let (address, mut mailbox) = mailbox(2, core.doorbell());
    let address = std::sync::Arc::new(address);
    let start = |&send: &fn(&Address<()>)| {
        let address = address.clone();
        spawn(move || send(&address))
    };
    let threads: Vec<_> = senders.iter().map(start).collect();
    let mut received = Vec::new();
    while received.last() != Some(&last) {
        received.push(core.wait_for(|| receive(&mut mailbox)));
    }
    for thread in threads {
        thread.join().unwrap();
    }
    received
}

fn trigger_after_the_first(address: &Address<()>) {
    address.trigger(Barrier { completed: CheckpointId(1), ..barrier(2) });
}

#[test]
fn a_completion_wakes_the_task() {
    let histories = explore(|| history(&[|to| to.complete(CheckpointId(1))], Completed(1)));
    assert_eq!(histories, [[Completed(1)]]);
}

#[test]
fn a_trigger_makes_up_for_a_lost_completion_before_the_snapshot() {
    let histories = explore(|| history(&[trigger_after_the_first], Trigger(2, 1)));
    assert_eq!(histories, [[Completed(1), Trigger(2, 1)]]);
}

#[test]
fn a_completion_that_races_with_the_next_trigger_is_heard_once_and_first() {
    let histories = explore_bounded(|| {
        history(&[|to| to.complete(CheckpointId(1)), trigger_after_the_first], Trigger(2, 1))
    });
    assert_eq!(histories, [[Completed(1), Trigger(2, 1)]]);
}

#[test]
fn a_late_completion_does_not_hide_a_newer_one() {
    let histories = explore_bounded(|| {
        history(
            &[|to| to.complete(CheckpointId(1)), |to| to.complete(CheckpointId(2))],
            Completed(2),
        )
    });
    assert_eq!(histories, [vec![Completed(1), Completed(2)], vec![Completed(2)]]);
}

#[test]
fn a_trigger_is_never_heard_after_its_abort() {
    let histories = explore(|| {
        let (address, mut mailbox) = mailbox(2, Core::new().doorbell());
        let other = address.clone();
        let trigger = spawn(move || other.trigger(barrier(1)));
        let mut received = Vec::from_iter(receive(&mut mailbox));
        address.abort(CheckpointId(1));
        received.extend(receive(&mut mailbox));
        trigger.join().unwrap();
        received.extend(std::iter::from_fn(|| receive(&mut mailbox)));
        received
    });
    assert_eq!(histories, [vec![Aborted(1)], vec![Trigger(1, 0), Aborted(1)]]);
}

#[test]
fn an_abort_does_not_take_the_next_trigger_with_it() {
    let histories = explore_bounded(|| {
        let coordinator = |to: &Address<()>| {
            to.abort(CheckpointId(1));
            to.trigger(barrier(2));
        };
        history(&[coordinator], Trigger(2, 0))
    });
    assert_eq!(histories, [[Aborted(1), Trigger(2, 0)]]);
}

#[test]
fn a_cancel_gets_through_a_race_with_a_completion() {
    let histories =
        explore_bounded(|| history(&[|to| to.complete(CheckpointId(1)), Address::cancel], Cancel));
    assert_eq!(histories, [vec![Completed(1), Cancel], vec![Cancel]]);
}

#[test]
fn control_passes_a_full_mailbox() {
    let histories = explore(|| {
        let (address, mut mailbox) = mailbox(2, Core::new().doorbell());
        assert_eq!([(); 3].map(|()| address.post(())), [Ok(()), Ok(()), Err(())]);
        let coordinator = spawn(move || address.trigger(barrier(1)));
        let first = receive(&mut mailbox);
        coordinator.join().unwrap();
        [first, receive(&mut mailbox)].map(Option::unwrap)
    });
    assert_eq!(histories, [[Trigger(1, 0), TaskMessage], [TaskMessage, Trigger(1, 0)]]);
}
