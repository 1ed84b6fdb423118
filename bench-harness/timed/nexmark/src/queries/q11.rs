//! q11, user sessions: how many bids each bidder made before pausing for ten seconds or more.

use std::time::Duration;

use resurge::connectors::Discard;
use resurge::{Plain, Stream, Window, Windows};
use serde::{Deserialize, Serialize};

use crate::events::{Bid, Event};

const GAP: Duration = Duration::from_secs(10);

#[derive(Hash, Serialize, Deserialize)]
pub(crate) struct Session {
    bidder: u64,
    bids: u64,
    start: i64,
    end: i64,
}

pub(crate) fn sessions(events: Stream<Event>) -> Stream<Session> {
    let bids = events.flat_map::<Plain<[u64; 2]>>(|event, out| {
        if let Event::Bid(Bid { bidder, time, .. }) = event {
            out.emit([bidder, time.cast_unsigned()]);
        }
    });
    let (counts, late) = bids.key_by(|[bidder, _]| bidder).window(
        "bids per session",
        Windows::session(GAP, |count, later| *count += later),
        |[_, time]| time.cast_signed(),
        |count: &mut u64, _| *count += 1,
    );
    late.sink("late bids", Discard::new());
    counts.map(|(bidder, Window { start, end }, bids)| Session { bidder, bids, start, end })
}
