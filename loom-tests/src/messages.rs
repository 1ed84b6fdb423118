//! The mailbox's queue: a message arrives once or is handed back.

use loom::thread::spawn;
use resurge_core::internals::{Mail, Mailbox, mailbox};

use crate::support::{Core, explore, explore_bounded};

fn next_message(mailbox: &mut Mailbox<char>) -> Option<char> {
    mailbox.receive().map(|mail| match mail {
        Mail::TaskMessage(message) => message,
        other => panic!("nobody sent {other:?}"),
    })
}

#[test]
fn letters_from_two_senders_wake_the_task_and_arrive_once() {
    let orders = explore_bounded(|| {
        let mut core = Core::new();
        let (address, mut mailbox) = mailbox(2, core.doorbell());
        let senders = [('a', address.clone()), ('b', address)].map(|(message, address)| {
            // The thread returns its address, since dropping it there would only multiply the
            // schedules.
            spawn(move || (address.post(message), address))
        });
        let order = [(); 2].map(|()| core.wait_for(|| next_message(&mut mailbox)));
        assert_eq!(senders.map(|sender| sender.join().unwrap()).map(|sent| sent.0), [Ok(()); 2]);
        assert_eq!(mailbox.receive(), None);
        order
    });
    assert_eq!(orders, [['a', 'b'], ['b', 'a']]);
}

#[test]
fn a_full_mailbox_takes_a_letter_only_once_a_slot_has_been_read() {
    let posted = explore(|| {
        let (address, mut mailbox) = mailbox(2, Core::new().doorbell());
        assert_eq!(['a', 'b'].map(|message| address.post(message)), [Ok(()); 2]);
        let sender = spawn(move || address.post('c'));
        assert_eq!(next_message(&mut mailbox), Some('a'));
        let posted = sender.join().unwrap();
        (posted, std::iter::from_fn(|| next_message(&mut mailbox)).collect::<String>())
    });
    assert_eq!(posted, [(Ok(()), "bc".into()), (Err('c'), "b".into())]);
}

#[test]
fn of_two_senders_one_gets_the_last_slot() {
    let posted = explore(|| {
        let (address, mut mailbox) = mailbox(2, Core::new().doorbell());
        address.post('a').unwrap();
        let other = address.clone();
        let rival = spawn(move || other.post('b'));
        let posted = [address.post('c'), rival.join().unwrap()];
        (posted, std::iter::from_fn(|| next_message(&mut mailbox)).collect::<String>())
    });
    assert_eq!(posted, [([Ok(()), Err('b')], "ac".into()), ([Err('c'), Ok(())], "ab".into())]);
}
