//! The synchronous wait against complete, abort and cancel.
//!
//! A whole task needs a disk, so [`Task`] joins the engine's mailbox, channel, barrier tracker and
//! halt as a task's step does.

use loom::thread::spawn;
use resurge_core::internals::{
    Address, Barrier, Barriers, CheckpointId, Halt, Mail, Mailbox, Message, Receiver, RecoveryFlag,
    link, mailbox,
};

use crate::support::{Core, barrier, explore, explore_bounded};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Snapshot(u64),
    Completed(u64),
    Aborted(u64),
    Cancelled,
}

use Event::{Aborted, Cancelled, Completed, Snapshot};

/// An event, and whether the operators may run after it.
type Entry = (Event, bool);
const RUNS: bool = true;
const WAITS: bool = false;

struct Task {
    mailbox: Mailbox<()>,
    /// A source task has no input, and gets its barriers from its mailbox.
    input: Option<Receiver>,
    barriers: Barriers,
    halt: Halt,
    history: Vec<Entry>,
}

impl Task {
    fn new(core: &Core, input: Option<Receiver>) -> (Address<()>, Self) {
        let (address, mailbox) = mailbox(2, core.doorbell());
        let (barriers, halt) = (Barriers::new(1), Halt::default());
        (address, Self { mailbox, input, barriers, halt, history: Vec::new() })
    }

    fn step(&mut self) -> Option<Event> {
        let event = match self.mailbox.receive() {
            Some(Mail::Cancel) => Cancelled,
            Some(Mail::Completed(id)) => Completed(id.0),
            Some(Mail::Aborted(id)) => {
                self.halt.abort(id);
                self.barriers.abort(id);
                Aborted(id.0)
            }
            Some(Mail::Trigger(barrier)) => self.snapshot(barrier),
            Some(Mail::TaskMessage(())) => unreachable!("these models post none"),
            None => match self.input.as_mut()?.receive()? {
                Message::Barrier(barrier) if self.barriers.arrive(0, barrier, 0) => {
                    self.snapshot(barrier)
                }
                _ => return None,
            },
        };
        self.history.push((event, !self.halt.is_waiting()));
        Some(event)
    }

    fn snapshot(&mut self, barrier: Barrier) -> Event {
        self.halt.snapshot(barrier);
        Snapshot(barrier.id.0)
    }

    fn run_until(&mut self, core: &mut Core, last: Event) {
        while core.wait_for(|| self.step()) != last {}
    }
}

fn stop(id: u64) -> Barrier {
    Barrier { synchronous: true, ..barrier(id) }
}

/// The history, up to `last`, of a source that has taken its snapshot for stop 2.
fn while_waiting(coordinator: fn(&Address<()>), last: Event) -> Vec<Entry> {
    let mut core = Core::new();
    let (address, mut task) = Task::new(&core, None);
    address.trigger(stop(2));
    task.step();
    assert_eq!(task.history.pop(), Some((Snapshot(2), WAITS)));
    let thread = spawn(move || {
        coordinator(&address);
        address
    });
    task.run_until(&mut core, last);
    thread.join().unwrap();
    task.history
}

#[test]
fn nothing_runs_between_a_completed_stop_and_the_cancel() {
    let histories = explore_bounded(|| {
        let coordinator = |to: &Address<()>| {
            to.complete(CheckpointId(2));
            to.cancel();
        };
        while_waiting(coordinator, Cancelled)
    });
    assert_eq!(
        histories,
        [vec![(Completed(2), WAITS), (Cancelled, WAITS)], vec![(Cancelled, WAITS)]]
    );
}

#[test]
fn only_the_abort_of_the_stop_itself_resumes_the_task() {
    let histories = explore_bounded(|| {
        let coordinator =
            |to: &Address<()>| [1, 2].into_iter().for_each(|id| to.abort(CheckpointId(id)));
        while_waiting(coordinator, Aborted(2))
    });
    assert_eq!(
        histories,
        [vec![(Aborted(1), WAITS), (Aborted(2), RUNS)], vec![(Aborted(2), RUNS)]]
    );
}

#[test]
fn the_next_checkpoint_resumes_a_task_whose_abort_was_lost() {
    let histories = explore(|| while_waiting(|to| to.trigger(barrier(3)), Snapshot(3)));
    assert_eq!(histories, [[(Snapshot(3), RUNS)]]);
}

#[test]
fn a_second_stop_holds_even_if_the_abort_of_the_first_is_late() {
    let histories = explore(|| {
        let core = Core::new();
        let (address, mut task) = Task::new(&core, None);
        let other = address.clone();
        let late = spawn(move || other.abort(CheckpointId(1)));
        address.trigger(stop(2));
        while task.step().is_some() {}
        late.join().unwrap();
        while task.step().is_some() {}
        task.history
    });
    let (abort_last, abort_first) =
        ([(Snapshot(2), WAITS), (Aborted(1), WAITS)], [(Aborted(1), RUNS), (Snapshot(2), WAITS)]);
    assert_eq!(histories, [abort_last, abort_first]);
}

#[test]
fn an_abort_that_races_with_the_barrier_leaves_the_task_running() {
    let histories = explore_bounded(|| {
        let mut core = Core::new();
        let (mut upstream, input) =
            link(Core::new().doorbell(), core.doorbell(), RecoveryFlag::new(false));
        let (address, mut task) = Task::new(&core, Some(input));
        upstream.enqueue(Message::Barrier(stop(1)));
        let sender = spawn(move || (upstream.send(), upstream));
        let coordinator = spawn(move || {
            address.abort(CheckpointId(1));
            address
        });
        task.run_until(&mut core, Aborted(1));
        assert!(sender.join().unwrap().0);
        coordinator.join().unwrap();
        while task.step().is_some() {}
        task.history
    });
    assert_eq!(
        histories,
        [vec![(Snapshot(1), WAITS), (Aborted(1), RUNS)], vec![(Aborted(1), RUNS)]]
    );
}
