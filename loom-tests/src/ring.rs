//! The ring, bare and as a channel between two cores.

use loom::thread::{spawn, yield_now};
use resurge_core::internals::{Message, Pool, RecoveryFlag, link, ring};

use crate::support::{Core, barrier, explore};

#[test]
fn values_arrive_once_and_in_order_as_slots_are_reused() {
    let refusals = explore(|| {
        let (mut producer, mut consumer) = ring(2);
        let sending = spawn(move || {
            let mut refused = false;
            for value in 0..3 {
                while let Err(back) = producer.push(value) {
                    assert_eq!(back, value);
                    refused = true;
                    yield_now();
                }
            }
            refused
        });
        let mut received = Vec::new();
        while received.len() < 3 {
            match consumer.pop() {
                Some(value) => received.push(value),
                None => yield_now(),
            }
        }
        let refused = sending.join().unwrap();
        assert_eq!((received, consumer.pop()), (vec![0, 1, 2], None));
        refused
    });
    assert_eq!(refusals, [false, true]);
}

#[test]
fn a_channel_wakes_its_receiver_with_a_barrier_before_the_segment_behind_it() {
    let parked = explore(|| {
        let (home, mut away) = (Core::new(), Core::new());
        let pool = Pool::map(1, 64, home.doorbell()).unwrap();
        let (mut sender, mut receiver) =
            link(home.doorbell(), away.doorbell(), RecoveryFlag::new(false));
        let receiving = spawn(move || {
            match [(); 2].map(|()| away.wait_for(|| receiver.receive())) {
                [Message::Barrier(first), Message::Segment(second)] => {
                    assert_eq!((first, second.bytes()), (barrier(1), &[7][..]));
                }
                _ => panic!("the messages changed places"),
            }
            away.parks > 0
        });
        let mut segment = pool.account(1).take().unwrap();
        segment.room()[0] = 7;
        segment.advance(1);
        sender.enqueue(Message::Barrier(barrier(1)));
        sender.enqueue(Message::Segment(segment.seal()));
        assert!(sender.send());
        let parked = receiving.join().unwrap();
        assert_eq!(pool.outstanding(), 0);
        parked
    });
    assert_eq!(parked, [false, true]);
}
