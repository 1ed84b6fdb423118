//! q2, selection: the bids for every 123rd auction.

use resurge::Stream;
use serde::{Deserialize, Serialize};

use crate::events::{Bid, Event};

#[derive(Hash, Serialize, Deserialize)]
pub(crate) struct Selected {
    auction: u64,
    price: u64,
}

pub(crate) fn selected_bids(events: Stream<Event>) -> Stream<Selected> {
    events.flat_map::<Selected>(|event, out| {
        if let Event::Bid(Bid { auction, price, .. }) = event
            && auction % 123 == 0
        {
            out.emit(Selected { auction, price });
        }
    })
}
