//! q7, highest bid: the highest bids of each ten seconds.
//!
//! One key per window would leave one task to do it all, so each of many shards first finds its own.

use std::time::Duration;

use resurge::connectors::Discard;
use resurge::{Encoder, Error, ErrorKind, Record, Result, Stream, Windows};

use super::top::Top;
use crate::events::{Bid, Event, Text};

const SIZE: Duration = Duration::from_secs(10);
const SHARDS: u64 = 256;

/// A bid with a codec of its own, whose text is read in place. Only a bid that is the highest so
/// far is copied.
struct Borrowed;

impl Record for Borrowed {
    type View<'a> = Bid<&'a str>;

    fn encode(bid: &Bid<&str>, to: &mut Encoder<'_>) -> Result<()> {
        let numbers = [bid.auction, bid.bidder, bid.price, bid.time.cast_unsigned()];
        to.put(numbers.map(u64::to_le_bytes).as_flattened());
        to.put(bid.extra.as_bytes());
        Ok(())
    }

    fn decode(bytes: &[u8]) -> Result<Bid<&str>> {
        let not_a_bid = || Error::new(ErrorKind::Codec, "a record is not a bid");
        let (numbers, text) = bytes.split_first_chunk::<32>().ok_or_else(not_a_bid)?;
        let [auction, bidder, price, time] =
            std::array::from_fn(|at| u64::from_le_bytes(numbers.as_chunks().0[at]));
        let extra = str::from_utf8(text).map_err(|_| not_a_bid())?;
        Ok(Bid { auction, bidder, price, time: time.cast_signed(), extra })
    }
}

pub(crate) fn highest_bids(events: Stream<Event>) -> Stream<Bid> {
    let bids = events.flat_map::<Borrowed>(|event, out| {
        if let Event::Bid(bid) = &event {
            out.emit(bid.with_extra(&*bid.extra));
        }
    });
    let (shards, late) = bids.key_by_value(|bid| bid.price % SHARDS).window(
        "highest per shard",
        Windows::tumbling(SIZE),
        |bid| bid.time,
        |top: &mut Top<Bid>, bid| {
            top.offer(bid.price, || bid.with_extra(Text::Owned(bid.extra.into())));
        },
    );
    late.sink("late bids", Discard::new());

    let (tops, late) = shards.key_by(|(_, window, _)| &window.start).window(
        "highest",
        Windows::tumbling(SIZE),
        |(_, window, _)| window.end - 1,
        |top: &mut Top<Bid>, (.., shard)| {
            shard.items.iter().for_each(|bid| top.offer(bid.price, || bid.clone()));
        },
    );
    late.sink("late shards", Discard::new());

    tops.flat_map::<Bid>(|(.., top), out| top.items.into_iter().for_each(|bid| out.emit(bid)))
}
