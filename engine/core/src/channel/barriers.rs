//! Tracks one checkpoint's barriers across a gate's inputs. Pure logic.
//!
//! Only one checkpoint runs at a time. A newer barrier therefore proves that the current checkpoint
//! was aborted, even if the notice of that has not arrived.

use crate::ids::{Barrier, CheckpointId};
use crate::metrics::Rare;

pub struct Barriers {
    inputs: usize,
    /// The newest checkpoint that has begun here or been aborted.
    latest: CheckpointId,
    round: Option<Round>,
}

struct Round {
    barrier: Barrier,
    /// For each input whose barrier has arrived, how many segments came before the barrier.
    places: Vec<Option<u64>>,
}

impl Barriers {
    pub fn new(inputs: usize) -> Self {
        Self { inputs, latest: CheckpointId::default(), round: None }
    }

    /// Notes a barrier that came after `place` segments. Returns whether the task must snapshot
    /// now.
    pub fn arrive(&mut self, input: usize, barrier: Barrier, place: u64) -> bool {
        let first = barrier.id > self.latest;
        if first {
            Rare::BarrierSuperseded.reached_if(self.round.is_some());
            self.latest = barrier.id;
            self.round = Some(Round { barrier, places: vec![None; self.inputs] });
        }
        let Some(round) = self.round.as_mut().filter(|round| round.barrier.id == barrier.id) else {
            Rare::StaleBarrier.reached();
            return false;
        };
        debug_assert!(round.places[input].is_none(), "an input brought one barrier twice");
        debug_assert_eq!(round.barrier.aligned, barrier.aligned, "inputs disagree on alignment");
        round.places[input] = Some(place);
        // An aligned round lasts until `take_aligned`, because its barriers still block inputs.
        if !barrier.aligned && !round.places.contains(&None) {
            self.round = None;
        }
        first && !barrier.aligned
    }

    pub fn abort(&mut self, id: CheckpointId) {
        self.round.take_if(|round| round.barrier.id <= id);
        self.latest = self.latest.max(id);
    }

    /// The checkpoint, if any, that a segment now arriving on this input belongs in.
    pub fn saving(&self, input: usize) -> Option<CheckpointId> {
        let round = self.round.as_ref()?;
        (!round.barrier.aligned && round.places[input].is_none()).then_some(round.barrier.id)
    }

    /// Whether this input, with so many segments consumed, stands at an aligned barrier.
    pub fn blocks(&self, input: usize, consumed: u64) -> bool {
        let Some(round) = self.round.as_ref().filter(|round| round.barrier.aligned) else {
            return false;
        };
        let place = round.places[input];
        debug_assert!(place.is_none_or(|place| consumed <= place), "an input passed its barrier");
        place == Some(consumed)
    }

    /// The aligned barrier, once every input stands at it.
    pub fn take_aligned(&mut self, consumed: impl Fn(usize) -> u64) -> Option<Barrier> {
        let all_there = (0..self.inputs).all(|input| self.blocks(input, consumed(input)));
        self.round.take_if(|_| all_there).map(|round| round.barrier)
    }

    pub fn is_waiting(&self) -> bool {
        self.round.is_some()
    }

    pub fn are_all_in(&self, id: CheckpointId) -> bool {
        self.latest == id && !self.is_waiting()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::barrier;

    #[test]
    fn a_newer_barrier_replaces_the_round_and_the_older_is_then_ignored() {
        let mut barriers = Barriers::new(2);
        assert!(barriers.arrive(0, barrier(1), 0));
        assert!(barriers.arrive(1, barrier(2), 0));
        assert!(!barriers.arrive(1, barrier(1), 0));
        assert_eq!([0, 1].map(|input| barriers.saving(input)), [Some(CheckpointId(2)), None]);
        assert!(!barriers.arrive(0, barrier(2), 5));
        assert!(barriers.are_all_in(CheckpointId(2)) && !barriers.are_all_in(CheckpointId(1)));
    }

    #[test]
    fn a_barrier_that_comes_after_its_abort_starts_nothing() {
        let mut barriers = Barriers::new(2);
        barriers.abort(CheckpointId(1));
        assert!(!barriers.arrive(0, barrier(1), 0));
        assert_eq!(barriers.saving(1), None);
    }

    #[test]
    fn an_aligned_barrier_waits_behind_its_segments() {
        let (mut barriers, aligned) = (Barriers::new(2), Barrier { aligned: true, ..barrier(1) });
        assert!(!barriers.arrive(0, aligned, 3) && !barriers.arrive(1, aligned, 1));
        assert!(!barriers.blocks(0, 2) && barriers.blocks(1, 1));
        assert_eq!(barriers.take_aligned(|input| [2, 1][input]), None);
        assert_eq!(barriers.take_aligned(|input| [3, 1][input]), Some(aligned));
    }
}
