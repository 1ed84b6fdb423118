//! The times of one key's timers.

use std::collections::BTreeSet;

use crate::error::{Error, ErrorKind, Result};
use crate::ids::{ByDomain, DOMAINS, TimeDomain};
use crate::record;

/// What an operator keeps of a key's timers: their [`Times`], or `()` if it has none.
pub trait KeyTimers: Default + 'static {
    const CAN_BE_SET: bool;

    fn is_empty(&self) -> bool;
    /// In ascending order.
    fn iter(&self, domain: TimeDomain) -> impl Iterator<Item = i64>;
    fn from_stored<I: Iterator<Item = i64>>(times: impl Fn(TimeDomain) -> I) -> Result<Self>;
    /// Reads them off the front of an entry of format 1.
    fn take_legacy(bytes: &mut &[u8]) -> Result<Self>;
    fn heap_bytes(&self) -> usize;
}

impl KeyTimers for () {
    const CAN_BE_SET: bool = false;

    #[inline]
    fn is_empty(&self) -> bool {
        true
    }

    #[inline]
    fn iter(&self, _: TimeDomain) -> impl Iterator<Item = i64> {
        std::iter::empty()
    }

    #[inline]
    fn from_stored<I: Iterator<Item = i64>>(times: impl Fn(TimeDomain) -> I) -> Result<Self> {
        if DOMAINS.into_iter().all(|domain| times(domain).next().is_none()) {
            return Ok(());
        }
        let message = "the stored state has timers, which this operator cannot fire";
        Err(Error::new(ErrorKind::Mismatch, message).with_hint("keep the operator's timers"))
    }

    fn take_legacy(_: &mut &[u8]) -> Result<Self> {
        Ok(())
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

/// Most keys have one timer, in event time, which then needs no allocation.
#[derive(Default)]
pub(crate) struct Times {
    /// The earliest in event time.
    first: Option<i64>,
    /// Boxed, which keeps every entry of the table smaller.
    rest: Option<Box<ByDomain<BTreeSet<i64>>>>,
}

impl Times {
    #[inline]
    pub(crate) fn contains(&self, domain: TimeDomain, time: i64) -> bool {
        self.first_of(domain) == Some(time)
            || self.rest.as_ref().is_some_and(|rest| rest[domain].contains(&time))
    }

    /// Says whether it is new.
    #[inline]
    pub(crate) fn insert(&mut self, domain: TimeDomain, mut time: i64) -> bool {
        if domain == TimeDomain::Event {
            match self.first.replace(self.first.map_or(time, |first| first.min(time))) {
                None => return true,
                Some(first) if first == time => return false,
                Some(first) => time = time.max(first),
            }
        }
        self.rest.get_or_insert_default()[domain].insert(time)
    }

    #[inline]
    pub(crate) fn remove(&mut self, domain: TimeDomain, time: i64) {
        if self.first_of(domain) == Some(time) {
            self.first = self.rest.as_mut().and_then(|rest| rest[domain].pop_first());
        } else if let Some(rest) = &mut self.rest {
            rest[domain].remove(&time);
        }
    }

    #[inline]
    fn first_of(&self, domain: TimeDomain) -> Option<i64> {
        self.first.filter(|_| domain == TimeDomain::Event)
    }
}

impl KeyTimers for Times {
    const CAN_BE_SET: bool = true;

    #[inline]
    fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.iter().all(|rest| rest[TimeDomain::Wall].is_empty())
    }

    #[inline]
    fn iter(&self, domain: TimeDomain) -> impl Iterator<Item = i64> {
        let rest = self.rest.iter().flat_map(move |rest| rest[domain].iter().copied());
        self.first_of(domain).into_iter().chain(rest)
    }

    fn from_stored<I: Iterator<Item = i64>>(stored: impl Fn(TimeDomain) -> I) -> Result<Self> {
        let mut times = Self::default();
        for domain in DOMAINS {
            stored(domain).for_each(|time| _ = times.insert(domain, time));
        }
        Ok(times)
    }

    fn take_legacy(bytes: &mut &[u8]) -> Result<Self> {
        let times = ByDomain([record::take::<Vec<i64>>(bytes)?, Vec::new()]);
        Self::from_stored(|domain| times[domain].iter().copied())
    }

    fn heap_bytes(&self) -> usize {
        // The box, one node of a tree, and further nodes that are half full.
        self.rest.as_ref().map_or(0, |rest| 168 + 16 * (rest.0[0].len() + rest.0[1].len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_behave_and_are_stored_like_a_sorted_set_for_each_clock() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut times, mut model) = (Times::default(), ByDomain::<BTreeSet<i64>>::default());
        for _ in 0..4000 {
            let (domain, time) = (DOMAINS[rng.usize(..2)], rng.i64(-1..2));
            assert_eq!(times.contains(domain, time), model[domain].contains(&time));
            if rng.bool() {
                assert_eq!(times.insert(domain, time), model[domain].insert(time));
            } else {
                times.remove(domain, time);
                model[domain].remove(&time);
            }
            assert_eq!(ByDomain::from_fn(|it| BTreeSet::from_iter(times.iter(it))), model);
            assert!(times.iter(domain).is_sorted());
            assert_eq!(times.is_empty(), model == ByDomain::default());
            if rng.u8(..10) == 0 && model[TimeDomain::Wall].is_empty() {
                let stored = record::to_bytes(&model[TimeDomain::Event]).unwrap();
                times = Times::take_legacy(&mut &stored[..]).unwrap();
            }
        }
    }
}
