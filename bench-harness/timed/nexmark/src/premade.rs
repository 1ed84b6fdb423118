//! Events that are made before the clock starts, and then only read.

use resurge::connectors::Generator;
use resurge::{Dataflow, Stream};

use crate::events::{Auction, Bid, Event, Person, Text};
use crate::generator::{EventFlags, ROUND_AUCTIONS, ROUND_EVENTS};

/// An `Event` is as large as an auction, so each kind has a list of its own.
#[derive(Default)]
struct Lists {
    people: Vec<Person>,
    auctions: Vec<Auction>,
    bids: Vec<Bid<&'static str>>,
}

impl Lists {
    #[inline(always)]
    fn event(&self, number: u64) -> Event {
        let (round, place) = (number / ROUND_EVENTS, number % ROUND_EVENTS);
        match place {
            0 => Event::Person(self.people[round as usize].clone().into()),
            1..=ROUND_AUCTIONS => {
                Event::Auction(self.auctions[(round * ROUND_AUCTIONS + place - 1) as usize].clone())
            }
            _ => {
                let bid = &self.bids[(number - (round + 1) * (1 + ROUND_AUCTIONS)) as usize];
                Event::Bid(bid.with_extra(bid.extra.into()))
            }
        }
    }
}

pub(crate) fn stream(flags: &EventFlags, flow: &Dataflow) -> Stream<Event> {
    let mut lists = Lists::default();
    for event in flags.iter() {
        match event {
            Event::Person(it) => lists.people.push(*it),
            Event::Auction(it) => lists.auctions.push(it),
            Event::Bid(it @ Bid { extra: Text::Borrowed(extra), .. }) => {
                lists.bids.push(it.with_extra(extra))
            }
            Event::Bid(_) => unreachable!("the generator lends its text"),
        }
    }
    // The lists are never freed, since the job's end, which would do that, is inside the clock.
    let lists: &Lists = Box::leak(lists.into());
    let events = Generator::new(flags.events, |number| lists.event(number));
    flow.source("events", events.timed(flags.times()))
}
