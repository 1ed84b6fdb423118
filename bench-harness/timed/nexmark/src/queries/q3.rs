//! q3, local item suggestion: who in Oregon, Idaho or California sells in category 10?
//!
//! A join with no window, written as two keyed streams that share one state.

use resurge::{Either, Stream};
use serde::{Deserialize, Serialize};

use crate::events::{Event, Text};

#[derive(Hash, Serialize, Deserialize)]
pub(crate) struct LocalItem {
    seller: Seller,
    auction: u64,
}

#[derive(Clone, Hash, Serialize, Deserialize)]
struct Seller {
    name: Text,
    city: Text,
    state: Text,
}

#[derive(Default, Serialize, Deserialize)]
struct Known {
    seller: Option<Seller>,
    /// Auctions that came before their seller.
    waiting: Vec<u64>,
}

pub(crate) fn local_items(events: Stream<Event>) -> Stream<LocalItem> {
    let (people, auctions) =
        events.fork::<(u64, Seller), (u64, u64)>(|event, people, auctions| match event {
            Event::Person(it) if matches!(&*it.state, "OR" | "ID" | "CA") => {
                people.emit((it.id, Seller { name: it.name, city: it.city, state: it.state }));
            }
            Event::Auction(it) if it.category == 10 => auctions.emit((it.seller, it.id)),
            _ => {}
        });
    let both = people.key_by(|(id, _)| id).connect(auctions.key_by(|(seller, _)| seller));
    both.process::<Known, LocalItem>("join", |state, either, out| {
        let known = state.or_default();
        match (either, &known.seller) {
            (Either::Left((_, seller)), _) => {
                for auction in std::mem::take(&mut known.waiting) {
                    out.emit(LocalItem { seller: seller.clone(), auction });
                }
                known.seller = Some(seller);
            }
            (Either::Right((_, auction)), Some(seller)) => {
                out.emit(LocalItem { seller: seller.clone(), auction });
            }
            (Either::Right((_, auction)), None) => known.waiting.push(auction),
        }
    })
}
