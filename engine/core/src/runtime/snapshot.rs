//! A task's side of a checkpoint: the snapshot at the barrier, and saving it until it can be acknowledged.

use std::collections::BTreeMap;
use std::time::Duration;

use super::intake::{Gated, Intake};
use crate::channel::{Held, Lane, Part};
use crate::checkpoint::{Ack, FlightSaver, FlightStaging};
use crate::error::Result;
use crate::ids::{Barrier, CheckpointId, TaskId};
use crate::metrics::Rare;
use crate::operator::{Context, Tail};
use crate::state::Saved;
use crate::store::{Contents, FileId, Shelf};

pub struct Snapshots {
    pub task: TaskId,
    pub parallelism: usize,
    pub run: u64,
    /// Missing if the job has no state folder. Then only sinks take part.
    pub shelf: Option<Shelf>,
    pub staging: FlightStaging,
    pub copy_backlog: bool,
    /// With `send_handles`, the inline payloads that must go with each acknowledgement again.
    pub resent: Option<BTreeMap<FileId, Vec<u8>>>,
    pub running: Option<Running>,
}

pub struct Running {
    ack: Ack,
    /// Each of these is gone once it is durable.
    flight: Option<FlightSaver>,
    state_is_saving: bool,
}

impl Snapshots {
    pub fn running_id(&self) -> Option<CheckpointId> {
        self.running.as_ref().map(|running| running.ack.id)
    }

    /// Takes the snapshot and passes the barrier on. It does no I/O, and waits for nothing.
    pub fn begin(&mut self, barrier: Barrier, intake: &mut Intake) -> Result<()> {
        self.abandon(intake);
        let file =
            |contents| FileId { run: self.run, checkpoint: barrier.id, task: self.task, contents };
        let saver = |shelf| {
            FlightSaver::new(
                shelf,
                file(Contents::InFlight),
                self.staging.clone(),
                self.parallelism,
            )
        };
        let mut running = Running {
            ack: Ack { id: barrier.id, task: self.task, ..Ack::default() },
            flight: self.shelf.clone().map(saver),
            state_is_saving: false,
        };
        intake.tails(&mut |tail| match tail {
            Tail::Exchange(exchange) => {
                exchange.mark(barrier, &mut |lane, held| running.save(lane, held));
                Ok(())
            }
            Tail::Sink(sink) => sink.prepare(barrier.id, &mut running.ack.pending),
        })?;
        match intake {
            Intake::Source(source, _) => running.ack.splits = source.positions()?,
            Intake::Gate(gated) => {
                running.snapshot_state(gated, file(Contents::State))?;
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
    pub fn save_late(&mut self, id: CheckpointId, lane: Lane, held: Held) {
        if let Some(running) = self.running.as_mut().filter(|running| running.ack.id == id) {
            running.save(lane, held);
        }
    }

    /// Goes on saving, and says whether anything moved. A failure here fails only the checkpoint.
    pub fn poll_saving(&mut self, intake: &mut Intake, now: Duration) -> Result<bool> {
        let Some(running) = &mut self.running else { return Ok(false) };
        let mut moved = false;
        let mut all_barriers_in = true;
        if let Some(Gated { gate, keeper, operator, .. }) = intake.gated() {
            all_barriers_in = gate.has_all_barriers(running.ack.id);
            if let (Some(keeper), Some(table)) = (keeper, operator.table())
                && let Some(saved) = keeper.save(table, now, &mut moved)?
            {
                running.state_saved(saved);
            }
        }
        if let Some(flight) = &mut running.flight {
            moved |= flight.poll()?;
            if all_barriers_in && let Some((runs, bytes)) = flight.poll_durable()? {
                running.ack.in_flight = runs;
                running.ack.written_bytes += bytes;
                running.flight = None;
            }
        }
        Ok(moved)
    }

    /// The acknowledgement, once everything is durable. A sink's failure fails the job (I8).
    pub fn poll_ack(&mut self, intake: &mut Intake, cx: &mut Context<'_>) -> Result<Option<Ack>> {
        let Some(running) = &self.running else { return Ok(None) };
        let mut durable = running.flight.is_none() && !running.state_is_saving;
        intake.tails(&mut |tail| {
            if let Tail::Sink(sink) = tail {
                durable &= sink.poll_durable(cx)?;
            }
            Ok(())
        })?;
        let Some(Running { mut ack, .. }) = self.running.take_if(|_| durable) else {
            return Ok(None);
        };
        if let Some(resent) = &mut self.resent {
            resent.extend(ack.inline.drain(..));
            resent.retain(|key, _| ack.state.iter().any(|run| run.file == *key));
            ack.inline.extend(resent.clone());
        }
        Ok(Some(ack))
    }

    pub fn abandon(&mut self, intake: &mut Intake) {
        if let (Some(_), Some(Gated { keeper: Some(keeper), operator, .. })) =
            (self.running.take(), intake.gated())
        {
            operator.table().into_iter().for_each(|table| keeper.abandon(table));
        }
    }
}

impl Running {
    fn save(&mut self, lane: Lane, held: Held) {
        if let Some(flight) = &mut self.flight {
            flight.save(lane, held);
        }
    }

    fn snapshot_state(&mut self, gated: &mut Gated, file: FileId) -> Result<()> {
        self.ack.watermarks = gated.operator.watermarks();
        if let (Some(keeper), Some(table)) = (&mut gated.keeper, gated.operator.table()) {
            self.state_is_saving = true;
            keeper.snapshot(file, table)?.into_iter().for_each(|saved| self.state_saved(saved));
        }
        Ok(())
    }

    fn state_saved(&mut self, saved: Saved) {
        self.ack.state = saved.runs;
        self.ack.inline.extend(saved.inline);
        self.ack.written_bytes += saved.written_bytes;
        self.state_is_saving = false;
    }

    /// The queue and the fetcher's cursor are cut in one step, which is the recovery barrier.
    fn cut_input(&mut self, gated: &mut Gated, copy: bool) {
        let mut any_recovered = false;
        gated.gate.cut(&mut |lane, held| {
            any_recovered |= lane.part == Part::Recovered;
            self.save(lane, held);
        });
        if let (Some(fetcher), Some(flight)) = (&gated.fetcher, &mut self.flight) {
            let (lane, unread) =
                (Lane { receiver: self.ack.task, part: Part::Recovered }, fetcher.unread());
            self.ack.during_recovery = any_recovered || !unread.is_empty();
            Rare::CheckpointDuringRecovery.reached_if(self.ack.during_recovery);
            if copy { flight.copy(lane, unread) } else { flight.refer(lane, unread) }
        }
    }
}
