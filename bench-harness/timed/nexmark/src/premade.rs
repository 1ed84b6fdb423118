//! Events that are made before the clock starts, and then only read.

use resurge::{
    Context, Dataflow, Out, Result, Source, SourceReader, SourceStatus, Stream, TaskInfo, Watermark,
};

use crate::events::{Auction, Bid, Event, Person, Text};
use crate::generator::{EventFlags, ROUND_AUCTIONS, ROUND_EVENTS};

/// The splits take turns at chunks of events. With single events, every core would read every line of
/// the lists.
const SPLITS: u64 = 120;
const CHUNK: u64 = 1024;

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
    flow.source("events", Premade { lists, flags: *flags, splits: Vec::new() })
}

/// The source, and its reader.
struct Premade {
    lists: &'static Lists,
    flags: EventFlags,
    /// Each split's next event.
    splits: Vec<u64>,
}

impl Source for Premade {
    type Record = Event;
    type Split = u64;
    type Reader = Self;

    fn splits(&self, restored: Option<Vec<u64>>) -> Result<Vec<u64>> {
        Ok(restored.unwrap_or_else(|| (0..SPLITS).map(|split| split * CHUNK).collect()))
    }

    fn open(&self, splits: Vec<u64>, _: &TaskInfo) -> Result<Self> {
        Ok(Self { lists: self.lists, flags: self.flags, splits })
    }
}

impl SourceReader for Premade {
    type Record = Event;
    type Split = u64;

    fn poll(&mut self, out: &mut Out<'_, Event>, _: &mut Context<'_>) -> Result<SourceStatus> {
        let earliest = self.splits.iter_mut().min().filter(|next| **next < self.flags.events);
        let Some(next) = earliest else { return Ok(SourceStatus::Finished) };
        let (mut number, end) = (*next, (*next + 1).next_multiple_of(CHUNK).min(self.flags.events));
        while number < end && out.has_room() {
            out.emit(self.lists.event(number));
            number += 1;
        }
        *next = if number == end { end + (SPLITS - 1) * CHUNK } else { number };
        Ok(SourceStatus::Active)
    }

    fn positions(&self) -> Vec<u64> {
        self.splits.clone()
    }

    fn watermark(&self) -> Watermark {
        let earliest = self.splits.iter().min().map(|&next| next.min(self.flags.events));
        earliest.map(self.flags.times()).map_or(Watermark::START, Watermark::At)
    }
}
