//! Finds each partition's position at a start, and refuses one whose records are gone.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::Offset;
use resurge::{Error, ErrorKind, Result};

use super::split::{Position, Split};
use super::{KafkaSource, Start};
use crate::connection::{Connection, REQUEST_TIMEOUT, check_name};
use crate::native::Description;

const START_OVER: &str = "start over with a new state folder, or give the source a new name";

pub(super) fn splits(source: &KafkaSource, saved: Option<Vec<Split>>) -> Result<Vec<Split>> {
    let KafkaSource { topic, client, .. } = source;
    check_name("a topic's name", topic)?;
    let monitor = source.monitor()?;
    let Description { id: topic_id, partitions: count } =
        look_up(source, saved.as_deref().unwrap_or_default(), &|| Ok(()))?;

    let partitions = Vec::from_iter(0..count);
    let offsets = |at| monitor.offsets(topic, &partitions, at, REQUEST_TIMEOUT);
    let (firsts, ends) = (offsets(Offset::Beginning)?, offsets(Offset::End)?);
    let mut positions = match saved {
        Some(saved) => resumed(saved, count),
        None => {
            if source.is_bounded {
                mention_open_transactions(source, &partitions)?;
            }
            let starts = match &source.start {
                Start::Earliest => firsts.clone(),
                Start::Latest => ends.clone(),
                Start::Time(time_ms) => offsets(Offset::Offset(*time_ms.max(&0)))?,
                Start::Offsets(given) => given_starts(source, given, &firsts, &ends)?,
            };
            let position = |(partition, next)| Position { partition, next, ..Position::default() };
            (0..).zip(starts).map(position).collect()
        }
    };
    for (position, (&first, &end)) in positions.iter_mut().zip(firsts.iter().zip(&ends)) {
        position.end = source.is_bounded.then_some(position.end.unwrap_or(end));
        match check_offset(source, position, first, end) {
            Err(removed) if source.skips_removed && position.next < first => {
                client.notice(&format!("{removed}; they are skipped"));
                position.next = first;
            }
            checked => checked?,
        }
    }
    let split = |position: Position| Split {
        topic: topic.clone(),
        topic_id,
        index: position.partition,
        count,
        positions: vec![position],
    };
    Ok(positions.into_iter().map(split).collect())
}

/// The saved positions, and the start of each partition that has been added.
fn resumed(saved: Vec<Split>, count: i32) -> Vec<Position> {
    let saved = saved.into_iter().flat_map(|split| split.positions);
    let saved = BTreeMap::from_iter(saved.map(|position| (position.partition, position)));
    // A bounded job ends at the offsets that it first saw, and it saw none of a new partition.
    let end = saved.values().any(|position| position.end.is_some()).then_some(0);
    let added = |partition| Position { partition, end, ..Position::default() };
    (0..count).map(|partition| saved.get(&partition).copied().unwrap_or(added(partition))).collect()
}

fn given_starts(
    source: &KafkaSource,
    given: &BTreeMap<i32, i64>,
    firsts: &[i64],
    ends: &[i64],
) -> Result<Vec<i64>> {
    let mut starts = firsts.to_vec();
    for (&partition, &offset) in given {
        let index = usize::try_from(partition).ok().filter(|&index| index < starts.len());
        let held = match index.map(|index| (index, firsts[index], ends[index])) {
            Some((index, first, end)) if (first..=end).contains(&offset) => {
                starts[index] = offset;
                continue;
            }
            Some((_, first, end)) => format!("an offset from {first} to {end}"),
            None => format!("a partition from 0 to {}", starts.len() - 1),
        };
        let topic = &source.topic;
        let message =
            format!("the topic {topic:?} has no offset {offset} in partition {partition}");
        return Err(Error::new(ErrorKind::Input, message).with_hint(held));
    }
    Ok(starts)
}

/// Fails unless the topic exists, and is the very one that the splits were read from.
pub(super) fn look_up(
    source: &KafkaSource,
    splits: &[Split],
    keep_waiting: &dyn Fn() -> Result<()>,
) -> Result<Description> {
    let KafkaSource { topic, client, .. } = source;
    let check = |found: Option<Description>| {
        splits.iter().try_for_each(|split| check_topic(source, split, found))?;
        found.ok_or_else(|| {
            let message = format!("there is no topic {topic:?} at {}", client.brokers());
            Error::new(ErrorKind::Input, message).with_hint("check its name, or create it")
        })
    };
    let describe = || source.monitor()?.describe(topic, keep_waiting);
    check(describe()?).or_else(|_| {
        // One broker of a cluster may be a moment behind the others.
        std::thread::sleep(Duration::from_millis(500));
        let found = describe()?;
        check(found)
    })
}

/// A bound ends before the oldest open transaction, and so before all that was written after it.
fn mention_open_transactions(source: &KafkaSource, partitions: &[i32]) -> Result<()> {
    let KafkaSource { topic, client, .. } = source;
    let unfiltered =
        Connection::open_with(client, |it| it.set("isolation.level", "read_uncommitted"))?;
    let ends = |of: &Connection| of.offsets(topic, partitions, Offset::End, REQUEST_TIMEOUT);
    let (written, stable) = (ends(&unfiltered)?, ends(source.monitor()?)?);
    if let Some(partition) =
        stable.iter().zip(written).position(|(stable, written)| *stable < written)
    {
        client.notice(&format!(
            "a transaction is open in partition {partition} of the topic {topic:?}, so the job ends \
             before it, at offset {}",
            stable[partition]
        ));
    }
    Ok(())
}

fn check_topic(source: &KafkaSource, split: &Split, found: Option<Description>) -> Result<()> {
    let topic = &source.topic;
    let message = match found {
        _ if split.topic != *topic => {
            format!("the job has read the topic {:?}, and is now given {topic:?}", split.topic)
        }
        None => format!("the topic {topic:?} has been deleted"),
        // A cluster gives its topics ids when it is upgraded to Kafka 2.8.
        Some(found) if found.id != split.topic_id && split.topic_id != [0; 2] => format!(
            "the topic {topic:?} is not the one that the job has read: it was deleted and made \
             anew, or this is another cluster"
        ),
        Some(found) if split.positions.iter().any(|it| it.partition >= found.partitions) => {
            format!("the topic {topic:?} has fewer partitions than the job has read")
        }
        Some(_) => return Ok(()),
    };
    Err(Error::new(ErrorKind::Mismatch, message).with_hint(START_OVER))
}

/// Fails unless the partition, which holds the offsets from `first` to `end`, can be read on.
pub(super) fn check_offset(
    source: &KafkaSource,
    position: &Position,
    first: i64,
    end: i64,
) -> Result<()> {
    let Position { partition, next, .. } = position;
    let place = format!("partition {partition} of the topic {:?}", source.topic);
    if position.is_finished() || (first..=end).contains(next) {
        Ok(())
    } else if *next < first {
        let last = first - 1;
        let message =
            format!("offsets {next} to {last} of {place} were removed before they were read");
        Err(Error::new(ErrorKind::Input, message).with_hint(
            "a longer retention; to go on without them, skip_removed, or --kafka-skip-removed",
        ))
    } else {
        let message = format!("{place} ends at offset {end}, but the job has read up to {next}");
        Err(Error::new(ErrorKind::Mismatch, message)
            .with_hint(format!("the broker has lost records; {START_OVER}")))
    }
}
