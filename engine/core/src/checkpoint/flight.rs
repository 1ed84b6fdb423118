//! Saves one task's in-flight data for one checkpoint, while processing goes on.

use std::collections::VecDeque;

use crate::channel::{Held, Lane};
use crate::error::Result;
use crate::ids::GroupRange;
use crate::memory::Account;
use crate::metrics::Rare;
use crate::store::{FileId, Run, RunReader, RunWriter, Shelf};

const BLOCKS_PER_STEP_MAX: usize = 32;

/// Segments for what cannot be written from where it is. Two accounts, so that reading ahead
/// cannot take the segment that a copy needs.
#[derive(Clone)]
pub struct FlightStaging {
    pub read: Account,
    pub write: Account,
}

/// The saved runs by lane, and how many bytes were written for them.
type Durable = (Vec<(Lane, Run)>, u64);

pub struct FlightSaver {
    shelf: Shelf,
    writer: RunWriter,
    read_staging: Account,
    parallelism: usize,
    pieces: VecDeque<(Lane, Piece)>,
    /// The lane of the blocks written since the last cut.
    lane: Option<Lane>,
    runs: Vec<(Lane, Run)>,
}

enum Piece {
    Held(Held),
    Referred(Vec<Run>),
    Copied(Box<RunReader>),
}

impl FlightSaver {
    pub fn new(shelf: Shelf, file: FileId, staging: FlightStaging, parallelism: usize) -> Self {
        let writer = RunWriter::new(shelf.clone(), file, staging.write);
        let (pieces, lane, runs) = Default::default();
        Self { shelf, writer, read_staging: staging.read, parallelism, pieces, lane, runs }
    }

    pub fn save(&mut self, lane: Lane, held: Held) {
        self.pieces.push_back((lane, Piece::Held(held)));
    }

    /// Adds unread runs by reference, which costs nothing however long they are (I11).
    pub fn refer(&mut self, lane: Lane, runs: Vec<Run>) {
        Rare::ReferredFromMidBlock.reached_if(runs.first().is_some_and(|run| run.skip > 0));
        self.pieces.push_back((lane, Piece::Referred(runs)));
    }

    pub fn copy(&mut self, lane: Lane, runs: Vec<Run>) {
        Rare::BacklogCopied.reached_if(!runs.is_empty());
        let reader = RunReader::new(self.shelf.clone(), runs);
        self.pieces.push_back((lane, Piece::Copied(Box::new(reader))));
    }

    /// Writes a bounded batch, and says whether anything moved.
    pub fn poll(&mut self) -> Result<bool> {
        for blocks in 0..BLOCKS_PER_STEP_MAX {
            if !(self.writer.poll_ready()? && self.save_next()?) {
                return Ok(blocks > 0);
            }
        }
        Ok(true)
    }

    /// Once no more will be added: the runs and the bytes written, when all of it is durable.
    pub fn poll_durable(&mut self) -> Result<Option<Durable>> {
        if !self.pieces.is_empty() {
            return Ok(None);
        }
        self.cut();
        let durable = self.writer.poll_durable()?;
        Ok(durable.then(|| (std::mem::take(&mut self.runs), self.writer.written_bytes())))
    }

    fn save_next(&mut self) -> Result<bool> {
        let Some(&(lane, ref piece)) = self.pieces.front() else { return Ok(false) };
        if self.lane != Some(lane) || matches!(piece, Piece::Referred(_)) {
            self.cut();
            self.lane = Some(lane);
        }
        let writer = &mut self.writer;
        match &mut self.pieces[0].1 {
            Piece::Held(Held::Segment(segment)) => writer.write(segment.clone()),
            Piece::Held(Held::Prefix(prefix)) if !prefix.is_saved() => {
                return Ok(prefix.save_piece(writer));
            }
            Piece::Held(Held::Spilled(spilled)) if !spilled.is_read() => {
                return Ok(spilled
                    .read(&self.read_staging)?
                    .map(|block| writer.write(block))
                    .is_some());
            }
            Piece::Copied(reader) if !reader.rest().is_empty() => {
                return copy_block(reader, writer, &self.read_staging);
            }
            Piece::Referred(runs) => self.runs.extend(runs.drain(..).map(|run| (lane, run))),
            Piece::Held(_) | Piece::Copied(_) => {}
        }
        self.pieces.pop_front();
        Ok(true)
    }

    fn cut(&mut self) {
        if let Some(lane) = self.lane.take() {
            let groups = GroupRange::of_task(lane.receiver.index, self.parallelism);
            self.runs.extend(self.writer.cut(groups).map(|run| (lane, run)));
        }
    }
}

fn copy_block(reader: &mut RunReader, writer: &mut RunWriter, staging: &Account) -> Result<bool> {
    let run = &reader.rest()[0];
    if !run.needs_filter() {
        return Ok(reader.take(staging)?.map(|block| writer.write(block)).is_some());
    }
    let keep = run.live;
    let Some(block) = reader.peek(staging)? else { return Ok(false) };
    let blocks = writer.uncut_blocks();
    let read = writer.copy_frames(block.bytes(), keep)?;
    reader.consume(read);
    Ok(read > 0 || writer.uncut_blocks() > blocks)
}
