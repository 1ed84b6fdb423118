//! A task's side of a checkpoint: it takes a snapshot at the barrier, saves it, and acknowledges.

use std::sync::Arc;

use super::input::{GateInput, TaskInput};
use crate::channel::{BacklogPosition, InFlight, Part};
use crate::checkpoint::{Ack, InFlightSaver, InFlightStaging, SavedRecords};
use crate::error::Result;
use crate::ids::{Barrier, CheckpointId, TaskId};
use crate::metrics::Rare;
use crate::operator::{Context, Tail};
use crate::store::{Contents, FileId, StoreHandle};

pub(crate) struct Snapshots {
    pub task: TaskId,
    pub parallelism: usize,
    pub attempt: u64,
    /// Missing if the job has no state folder. Then only sinks take part.
    pub store: Option<StoreHandle>,
    /// The memory through which in-flight records are copied to their file.
    pub copy_buffers: InFlightStaging,
    /// By the stage that the records go to.
    pub saved_records: Arc<[SavedRecords]>,
    /// Whether a checkpoint during recovery copies the unread records, and does not refer to them.
    pub copy_backlog: bool,
    /// Whether each acknowledgement carries every inline layer again.
    pub send_handles: bool,
    pub running: Option<Running>,
}

/// A snapshot that has been taken, and not yet acknowledged.
pub(crate) struct Running {
    ack: Ack,
    /// Saves the in-flight records. `None` once they are durable, or if there is no state folder.
    in_flight_saver: Option<InFlightSaver>,
    state_is_saving: bool,
}

impl Snapshots {
    pub(crate) fn running_id(&self) -> Option<CheckpointId> {
        self.running.as_ref().map(|running| running.ack.id)
    }

    /// Takes the snapshot and passes the barrier on. It does no I/O, and waits for nothing.
    pub(crate) fn begin(
        &mut self,
        barrier: Barrier,
        input: &mut TaskInput,
        is_drained: bool,
    ) -> Result<()> {
        self.abandon(input);
        let may_be_last = barrier.synchronous || barrier.savepoint || is_drained;
        let contents = Contents::InFlight;
        let file =
            FileId { attempt: self.attempt, checkpoint: barrier.id, task: self.task, contents };
        let recovered_version = input.gated().map_or(0, |gated| gated.recovery.version());
        let new_saver = |store| {
            let records = (self.saved_records.clone(), recovered_version);
            InFlightSaver::new(store, file, self.copy_buffers.clone(), self.parallelism, records)
        };
        let mut running = Running {
            ack: Ack { id: barrier.id, task: self.task, ..Ack::default() },
            in_flight_saver: self.store.clone().map(new_saver),
            state_is_saving: false,
        };
        input.tails(&mut |tail| match tail {
            Tail::Combiner(_) => Ok(()),
            Tail::Exchange(exchange) => {
                exchange.mark(barrier, &mut |position, records| running.save(position, records));
                Ok(())
            }
            Tail::Sink(sink) => sink.prepare(barrier.id, may_be_last, &mut running.ack.pending),
        })?;
        match input {
            TaskInput::Source(source, _) => running.ack.splits = source.snapshot(barrier.id)?,
            TaskInput::Gate(gated) => {
                running.ack.watermarks = gated.operator.watermarks();
                if let (Some(_), Some((store, table))) = (&self.store, gated.operator.state()) {
                    store.snapshot(barrier.id, self.send_handles, table)?;
                    running.state_is_saving = true;
                }
                if !barrier.aligned {
                    // A stop must be quick at any backlog, so it never copies.
                    running.cut_input(gated, self.copy_backlog && !barrier.synchronous);
                }
            }
        }
        self.running = Some(running);
        Ok(())
    }

    /// Adds a segment that has arrived ahead of its input's barrier.
    pub(crate) fn save_late(
        &mut self,
        id: CheckpointId,
        position: BacklogPosition,
        records: InFlight,
    ) {
        if let Some(running) = self.running.as_mut().filter(|running| running.ack.id == id) {
            running.save(position, records);
        }
    }

    /// Goes on saving, and says whether anything moved. A failure here fails only the checkpoint.
    pub(crate) fn poll_saving(&mut self, input: &mut TaskInput) -> Result<bool> {
        let Some(running) = &mut self.running else { return Ok(false) };
        let mut moved = false;
        if let Some((store, _)) = input.state()
            && let Some(saved) = store.take_saved()?
        {
            (running.ack.layers, running.ack.leased) = (saved.layers, saved.leased);
            running.ack.inline = saved.inline;
            running.ack.written_bytes += saved.written_bytes;
            running.state_is_saving = false;
        }
        let all_barriers_in =
            input.gated().is_none_or(|gated| gated.gate.has_all_barriers(running.ack.id));
        if let Some(saver) = &mut running.in_flight_saver {
            moved |= saver.poll()?;
            if all_barriers_in && let Some((extents, bytes)) = saver.poll_durable()? {
                running.ack.in_flight = extents;
                running.ack.written_bytes += bytes;
                running.in_flight_saver = None;
            }
        }
        Ok(moved)
    }

    /// The acknowledgement, once everything is durable. A sink's failure fails the job (I8).
    pub(crate) fn poll_ack(
        &mut self,
        input: &mut TaskInput,
        cx: &mut Context<'_>,
    ) -> Result<Option<Ack>> {
        let Some(running) = &self.running else { return Ok(None) };
        let mut durable = running.in_flight_saver.is_none() && !running.state_is_saving;
        input.tails(&mut |tail| {
            if let Tail::Sink(sink) = tail {
                durable &= sink.poll_durable(cx)?;
            }
            Ok(())
        })?;
        Ok(self.running.take_if(|_| durable).map(|running| running.ack))
    }

    pub(crate) fn abandon(&mut self, input: &mut TaskInput) {
        self.running = None;
        if let Some((store, _)) = input.state() {
            store.abandon_snapshot();
        }
    }
}

impl Running {
    fn save(&mut self, position: BacklogPosition, records: InFlight) {
        if let Some(saver) = &mut self.in_flight_saver {
            saver.save(position, records);
        }
    }

    /// Adds the unconsumed input to the snapshot: the gate's queues, and what the fetcher has yet
    /// to read. Both are taken in one step, so no restored record is missed or saved twice.
    fn cut_input(&mut self, gated: &mut GateInput, copy: bool) {
        let mut any_recovered = false;
        gated.gate.cut(&mut |position, records| {
            any_recovered |= position.part == Part::Recovered;
            self.save(position, records);
        });
        if let (Some(unread), Some(saver)) = (gated.recovery.unread(), &mut self.in_flight_saver) {
            let position = BacklogPosition { receiver: self.ack.task, part: Part::Recovered };
            self.ack.during_recovery = any_recovered || !unread.is_empty();
            Rare::CheckpointDuringRecovery.reached_if(self.ack.during_recovery);
            if copy { saver.copy(position, unread) } else { saver.refer(position, unread) }
        }
    }
}
