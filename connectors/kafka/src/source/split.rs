//! What a checkpoint holds of a topic.

use rdkafka::{Offset, TopicPartitionList};
use resurge::SplitClock;
use serde::{Deserialize, Serialize};

/// Some of a topic's partitions. A start makes a split of each partition. One that is added while
/// the job runs joins the split whose `index` is its number modulo `count`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub(super) topic: String,
    pub(super) topic_id: [i64; 2],
    pub(super) index: i32,
    pub(super) count: i32,
    pub(super) positions: Vec<Position>,
}

impl Split {
    pub(super) fn update(&mut self, position: Position) {
        match self.positions.iter_mut().find(|it| it.partition == position.partition) {
            Some(known) => *known = position,
            None => self.positions.push(position),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub partition: i32,
    /// The offset of the next record to read.
    pub next: i64,
    /// Where a bounded source stops.
    pub end: Option<i64>,
    pub clock: SplitClock,
}

impl Position {
    /// The positions as the client takes them.
    pub(super) fn list(topic: &str, positions: impl Iterator<Item = Self>) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for Self { partition, next, .. } in positions {
            let added = list.add_partition_offset(topic, partition, Offset::Offset(next));
            added.expect("the offset is not negative");
        }
        list
    }

    pub(super) fn is_finished(&self) -> bool {
        self.end.is_some_and(|end| self.next >= end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_of_format_2_is_read() {
        let stored = b"\x02in\x0e\x01\x02\x04\x01\x06\xd8\x04\x01\xa0\x06\x09";
        let split: Split = resurge::deserialize(stored).unwrap();
        assert_eq!(
            (&*split.topic, split.topic_id, split.index, split.count),
            ("in", [7, -1], 1, 2)
        );
        let [Position { partition: 3, next: 300, end: Some(400), clock }] = split.positions[..]
        else {
            panic!("{split:?}")
        };
        assert_eq!(clock.watermark(), -5);
    }
}
