//! The source of every scenario: workloads, each emitted as far as its valve allows.

use std::sync::Arc;

use resurge::{
    Context, Error, ErrorKind, Out, Result, Source, SourceReader, SourceStatus, TaskInfo,
};

use super::valve::{Then, Valve};
use super::wire::{ANY, Bytes};
use crate::cli::Failure;
use crate::workload::{Cursor, Position, Workload};

#[derive(Clone)]
pub struct Lane {
    workload: Workload,
    valve: Arc<Valve>,
    bare_records: u64,
}

impl Lane {
    pub fn new(workload: &Workload, valve: &Arc<Valve>) -> Self {
        Self { workload: workload.clone(), valve: Arc::clone(valve), bare_records: 0 }
    }

    /// The first lap goes without payloads, which gives every key its state at little cost. It
    /// needs records of [`ANY`] size.
    pub fn with_bare_first_lap(self) -> Self {
        Self { bare_records: self.workload.records_per_lap(), ..self }
    }
}

/// A lane's index, and a place in one of its splits.
type Split = (usize, Position);

pub struct Feed<const SIZE: usize>(pub Vec<Lane>);

impl<const SIZE: usize> Source for Feed<SIZE> {
    type Record = Bytes<SIZE>;
    type Split = Split;
    type Reader = Reader<SIZE>;

    fn splits(&self, restored: Option<Vec<Split>>) -> Result<Vec<Split>> {
        let fresh = self.0.iter().enumerate().flat_map(|(index, lane)| {
            (0..lane.workload.splits).map(move |split| (index, Position::start(split)))
        });
        Ok(restored.unwrap_or_else(|| fresh.collect()))
    }

    fn open(&self, splits: Vec<Split>, _: &TaskInfo) -> Result<Reader<SIZE>> {
        let open = |(index, position): Split| {
            let lane = self.0[index].clone();
            Ok(Tap {
                index,
                cursor: Cursor::open(&lane.workload, position).map_err(input_error)?,
                bare_records: lane.workload.share(position.split, lane.bare_records),
                counted: 0,
                lane,
            })
        };
        let taps = splits.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Reader { taps, buffer: Vec::new(), is_subscribed: false })
    }
}

pub struct Reader<const SIZE: usize> {
    taps: Vec<Tap>,
    buffer: Vec<u8>,
    is_subscribed: bool,
}

/// One split, open.
struct Tap {
    index: usize,
    lane: Lane,
    cursor: Cursor,
    bare_records: u64,
    /// The records that the valve has been told of.
    counted: u64,
}

impl<const SIZE: usize> SourceReader for Reader<SIZE> {
    type Record = Bytes<SIZE>;
    type Split = Split;

    fn poll(
        &mut self,
        out: &mut Out<'_, Bytes<SIZE>>,
        cx: &mut Context<'_>,
    ) -> Result<SourceStatus> {
        if !std::mem::replace(&mut self.is_subscribed, true) {
            self.taps.iter().for_each(|tap| tap.lane.valve.subscribe(cx.waker()));
        }
        let (mut is_active, mut is_finished, mut due) = (false, true, None);
        for tap in &mut self.taps {
            match tap.pour(&mut self.buffer, out)? {
                Some(Then::End) => continue,
                Some(Then::Due(wait)) => due = Some(due.map_or(wait, |other| wait.min(other))),
                Some(Then::Wait) => {}
                None => is_active = true,
            }
            is_finished = false;
        }
        if is_active {
            // The split that goes first takes all the room.
            self.taps.rotate_left(1);
            return Ok(SourceStatus::Active);
        }
        if let Some(wait) = due {
            cx.wake_at(cx.now() + wait);
        }
        Ok(if is_finished { SourceStatus::Finished } else { SourceStatus::Idle })
    }

    fn positions(&self) -> Vec<Split> {
        self.taps.iter().map(|tap| (tap.index, tap.cursor.position())).collect()
    }
}

impl Tap {
    /// Emits a batch. `None` if the valve allows more already.
    fn pour<const SIZE: usize>(
        &mut self,
        buffer: &mut Vec<u8>,
        out: &mut Out<'_, Bytes<SIZE>>,
    ) -> Result<Option<Then>> {
        let Position { split, mut emitted, .. } = self.cursor.position();
        let allowance = self.lane.valve.allowance();
        let allowed = self.lane.workload.share(split, allowance.records);
        while emitted < allowed && out.has_room() {
            let draft = self.cursor.next().map_err(input_error)?;
            let is_bare = SIZE == ANY && emitted < self.bare_records;
            Bytes::emit(if is_bare { draft.bare() } else { draft }, buffer, out);
            emitted += 1;
        }
        if emitted < allowed {
            return Ok(None);
        }
        if emitted > self.counted && !matches!(allowance.then, Then::Due(_)) {
            self.lane.valve.count(emitted - std::mem::replace(&mut self.counted, emitted));
        }
        Ok(Some(allowance.then))
    }
}

#[cold]
fn input_error(failure: Failure) -> Error {
    Error::new(ErrorKind::Input, failure.to_string())
}
