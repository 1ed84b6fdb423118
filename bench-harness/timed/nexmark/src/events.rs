//! What happens on an auction site. Times are milliseconds since the epoch, and prices are cents.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub(crate) const DAY_MS: i64 = 86_400_000;

/// The generator lends its text. A record that has crossed a channel owns it.
pub(crate) type Text = Cow<'static, str>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Event {
    /// Boxed, since it is rare and would make every event too large to travel in a batch.
    Person(Box<Person>),
    Auction(Auction),
    Bid(Bid),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Person {
    pub id: u64,
    pub name: Text,
    pub email: Text,
    pub credit_card: Text,
    pub city: Text,
    pub state: Text,
    pub time: i64,
    pub extra: Text,
}

#[derive(Clone, Hash, Serialize, Deserialize)]
pub(crate) struct Auction {
    pub id: u64,
    pub item: Text,
    pub description: Text,
    pub initial_bid: u64,
    pub reserve: u64,
    pub time: i64,
    pub expires: i64,
    pub seller: u64,
    pub category: u64,
    pub extra: Text,
}

#[derive(Clone, Hash, Serialize, Deserialize)]
pub(crate) struct Bid<T = Text> {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub time: i64,
    pub extra: T,
}

impl<T> Bid<T> {
    /// Half of the bids come through one of 4 channels, and the rest through one of 10,000 more.
    #[inline]
    pub(crate) fn channel(&self) -> u64 {
        if self.price.is_multiple_of(2) { self.price / 2 % 4 } else { 4 + self.price / 2 % 10_000 }
    }

    /// The higher price wins, and then the earlier bid. The rest only makes the order total.
    #[inline]
    pub(crate) fn beats(&self, other: &Self) -> bool
    where
        T: Ord,
    {
        (other.price, self.time, self.bidder, &self.extra)
            < (self.price, other.time, other.bidder, &other.extra)
    }

    /// The same bid, with its text held in another way.
    pub(crate) fn with_extra<U>(&self, extra: U) -> Bid<U> {
        let Self { auction, bidder, price, time, .. } = *self;
        Bid { auction, bidder, price, time, extra }
    }
}
