//! q5, hot items: every two seconds, the auctions with the most bids in the last ten.
//!
//! A sliding window adds each record to all its windows. So the bids are first counted once, in
//! panes as long as the slide, and only the counts slide.

use std::time::Duration;

use resurge::connectors::Discard;
use resurge::{Plain, Stream, Windows};
use serde::{Deserialize, Serialize};

use super::top::Top;
use crate::events::{Bid, Event};

const SIZE: Duration = Duration::from_secs(10);
const SLIDE: Duration = Duration::from_secs(2);

#[derive(Hash, Serialize, Deserialize)]
pub(crate) struct HotItem {
    start: i64,
    auction: u64,
    bids: u64,
}

pub(crate) fn hot_items(events: Stream<Event>) -> Stream<HotItem> {
    let bids = events.flat_map::<Plain<[u64; 2]>>(|event, out| {
        if let Event::Bid(Bid { auction, time, .. }) = event {
            out.emit([auction, time.cast_unsigned()]);
        }
    });
    let (panes, late) = bids.key_by(|[auction, _]| auction).window(
        "bids per pane",
        Windows::tumbling(SLIDE),
        |[_, time]| time.cast_signed(),
        |count: &mut u64, _| *count += 1,
    );
    late.sink("late bids", Discard::new());

    let (counts, late) = panes.key_by(|(auction, ..)| auction).window(
        "bids per window",
        Windows::sliding(SIZE, SLIDE),
        |(_, pane, _)| pane.end - 1,
        |sum: &mut u64, (.., count)| *sum += count,
    );
    late.sink("late panes", Discard::new());

    let (tops, late) = counts.key_by(|(_, window, _)| &window.start).window(
        "most bids",
        Windows::tumbling(SLIDE),
        |(_, window, _)| window.end - 1,
        |top: &mut Top<u64>, &(auction, _, count)| top.offer(count, || auction),
    );
    late.sink("late counts", Discard::new());

    tops.flat_map::<HotItem>(|(start, _, Top { score: bids, items }), out| {
        items.into_iter().for_each(|auction| out.emit(HotItem { start, auction, bids }));
    })
}
