//! The times of one key's timers.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Stored as a list in ascending order. Most keys have one timer, which then needs no allocation.
#[derive(Default)]
pub(super) struct Times {
    first: Option<i64>,
    #[expect(clippy::box_collection, reason = "it keeps every entry of the table smaller")]
    later: Option<Box<BTreeSet<i64>>>,
}

impl Times {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub(super) fn contains(&self, time: i64) -> bool {
        self.first == Some(time) || self.later.as_ref().is_some_and(|later| later.contains(&time))
    }

    /// Says whether it is new.
    #[inline]
    pub(super) fn insert(&mut self, time: i64) -> bool {
        let Some(first) = self.first else { return self.first.replace(time).is_none() };
        self.first = Some(first.min(time));
        first != time && self.later.get_or_insert_default().insert(first.max(time))
    }

    #[inline]
    pub(super) fn remove(&mut self, time: i64) {
        if self.first == Some(time) {
            self.first = self.later.as_mut().and_then(|later| later.pop_first());
        } else if let Some(later) = &mut self.later {
            later.remove(&time);
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = i64> {
        self.first.into_iter().chain(self.later.iter().flat_map(|later| later.iter().copied()))
    }
}

impl Serialize for Times {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.later {
            None => self.first.as_slice().serialize(to),
            Some(_) => Vec::from_iter(self.iter()).serialize(to),
        }
    }
}

impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut times = Self::default();
        for time in Vec::deserialize(from)? {
            times.insert(time);
        }
        Ok(times)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{deserialize, to_bytes};

    #[test]
    fn times_behave_and_are_stored_like_a_sorted_set() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut times, mut model) = (Times::default(), BTreeSet::new());
        for _ in 0..2000 {
            let time = rng.i64(-2..3);
            assert_eq!(times.contains(time), model.contains(&time));
            if rng.bool() {
                assert_eq!(times.insert(time), model.insert(time));
            } else {
                times.remove(time);
                model.remove(&time);
            }
            let stored = to_bytes(&times).unwrap();
            assert_eq!((&stored, times.is_empty()), (&to_bytes(&model).unwrap(), model.is_empty()));
            if rng.u8(..10) == 0 {
                times = deserialize(&stored).unwrap();
            }
        }
    }
}
