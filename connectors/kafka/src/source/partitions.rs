//! One task's partitions: how far each has been read, which are idle, and their watermark.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use resurge::Watermark;

use super::split::{Position, Split};

pub(super) struct Partition {
    /// Which of the task's splits it belongs to.
    pub split: usize,
    pub position: Position,
    pub activity: Activity,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Activity {
    Reading,
    /// The consumer reached its end at this time, and has had no record since.
    CaughtUp(Instant),
    Idle,
}

pub(super) struct Partitions(BTreeMap<i32, Partition>);

impl Partitions {
    pub(super) fn of(splits: &[Split]) -> Self {
        let mut partitions = Self(BTreeMap::new());
        for (index, split) in splits.iter().enumerate() {
            split.positions.iter().for_each(|&position| partitions.add(index, position));
        }
        partitions
    }

    fn add(&mut self, split: usize, position: Position) {
        let partition = Partition { split, position, activity: Activity::Reading };
        self.0.insert(position.partition, partition);
    }

    /// Takes this task's share of the partitions that are new among `count`, and lists that share.
    pub(super) fn adopt(&mut self, splits: &[Split], count: i32) -> Vec<Position> {
        let mut adopted = Vec::new();
        for (index, split) in splits.iter().enumerate() {
            for partition in (split.index..count).step_by(split.count as usize) {
                if !self.0.contains_key(&partition) {
                    let position = Position { partition, ..Position::default() };
                    self.add(index, position);
                    adopted.push(position);
                }
            }
        }
        adopted
    }

    pub(super) fn get(&mut self, partition: i32) -> &mut Partition {
        self.0.get_mut(&partition).expect("only assigned partitions are fetched")
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Partition> {
        self.0.values().filter(|partition| !partition.position.is_finished())
    }

    pub(super) fn unfinished_positions(&self) -> Vec<Position> {
        self.unfinished().map(|partition| partition.position).collect()
    }

    /// Those that have been caught up for at least `time`, and are not yet idle.
    pub(super) fn silent_for(&self, time: Duration) -> Vec<i32> {
        let is_silent = |partition: &&Partition| matches!(partition.activity, Activity::CaughtUp(since) if since.elapsed() >= time);
        self.unfinished().filter(is_silent).map(|it| it.position.partition).collect()
    }

    pub(super) fn watermark(&self) -> Watermark {
        let watermark = |partition: &Partition| partition.position.clock.watermark();
        let active = self.unfinished().filter(|it| it.activity != Activity::Idle);
        active.map(watermark).min().map_or(Watermark::Idle, Watermark::At)
    }

    pub(super) fn highest_watermark(&self) -> Watermark {
        let watermarks = self.0.values().map(|partition| partition.position.clock.watermark());
        watermarks.max().map_or(Watermark::START, Watermark::At)
    }
}
