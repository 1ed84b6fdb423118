//! Makes an event from its number alone, without allocating. `Events.java` does the same
//! arithmetic.
//!
//! The `nexmark` crate would cost more than the queries do, and Java could not repeat its rows.

use std::hint::select_unpredictable;
use std::io::{self, BufWriter, Write};
use std::sync::LazyLock;

use clap::Args;
use resurge::connectors::Generator;
use resurge::{Dataflow, Stream};
use resurge_cli::units;
use serde::{Deserialize, Serialize};

use super::events::{Auction, Bid, Event, Person, Text};

/// Each round has a person, then the auctions, and bids for the rest.
pub(crate) const ROUND_EVENTS: u64 = 50;
pub(crate) const ROUND_AUCTIONS: u64 = 3;
const FIRST_ID: u64 = 1000;
/// 2025-01-01T00:00:00Z.
const FIRST_TIME: i64 = 1_735_689_600_000;
const ACTIVE_PEOPLE: u64 = 1000;
const ACTIVE_AUCTIONS: u64 = 100;
/// An event may name this many people or auctions that are yet to come.
const LEAD: u64 = 10;
/// One in this many people and auctions is hot: it draws most of the activity until the next hot
/// one appears.
const HOT_EVERY: u64 = 100;
const STATES: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const DECADES: [u64; 6] = [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000];
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
/// Even at one event a second, the last event's time in nanoseconds then fits a Java `long`.
const MAX_EVENTS: u64 = 9_000_000_000;
const SECOND_NS: u64 = 1_000_000_000;

/// The key by which q5 or q8 takes an event.
#[derive(Clone, Copy, Debug)]
pub enum Subject {
    Person { id: u64 },
    Auction { seller: u64 },
    Bid { auction: u64 },
}

/// Which events there are.
#[derive(Args, Clone, Copy, Debug, Serialize, Deserialize)]
#[command(next_help_heading = "Events")]
pub struct EventFlags {
    /// People, auctions and bids together
    #[arg(long, value_name = "N", default_value = "20M", value_parser = units::count_up_to::<MAX_EVENTS>)]
    pub events: u64,
    /// Events per second of event time, which sets how many a window holds
    #[arg(long, value_name = "N", default_value = "10k", value_parser = units::count_up_to::<SECOND_NS>)]
    pub event_rate: u64,
    /// Varies the events
    #[arg(long, value_name = "N", default_value = "0")]
    pub seed: u64,
}

impl EventFlags {
    pub fn spacing_ns(&self) -> u64 {
        SECOND_NS / self.event_rate
    }

    /// The events as a source of `flow`. `before` is told the number of each that is to be made.
    pub(crate) fn stream(
        &self,
        flow: &Dataflow,
        before: impl Fn(u64) + Clone + Send + Sync + 'static,
    ) -> Stream<Event> {
        let maker = EventMaker::new(self);
        let events = Generator::new(self.events, move |number| {
            before(number);
            maker.event(number)
        });
        flow.source("events", events.timed(self.times()))
    }

    /// Gives each event's time from its number.
    pub fn times(&self) -> impl Fn(u64) -> i64 + Copy + use<> {
        let maker = EventMaker::new(self);
        move |number| maker.time(number)
    }

    /// Gives whom each event is about, from its number.
    pub fn subjects(&self) -> impl Fn(u64) -> Subject + Copy + use<> {
        let maker = EventMaker::new(self);
        move |number| match maker.event(number) {
            Event::Person(person) => Subject::Person { id: person.id },
            Event::Auction(Auction { seller, .. }) => Subject::Auction { seller },
            Event::Bid(Bid { auction, .. }) => Subject::Bid { auction },
        }
    }

    /// Writes every event as a line of JSON.
    pub fn write_json_lines(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        for event in self.iter() {
            serde_json::to_writer(&mut out, &event)?;
            out.write_all(b"\n")?;
        }
        out.flush()
    }

    /// The events, in order of time.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Event> + use<> {
        let maker = EventMaker::new(self);
        (0..self.events).map(move |number| maker.event(number))
    }
}

#[derive(Clone, Copy)]
struct EventMaker {
    salt: u64,
    spacing_ns: u64,
    texts: &'static Texts,
}

impl EventMaker {
    fn new(flags: &EventFlags) -> Self {
        static TEXTS: LazyLock<Texts> = LazyLock::new(|| Texts {
            words: Pool::new(12),
            lines: Pool::new(68),
            paragraphs: Pool::new(128),
            pages: Pool::new(372),
        });
        Self { salt: mix(flags.seed), spacing_ns: flags.spacing_ns(), texts: &TEXTS }
    }

    #[inline(always)]
    fn time(&self, number: u64) -> i64 {
        FIRST_TIME + (number * self.spacing_ns / 1_000_000).cast_signed()
    }

    #[inline(always)]
    fn event(&self, number: u64) -> Event {
        let (round, place) = (number / ROUND_EVENTS, number % ROUND_EVENTS);
        let (bits, time) = (mix(self.salt.wrapping_add(number)), self.time(number));
        let Texts { words, lines, paragraphs, pages } = self.texts;
        match place {
            0 => Event::Person(Box::new(Person {
                id: FIRST_ID + round,
                name: words.pick(bits),
                email: words.pick(bits >> 8),
                credit_card: words.pick(bits >> 16),
                city: words.pick(bits >> 24),
                state: STATES[below(bits >> 32, 6) as usize].into(),
                time,
                extra: paragraphs.pick(bits >> 56),
            })),
            1..=ROUND_AUCTIONS => {
                let lifetime = ACTIVE_AUCTIONS * ROUND_EVENTS / ROUND_AUCTIONS;
                let initial_bid = price(bits);
                Event::Auction(Auction {
                    id: FIRST_ID + round * ROUND_AUCTIONS + place - 1,
                    item: words.pick(bits >> 56),
                    description: lines.pick(bits >> 56),
                    initial_bid,
                    reserve: initial_bid + price(!bits),
                    time,
                    expires: self.time(number + below(bits >> 40, 2 * lifetime)) + 1,
                    seller: choose(bits >> 48 & 3 != 0, round, ACTIVE_PEOPLE, 0, bits),
                    category: 10 + below(bits >> 16, 5),
                    extra: pages.pick(bits >> 56),
                })
            }
            _ => {
                let newest_auction = (round + 1) * ROUND_AUCTIONS - 1;
                Event::Bid(Bid {
                    auction: choose(bits >> 50 & 1 != 0, newest_auction, ACTIVE_AUCTIONS, 0, bits),
                    // The hot bidder is the person after the hot seller, so that the two differ.
                    bidder: choose(bits >> 48 & 3 != 0, round, ACTIVE_PEOPLE, 1, bits >> 16),
                    price: price(bits),
                    time,
                    extra: lines.pick(bits >> 56),
                })
            }
        }
    }
}

/// The id of the hot person or auction, or else of any of the latest `active`, which end at
/// `newest`.
#[inline(always)]
fn choose(is_hot: bool, newest: u64, active: u64, hot_offset: u64, bits: u64) -> u64 {
    let active = active.min(newest + 1);
    let any = newest + 1 - active + below(bits, active + LEAD);
    FIRST_ID + select_unpredictable(is_hot, newest / HOT_EVERY * HOT_EVERY + hot_offset, any)
}

/// From a dollar to a million, with each power of ten as likely as the next.
#[inline(always)]
fn price(bits: u64) -> u64 {
    let least = DECADES[below(bits >> 32, 6) as usize];
    least + (((bits.wrapping_mul(GOLDEN) >> 32) * 9 * least) >> 32)
}

/// Scales the lowest sixteen bits to a number below `bound`.
#[inline(always)]
fn below(bits: u64, bound: u64) -> u64 {
    ((bits & 0xffff) * bound) >> 16
}

#[inline(always)]
fn mix(number: u64) -> u64 {
    let stir = |bits: u64| (bits ^ bits >> 32).wrapping_mul(GOLDEN);
    let bits = stir(stir(number.wrapping_mul(GOLDEN)));
    bits ^ bits >> 32
}

struct Texts {
    words: Pool,
    lines: Pool,
    paragraphs: Pool,
    pages: Pool,
}

struct Pool([String; 256]);

impl Pool {
    /// Random letters, within a quarter of `mean_length`.
    fn new(mean_length: u64) -> Self {
        Self(std::array::from_fn(|index| {
            let bits = mix(mean_length << 8 | index as u64);
            let length = mean_length * 3 / 4 + below(bits, mean_length / 2 + 1);
            (0..length).map(|at| char::from(b'a' + below(mix(bits ^ at), 26) as u8)).collect()
        }))
    }

    #[inline(always)]
    fn pick(&'static self, bits: u64) -> Text {
        Text::Borrowed(&self.0[usize::from(bits as u8)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_events_have_nexmarks_proportions_and_skew() {
        let (mut people, mut auctions, mut bids) = (0, 0, Vec::new());
        for event in (EventFlags { events: 100_000, event_rate: 10_000, seed: 1 }).iter() {
            match event {
                Event::Person(_) => people += 1,
                Event::Auction(_) => auctions += 1,
                Event::Bid(bid) => bids.push(bid),
            }
        }
        assert_eq!((people, auctions, bids.len()), (2000, 6000, 92_000));
        assert_eq!(bids[91_999].time - bids[0].time, 9999);
        let percent = |test: fn(&&Bid) -> bool| bids.iter().filter(test).count() / 920;
        assert!((49..=51).contains(&percent(|bid| bid.auction % 100 == 0)));
        assert!((74..=76).contains(&percent(|bid| bid.bidder % 100 == 1)));
        assert!((49..=50).contains(&percent(|bid| bid.price < 100_000)));
    }
}
