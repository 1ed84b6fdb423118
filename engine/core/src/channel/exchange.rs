//! One task's channels to all the tasks of a later stage.

use super::in_flight::{BacklogPosition, InFlight};
use super::output::Output;
use crate::error::Result;
use crate::ids::{Barrier, KeyHash, Watermark};
use crate::record::frame;

pub(crate) struct Exchange(Box<[Output]>);

impl Exchange {
    /// `outputs` are in the order of their receivers.
    pub(crate) fn new(outputs: impl IntoIterator<Item = Output>) -> Self {
        Self(outputs.into_iter().collect())
    }

    /// The channel to the task that owns this key.
    #[inline]
    pub(crate) fn route(&mut self, hash: KeyHash) -> &mut Output {
        &mut self.0[hash.task(self.0.len())]
    }

    pub(crate) fn announce(&mut self, watermark: Watermark) -> Result<()> {
        let frame = frame::watermark(watermark);
        self.0.iter_mut().try_for_each(|output| output.write_frame(&frame))
    }

    pub(crate) fn has_room(&self) -> bool {
        self.0.iter().all(Output::has_room)
    }

    pub(crate) fn flush_awaited(&mut self) {
        self.0.iter_mut().for_each(Output::flush_if_awaited);
    }

    pub(crate) fn mark(
        &mut self,
        barrier: Barrier,
        save: &mut dyn FnMut(BacklogPosition, InFlight),
    ) {
        self.0.iter_mut().for_each(|output| output.mark(barrier, save));
    }

    pub(crate) fn close(&mut self) {
        self.0.iter_mut().for_each(Output::close);
    }

    pub(crate) fn pump(&mut self) -> Result<bool> {
        self.0.iter_mut().try_fold(false, |moved, output| Ok(output.pump()? | moved))
    }
}
