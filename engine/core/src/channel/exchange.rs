//! One task's channels to all the tasks of a later stage.

use super::in_flight::{BacklogPosition, InFlight};
use super::output::Output;
use crate::error::Result;
use crate::ids::{Barrier, KeyHash, Watermark};
use crate::record::frame;

/// A receiver that makes calls holds each segment until its last answer, and can start those of the
/// next meanwhile. So it is sent part-filled ones until it has this many.
const AWAITING_ANSWERS_MAX: usize = 16;

pub(crate) struct Exchange {
    outputs: Box<[Output]>,
    /// Whether the receivers make async calls.
    pub leads_to_calls: bool,
}

impl Exchange {
    /// `outputs` are in the order of their receivers.
    pub(crate) fn new(outputs: impl IntoIterator<Item = Output>) -> Self {
        Self { outputs: outputs.into_iter().collect(), leads_to_calls: false }
    }

    /// The channel to the task that owns this key.
    #[inline]
    pub(crate) fn route(&mut self, hash: KeyHash) -> &mut Output {
        &mut self.outputs[hash.task(self.outputs.len())]
    }

    pub(crate) fn announce(&mut self, watermark: Watermark) -> Result<()> {
        let frame = frame::watermark(watermark);
        self.outputs.iter_mut().try_for_each(|output| output.write_frame(&frame))
    }

    pub(crate) fn has_room(&self) -> bool {
        self.outputs.iter().all(Output::has_room)
    }

    pub(crate) fn flush_awaited(&mut self) {
        let busy_max = if self.leads_to_calls { AWAITING_ANSWERS_MAX } else { 0 };
        self.outputs.iter_mut().for_each(|output| output.flush_if_awaited(busy_max));
    }

    pub(crate) fn mark(
        &mut self,
        barrier: Barrier,
        save: &mut dyn FnMut(BacklogPosition, InFlight),
    ) {
        self.outputs.iter_mut().for_each(|output| output.mark(barrier, save));
    }

    pub(crate) fn close(&mut self) {
        self.outputs.iter_mut().for_each(Output::close);
    }

    pub(crate) fn pump(&mut self) -> Result<bool> {
        self.outputs.iter_mut().try_fold(false, |moved, output| Ok(output.pump()? | moved))
    }
}
