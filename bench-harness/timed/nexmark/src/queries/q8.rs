//! q8, new users: the people who opened an auction in the ten seconds in which they joined.
//!
//! `join` would give a row for each auction. One window over both streams gives one per person.

use std::time::Duration;

use resurge::connectors::Discard;
use resurge::{Either, Stream, Windows};
use serde::{Deserialize, Serialize};

use crate::events::{Event, Text};

const SIZE: Duration = Duration::from_secs(10);

#[derive(Hash, Serialize, Deserialize)]
pub(crate) struct NewSeller {
    id: u64,
    name: Text,
    start: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    name: Option<Text>,
    sells: bool,
}

pub(crate) fn new_sellers(events: Stream<Event>) -> Stream<NewSeller> {
    let (people, auctions) =
        events.fork::<(u64, i64, Text), (u64, i64)>(|event, people, auctions| match event {
            Event::Person(it) => people.emit((it.id, it.time, it.name)),
            Event::Auction(it) => auctions.emit((it.seller, it.time)),
            Event::Bid(_) => {}
        });
    let both = people.key_by(|(id, ..)| id).connect(auctions.key_by(|(seller, _)| seller));
    let (seen, late) = both.window(
        "people and sellers",
        Windows::tumbling(SIZE),
        |(Either::Left((_, time, _)) | Either::Right((_, time)))| *time,
        |seen: &mut Seen, either| match either {
            Either::Left((.., name)) => seen.name = Some(name.clone()),
            Either::Right(_) => seen.sells = true,
        },
    );
    late.sink("late events", Discard::new());

    seen.flat_map::<NewSeller>(|(id, window, seen), out| {
        if let Seen { name: Some(name), sells: true } = seen {
            out.emit(NewSeller { id, name, start: window.start });
        }
    })
}
