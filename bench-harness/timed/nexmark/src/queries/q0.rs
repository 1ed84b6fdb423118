//! q0, pass through: every bid.

use resurge::Stream;

use crate::nexmark::events::{Bid, Event};

pub fn bids(events: Stream<Event>) -> Stream<Bid> {
    events.flat_map::<Bid>(|event, out| {
        if let Event::Bid(bid) = event {
            out.emit(bid);
        }
    })
}
