//! What happens on an auction site. Times are milliseconds since the epoch, and prices are cents.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// The generator lends its text. A record that has crossed a channel owns it.
pub(crate) type Text = Cow<'static, str>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Event {
    Person(Person),
    Auction(Auction),
    Bid(Bid),
}

#[derive(Serialize, Deserialize)]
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

#[derive(Serialize, Deserialize)]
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
    /// The same bid, with its text held in another way.
    pub(crate) fn with_extra<U>(&self, extra: U) -> Bid<U> {
        let Self { auction, bidder, price, time, .. } = *self;
        Bid { auction, bidder, price, time, extra }
    }
}
