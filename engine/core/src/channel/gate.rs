//! A task's inputs: which data it sees next, and what a checkpoint must save of the rest.

use std::collections::VecDeque;

use super::barriers::Barriers;
use super::feed::{Consume, FeedOutcome, feed};
use super::gather::Gatherer;
use super::in_flight::{BacklogPosition, InFlight, Part, Side};
use super::link::{Message, Receiver};
use super::look_ahead::Cursor;
use crate::error::Result;
use crate::ids::{Barrier, CheckpointId, TaskId, Watermark};
use crate::io::Io;
use crate::memory::Segment;
use crate::metrics::Rare;
use crate::spill::SpillQueue;

/// A gatherer keeps a buffer of up to this size, which saves an allocation for each record that is
/// only a little larger than a segment.
const GATHER_KEEP_BYTES: usize = 256 << 10;

pub(crate) struct Gate {
    task: TaskId,
    phase: Phase,
    inputs: Vec<Input>,
    /// The input to try first. It advances after each segment, so that no input is starved.
    turn: usize,
    barriers: Barriers,
}

/// Which data a gate shows its task.
enum Phase {
    /// Restored data only. Live data may be newer for the same key, so it waits (I10). The fetcher
    /// closes the queue after the last restored record, which is the end-of-fetched-state sentinel.
    Recovering {
        queue: Box<SpillQueue>,
        gatherer: Gatherer,
        calls: Cursor,
    },
    Live,
}

struct Input {
    link: Receiver,
    queue: VecDeque<Segment>,
    gatherer: Gatherer,
    calls: Cursor,
    /// How many segments have left the queue.
    consumed: u64,
    watermark: Watermark,
    /// The last watermark before it went idle.
    idle_at: i64,
    closed: bool,
}

impl Input {
    /// Its watermark, unless it is idle or at its end.
    fn time(&self) -> Option<i64> {
        match self.watermark {
            Watermark::At(time) if !self.has_ended() => Some(time),
            _ => None,
        }
    }

    fn has_ended(&self) -> bool {
        self.closed && self.queue.is_empty()
    }
}

impl Gate {
    /// With a `recovery` queue, the gate starts in recovery.
    pub(crate) fn new(
        task: TaskId,
        links: Vec<Receiver>,
        recovery: Option<SpillQueue>,
        io: &Io,
    ) -> Self {
        let gatherer = || Gatherer::new(io.clone(), GATHER_KEEP_BYTES);
        let input = |(index, link)| Input {
            link,
            queue: VecDeque::new(),
            gatherer: gatherer(),
            calls: Cursor::new(index),
            consumed: 0,
            watermark: Watermark::START,
            idle_at: i64::MIN,
            closed: false,
        };
        let recovering = |queue| Phase::Recovering {
            queue: Box::new(queue),
            gatherer: gatherer(),
            calls: Cursor::new(links.len()),
        };
        Self {
            task,
            phase: recovery.map_or(Phase::Live, recovering),
            barriers: Barriers::new(links.len()),
            inputs: links.into_iter().enumerate().map(input).collect(),
            turn: 0,
        }
    }

    /// Where restored data is pushed, for as long as the gate is in recovery.
    pub(crate) fn recovery_queue(&mut self) -> Option<&mut SpillQueue> {
        match &mut self.phase {
            Phase::Recovering { queue, .. } => Some(queue),
            Phase::Live => None,
        }
    }

    /// Goes live if all restored data has been consumed. Says whether the gate is live.
    pub(crate) fn consume_sentinel(&mut self) -> Result<bool> {
        match &self.phase {
            Phase::Recovering { queue, gatherer, .. } if queue.is_drained() => gatherer.end()?,
            Phase::Recovering { .. } => return Ok(false),
            Phase::Live => return Ok(true),
        }
        debug_assert!(
            self.inputs.iter().all(|input| input.consumed == 0),
            "live data was consumed during recovery (I10)"
        );
        self.phase = Phase::Live;
        for input in &self.inputs {
            input.link.end_recovery();
        }
        Ok(true)
    }

    /// Empties the rings, stopping at a barrier that calls for a snapshot. Segments that the
    /// running checkpoint still lacks go to `save` as they arrive. Sets `moved` if anything came.
    pub(crate) fn receive(
        &mut self,
        moved: &mut bool,
        mut save: impl FnMut(CheckpointId, BacklogPosition, InFlight),
    ) -> Option<Barrier> {
        let recovering = matches!(self.phase, Phase::Recovering { .. });
        for (index, input) in self.inputs.iter_mut().enumerate() {
            while let Some(message) = input.link.receive() {
                *moved = true;
                match message {
                    Message::Segment(segment) => {
                        debug_assert!(!input.closed, "a segment came after the end of its channel");
                        if let Some(id) = self.barriers.saving(index) {
                            Rare::LateSegmentSaved.reached();
                            save(
                                id,
                                input_position(self.task, index),
                                InFlight::Segment(segment.clone()),
                            );
                        }
                        Rare::LiveDataHidden.reached_if(recovering);
                        input.queue.push_back(segment);
                    }
                    Message::Barrier(barrier) => {
                        assert!(!(recovering && barrier.aligned), "alignment needs a live gate");
                        let place = input.consumed + input.queue.len() as u64;
                        tracing::trace!(
                            target: "resurge::channel",
                            task = ?self.task,
                            index,
                            ?barrier,
                            "a barrier arrives"
                        );
                        if self.barriers.arrive(index, barrier, place) {
                            return Some(barrier);
                        }
                    }
                    Message::End => {
                        Rare::EndOfInputStashed.reached_if(recovering);
                        input.closed = true;
                    }
                }
            }
        }
        self.barriers.take_aligned(|index| self.inputs[index].consumed)
    }

    /// At an unaligned barrier, gives `save` everything that has arrived and is not yet consumed.
    pub(crate) fn cut(&mut self, save: &mut dyn FnMut(BacklogPosition, InFlight)) {
        if let Phase::Recovering { queue, gatherer, .. } = &mut self.phase {
            let position = BacklogPosition { receiver: self.task, part: Part::Recovered };
            queue.flush();
            save_unconsumed(gatherer, queue.ready(), |held| save(position, held));
            if let Some(spilled) = queue.spilled() {
                Rare::SpillSaved.reached();
                save(position, InFlight::Spilled(spilled));
            }
        }
        for (index, input) in self.inputs.iter().enumerate() {
            save_unconsumed(&input.gatherer, &input.queue, |held| {
                save(input_position(self.task, index), held)
            });
        }
    }

    pub(crate) fn abort(&mut self, id: CheckpointId) {
        self.barriers.abort(id);
    }

    pub(crate) fn has_all_barriers(&self, id: CheckpointId) -> bool {
        self.barriers.are_all_in(id)
    }

    pub(crate) fn has_data(&mut self) -> bool {
        match &mut self.phase {
            Phase::Recovering { queue, .. } => !queue.ready().is_empty(),
            Phase::Live => self.next_input().is_some(),
        }
    }

    /// Feeds `consumer` up to `limit` records from one segment. `None` if there is nothing to show.
    pub(crate) fn feed(
        &mut self,
        consumer: &mut dyn Consume,
        limit: usize,
    ) -> Result<Option<FeedOutcome>> {
        if consumer.look_ahead().is_some() {
            return self.feed_answered(consumer, limit);
        }
        if let Phase::Recovering { queue, gatherer, .. } = &mut self.phase {
            Rare::ConsumedBetweenBarriers
                .reached_if(self.barriers.is_waiting() && !queue.ready().is_empty());
            // A restored watermark is not applied, since its channel no longer exists. Sources send
            // their watermarks again.
            return feed(queue.ready(), gatherer, consumer, limit);
        }
        let Some(index) = self.next_input() else { return Ok(None) };
        let input = &mut self.inputs[index];
        let fed = feed(&mut input.queue, &mut input.gatherer, consumer, limit)?;
        if let Some(fed) = &fed {
            self.note_fed(index, fed);
        }
        Ok(fed)
    }

    /// Starts calls for all the inputs, and feeds from the first whose next record has its answer.
    fn feed_answered(
        &mut self,
        consumer: &mut dyn Consume,
        limit: usize,
    ) -> Result<Option<FeedOutcome>> {
        let (mut started, mut fed) = (0, None);
        let operator = consumer.look_ahead().expect("the caller has seen it");
        if let Phase::Recovering { queue, gatherer, calls } = &mut self.phase {
            started = calls.start_calls(queue.ready(), gatherer, operator, limit)?;
            fed = calls.feed(queue.ready(), gatherer, consumer, limit)?;
        } else {
            // Calls beyond an aligned barrier do no harm, since nothing is emitted for them.
            for index in self.turns() {
                let Input { queue, gatherer, calls, .. } = &mut self.inputs[index];
                started += calls.start_calls(queue, gatherer, operator, limit - started)?;
            }
            for index in self.turns() {
                let Input { queue, gatherer, calls, consumed, .. } = &mut self.inputs[index];
                if !self.barriers.blocks(index, *consumed)
                    && let Some(outcome) = calls.feed(queue, gatherer, consumer, limit)?
                {
                    self.note_fed(index, fed.insert(outcome));
                    break;
                }
            }
        }
        let has_moved = started > 0 || fed.is_some();
        Ok(has_moved.then(|| FeedOutcome { started_calls: started, ..fed.unwrap_or_default() }))
    }

    fn note_fed(&mut self, index: usize, fed: &FeedOutcome) {
        let input = &mut self.inputs[index];
        if let (Watermark::At(time), Some(Watermark::Idle)) = (input.watermark, fed.watermark) {
            input.idle_at = time;
        }
        input.watermark = fed.watermark.unwrap_or(input.watermark);
        input.consumed += u64::from(fed.finished_segment);
        self.turn = index + usize::from(fed.finished_segment);
    }

    /// The least watermark of the inputs that are neither idle nor at their end.
    pub(crate) fn watermark(&self) -> Watermark {
        if let Phase::Recovering { .. } = self.phase {
            return Watermark::START;
        }
        self.inputs.iter().filter_map(Input::time).min().map_or(Watermark::Idle, Watermark::At)
    }

    /// How far event time has come. With every input idle, that is as far as the one that got
    /// furthest, so that it does not depend on the order in which they fell silent.
    pub(crate) fn time(&self) -> i64 {
        let idle = self.inputs.iter().filter(|input| !input.has_ended());
        match self.watermark() {
            Watermark::At(time) => time,
            // What is queued behind an input's mark of idleness must not be made late.
            Watermark::Idle if self.inputs.iter().any(|it| !it.queue.is_empty()) => i64::MIN,
            Watermark::Idle => idle.map(|input| input.idle_at).max().unwrap_or(i64::MIN),
        }
    }

    /// An input with nothing queued that is the reason why `time` has not come: it has never given a
    /// watermark, or another input has passed `time`.
    pub(crate) fn input_that_holds_back(&self, time: i64) -> Option<usize> {
        let times = || self.inputs.iter().filter_map(Input::time);
        let least = times().min().filter(|&least| least < time)?;
        let is_at_fault = least == i64::MIN || times().any(|other| other >= time);
        let is_it = |input: &Input| input.time() == Some(least) && input.queue.is_empty();
        self.inputs
            .iter()
            .position(is_it)
            .filter(|_| is_at_fault && matches!(self.phase, Phase::Live))
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Live) && self.inputs.iter().all(Input::has_ended)
    }

    fn turns(&self) -> impl Iterator<Item = usize> + use<> {
        (self.turn..self.inputs.len()).chain(0..self.turn)
    }

    fn next_input(&self) -> Option<usize> {
        self.turns().find(|&index| {
            let input = &self.inputs[index];
            let blocked = self.barriers.blocks(index, input.consumed);
            Rare::InputBlockedForAlignment.reached_if(blocked && !input.queue.is_empty());
            !blocked && !input.queue.is_empty()
        })
    }
}

fn input_position(receiver: TaskId, input: usize) -> BacklogPosition {
    BacklogPosition { receiver, part: Part::Channel { input, side: Side::Receiver } }
}

fn save_unconsumed(gatherer: &Gatherer, queue: &VecDeque<Segment>, mut save: impl FnMut(InFlight)) {
    if let Some(prefix) = gatherer.prefix() {
        Rare::HalfGatheredRecordSaved.reached();
        save(InFlight::Prefix(prefix));
    }
    queue.iter().cloned().map(InFlight::Segment).for_each(save);
}
