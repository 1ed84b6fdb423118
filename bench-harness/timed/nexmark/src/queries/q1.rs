//! q1, currency conversion: every bid, at 0.908 euros to the dollar.

use resurge::Stream;

use crate::events::{Bid, Event};

/// The prices are in thousandths of a euro cent, which keeps them exact.
pub(crate) fn bids_in_euros(events: Stream<Event>) -> Stream<Bid> {
    events.flat_map::<Bid>(|event, out| {
        if let Event::Bid(bid) = event {
            out.emit(Bid { price: bid.price * 908, ..bid });
        }
    })
}
