//! Keeps a sum of counters from falling when one of them leaves, which Prometheus would take for a
//! reset. Only readers use this.

use std::collections::BTreeMap;

/// One series' numbers, with its address, which tells it from its twins.
pub(super) type Reading = (usize, Vec<f64>);

/// What the last page showed of each name and labels that several series have shared.
#[derive(Default)]
pub(super) struct History(BTreeMap<(&'static str, String), Twins>);

#[derive(Default)]
struct Twins {
    readings: Vec<Reading>,
    /// The last numbers of those that have left, added up.
    departed: Vec<f64>,
}

impl History {
    /// The sum of the `readings` and of their departed twins, which `self` notes for the next page.
    /// Once none of the series in `last` remains, the sum starts over as a single counter's would.
    pub(super) fn sum(
        &mut self,
        last: &mut Self,
        key: (&'static str, String),
        readings: Vec<Reading>,
    ) -> Vec<f64> {
        let Twins { readings: earlier, mut departed } = last.0.remove(&key).unwrap_or_default();
        // A new series may have the address of one that has left, but it starts at 0.
        let remains = |(address, numbers): &&Reading| {
            readings.iter().any(|(other, now)| other == address && count(now) >= count(numbers))
        };
        let (remaining, gone): (Vec<_>, Vec<_>) = earlier.iter().partition(remains);
        if remaining.is_empty() {
            departed.clear();
        } else {
            gone.iter().for_each(|(_, numbers)| add(&mut departed, numbers));
        }
        let mut sum = departed.clone();
        readings.iter().for_each(|(_, numbers)| add(&mut sum, numbers));
        if readings.len() > 1 || !departed.is_empty() {
            self.0.insert(key, Twins { readings, departed });
        }
        sum
    }
}

pub(super) fn add(sum: &mut Vec<f64>, numbers: &[f64]) {
    sum.resize(numbers.len(), 0.0);
    sum.iter_mut().zip(numbers).for_each(|(sum, number)| *sum += number);
}

/// A counter's value, or a histogram's observations. The last of a histogram's numbers is their sum.
fn count(numbers: &[f64]) -> f64 {
    numbers[..numbers.len().max(2) - 1].iter().sum()
}
