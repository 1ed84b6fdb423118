//! q0, pass through: every bid.

use resurge::Stream;

use crate::events::{Bid, Event};

pub(crate) fn bids(events: Stream<Event>) -> Stream<Bid> {
    events.flat_map::<Bid>(|event, out| {
        if let Event::Bid(bid) = event {
            out.emit(bid);
        }
    })
}
