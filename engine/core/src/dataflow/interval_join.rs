//! Joins two keyed streams by how far apart their records are in event time.

use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::keyed::KeyedStream;
use super::window::{WithLate, split};
use crate::operator::KeySelector;
use crate::record::{Either, OneOf};
use crate::state::Map;

/// Whether a record is of the second stream, its time, and its number among those of that time.
type Place = (bool, i64, u64);

#[derive(Serialize, Deserialize)]
enum Held<T, R> {
    Own(T),
    Other(R),
}

fn places(is_other: bool, from: i64, to: i64) -> RangeInclusive<Place> {
    (is_other, from, 0)..=(is_other, to, u64::MAX)
}

/// The offsets at which a record's partners lie.
#[derive(Clone, Copy)]
struct Offsets(i64, i64);

impl Offsets {
    fn partners(self, is_other: bool, time: i64) -> (i64, i64) {
        match is_other {
            false => (time.saturating_add(self.0), time.saturating_add(self.1)),
            true => (time.saturating_sub(self.1), time.saturating_sub(self.0)),
        }
    }

    /// The watermark from which a record can have no further partner.
    fn end(self, (is_other, time, _): Place) -> i64 {
        self.partners(is_other, time).1.saturating_add(1)
    }
}

impl<T, K> KeyedStream<T, K>
where
    T: Clone + Serialize + DeserializeOwned + 'static,
    K: KeySelector<T>,
{
    /// Emits each pair of records, one from each stream, that share a key and for which the other's
    /// time less the own is within `offsets_ms`. The second stream has the records that came behind
    /// the watermark.
    ///
    /// A pair is emitted as soon as both have come, and a record is kept until the watermark has passed
    /// all its partners. A later window operator should take the greater of a pair's times.
    ///
    /// ```
    /// # use resurge::connectors::{Discard, Generator};
    /// # use resurge::{Config, Dataflow};
    /// let flow = Dataflow::new("orders paid within a minute");
    /// let events = Generator::new(100, |n| (n, n as i64 * 1000)).timed(|n| n as i64 * 1000);
    /// let orders = flow.source("orders", events.clone()).key_by(|(order, _)| order);
    /// let payments = flow.source("payments", events).key_by(|(order, _)| order);
    /// let time = |it: &(u64, i64)| it.1;
    /// let (pairs, late) = orders.interval_join(payments, "paid", 0..=60_000, time, time);
    /// pairs.sink("pairs", Discard::new());
    /// late.sink("late", Discard::new());
    /// flow.start(Config::default())?.wait()?;
    /// # Ok::<(), resurge::Error>(())
    /// ```
    pub fn interval_join<R, KR>(
        self,
        other: KeyedStream<R, KR>,
        name: &str,
        offsets_ms: RangeInclusive<i64>,
        own_time: impl Fn(&T) -> i64 + Clone + Send + 'static,
        other_time: impl Fn(&R) -> i64 + Clone + Send + 'static,
    ) -> WithLate<(T, R), OneOf<T, R>>
    where
        R: Clone + Serialize + DeserializeOwned + 'static,
        KR: KeySelector<R, Key = K::Key>,
    {
        if offsets_ms.is_empty() {
            let message = format!("no pair lies within the offsets of {name:?}");
            self.stream.refuse(message, "the least offset first");
        }
        let offsets = Offsets(*offsets_ms.start(), *offsets_ms.end());
        let keyed = self.connect(other);
        let both = keyed.process_with_timers::<Map<Place, Held<T, R>>, OneOf<(T, R), OneOf<T, R>>>(
            name,
            move |state, timers, record, out| {
                let (is_other, time) = match &record {
                    Either::Left(own) => (false, own_time(own)),
                    Either::Right(other) => (true, other_time(other)),
                };
                if time < timers.watermark() {
                    timers.count_late();
                    return out.emit(Either::Right(record));
                }
                let (held, (from, to)) = (state.or_default(), offsets.partners(is_other, time));
                for (_, partner) in held.range(places(!is_other, from, to)) {
                    if let (Either::Left(own), Held::Other(other))
                    | (Either::Right(other), Held::Own(own)) = (&record, partner)
                    {
                        out.emit(Either::Left((own.clone(), other.clone())));
                    }
                }
                let last = held.range(places(is_other, time, time)).next_back();
                let place = (is_other, time, last.map_or(0, |(place, _)| place.2 + 1));
                let record = match record {
                    Either::Left(own) => Held::Own(own),
                    Either::Right(other) => Held::Other(other),
                };
                held.insert(place, record);
                // A timer for each side's earliest record is enough, since each firing sets the next.
                if earliest(held, is_other) == Some(place) {
                    timers.set(offsets.end(place));
                }
            },
            move |_, state, timers, time, _| {
                let Some(held) = state.get_mut() else { return };
                for is_other in [false, true] {
                    while let Some(place) = earliest(held, is_other) {
                        if offsets.end(place) > time {
                            timers.set(offsets.end(place));
                            break;
                        }
                        held.remove(&place);
                    }
                }
                if held.is_empty() {
                    state.take();
                }
            },
        );
        both.define_windows(format!("pairs {} to {} ms apart", offsets.0, offsets.1));
        split(both)
    }
}

fn earliest<V>(held: &Map<Place, V>, is_other: bool) -> Option<Place> {
    held.range(places(is_other, i64::MIN, i64::MAX)).next().map(|(place, _)| *place)
}
