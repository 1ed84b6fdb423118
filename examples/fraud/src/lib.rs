//! Fraud alerts for card payments. The job is a function of its streams, so that tests can feed it.

use std::collections::BTreeMap;
use std::time::Duration;

use resurge::{SideInput, Stream};
use serde::{Deserialize, Serialize};

/// A card whose payments each come within this long of the last is on a spree.
pub const SPREE_GAP: Duration = Duration::from_secs(60);
pub const SPREE_PAYMENTS: u32 = 3;
/// A payment must be confirmed within this many milliseconds of the wall clock.
pub const CONFIRM_WITHIN_MS: i64 = 600_000;

/// The most cents that one payment may have, by country.
pub type Limits = BTreeMap<String, u64>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Payment {
    pub id: u64,
    pub card: u64,
    pub country: String,
    pub cents: u64,
    pub time_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Event {
    Paid(Payment),
    Confirmed { id: u64 },
}

/// Each names a payment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Alert {
    OverLimit(u64),
    Spree(u64),
    Unconfirmed(u64),
}

pub fn alerts(events: Stream<Event>, limits: SideInput<Limits>) -> Stream<Alert> {
    let [events, copies] = events.tee();
    let payments = copies.flat_map::<Payment>(|event, out| {
        if let Event::Paid(payment) = event {
            out.emit(payment);
        }
    });
    let [by_country, by_card] = payments.tee();
    over_limit(by_country, limits).union(sprees(by_card)).union(unconfirmed(events))
}

/// Every task sees the rules, so this needs no key.
fn over_limit(payments: Stream<Payment>, mut limits: SideInput<Limits>) -> Stream<Alert> {
    payments
        .filter(move |it| limits.get().get(&it.country).is_some_and(|limit| it.cents > *limit))
        .map(|payment| Alert::OverLimit(payment.id))
}

/// A card's count expires once it has been quiet, so old cards take no room.
fn sprees(payments: Stream<Payment>) -> Stream<Alert> {
    payments
        .key_by(|payment| &payment.card)
        .expire_after_event_time(SPREE_GAP, |payment| payment.time_ms)
        .process::<u32, Alert>("sprees", |count, payment, out| {
            let count = count.or_default();
            *count += 1;
            if *count == SPREE_PAYMENTS {
                out.emit(Alert::Spree(payment.id));
            }
        })
}

/// The timer is on the wall clock, so it fires even if no further event ever comes.
fn unconfirmed(events: Stream<Event>) -> Stream<Alert> {
    events
        .key_by(|(Event::Paid(Payment { id, .. }) | Event::Confirmed { id })| id)
        .process_with_timers::<i64, Alert>(
            "unconfirmed",
            |deadline, timers, event, _| match event {
                Event::Paid(_) => {
                    let time = *deadline.or_insert_with(|| timers.wall_time() + CONFIRM_WITHIN_MS);
                    timers.set_wall(time);
                }
                Event::Confirmed { .. } => {
                    if let Some(time) = deadline.take() {
                        timers.cancel_wall(time);
                    }
                }
            },
            |id, deadline, _, _, out| {
                deadline.take();
                out.emit(Alert::Unconfirmed(*id));
            },
        )
}
