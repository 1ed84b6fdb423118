//! The source of the audited job: workloads, each emitted as far as its limit allows.

use std::sync::Arc;

use resurge::{
    Context, Error, ErrorKind, Out, Result, Source, SourceReader, SourceStatus, TaskInfo,
};
use resurge_cli::Failure;
use resurge_workload::{Cursor, Position, Workload};

use crate::codec::{ANY, Bytes};
use crate::source_limit::{Afterwards, SourceLimit};

const MADE_AHEAD: usize = 32;

#[derive(Clone)]
pub struct Input {
    workload: Workload,
    limit: Arc<SourceLimit>,
    bare_records: u64,
    makes_ahead: bool,
}

impl Input {
    pub fn new(workload: &Workload, limit: &Arc<SourceLimit>) -> Self {
        Self {
            workload: workload.clone(),
            limit: Arc::clone(limit),
            bare_records: 0,
            makes_ahead: false,
        }
    }

    /// Makes records in groups. To read one that has only just been written stalls the processor. A
    /// group may overshoot the outputs' room and spill, so this is not for a job that is held back.
    pub(crate) fn making_ahead(self) -> Self {
        Self { makes_ahead: true, ..self }
    }

    /// Emits the first pass without payloads, which gives every key its state at little cost. The
    /// job must accept records of any size.
    pub fn with_bare_first_pass(self) -> Self {
        Self { bare_records: self.workload.records_per_pass(), ..self }
    }
}

/// An input's index, and a position in one of its splits.
type Split = (usize, Position);

pub(crate) struct WorkloadSource<const SIZE: usize>(pub Vec<Input>);

impl<const SIZE: usize> Source for WorkloadSource<SIZE> {
    type Record = Bytes<SIZE>;
    type Split = Split;
    type Reader = Reader<SIZE>;

    fn splits(&self, restored: Option<Vec<Split>>) -> Result<Vec<Split>> {
        let fresh = self.0.iter().enumerate().flat_map(|(index, input)| {
            (0..input.workload.splits).map(move |split| (index, Position::start(split)))
        });
        Ok(restored.unwrap_or_else(|| fresh.collect()))
    }

    fn open(&self, splits: Vec<Split>, _: &TaskInfo) -> Result<Reader<SIZE>> {
        let open = |(index, position): Split| {
            let input = self.0[index].clone();
            Ok(OpenSplit {
                index,
                cursor: Cursor::open(&input.workload, position).map_err(input_error)?,
                bare_records: input.workload.share(position.split, input.bare_records),
                counted: 0,
                input,
            })
        };
        let splits = splits.into_iter().map(open).collect::<Result<_>>()?;
        Ok(Reader { splits, buffer: Vec::new(), is_subscribed: false })
    }
}

pub(crate) struct Reader<const SIZE: usize> {
    splits: Vec<OpenSplit>,
    buffer: Vec<u8>,
    is_subscribed: bool,
}

/// One split, open.
struct OpenSplit {
    index: usize,
    input: Input,
    cursor: Cursor,
    bare_records: u64,
    /// The records that have been added to the limit's count.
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
            self.splits.iter().for_each(|open| open.input.limit.subscribe(cx.waker()));
        }
        let (mut is_active, mut is_finished, mut due) = (false, true, None);
        for open in &mut self.splits {
            match open.emit_batch(&mut self.buffer, out)? {
                Some(Afterwards::End) => continue,
                Some(Afterwards::Due(wait)) => {
                    due = Some(due.map_or(wait, |other| wait.min(other)))
                }
                Some(Afterwards::Wait) => {}
                None => is_active = true,
            }
            is_finished = false;
        }
        if is_active {
            // The first split takes all the room in the output, so the splits take turns at being
            // first.
            self.splits.rotate_left(1);
            return Ok(SourceStatus::Active);
        }
        if let Some(wait) = due {
            cx.wake_at(cx.now() + wait);
        }
        Ok(if is_finished { SourceStatus::Finished } else { SourceStatus::Idle })
    }

    fn positions(&self) -> Vec<Split> {
        self.splits.iter().map(|open| (open.index, open.cursor.position())).collect()
    }
}

impl OpenSplit {
    /// Emits a batch. Returns `None` if the limit already allows more, or else what follows the
    /// records that it allows.
    fn emit_batch<const SIZE: usize>(
        &mut self,
        buffer: &mut Vec<u8>,
        out: &mut Out<'_, Bytes<SIZE>>,
    ) -> Result<Option<Afterwards>> {
        let Position { split, mut emitted, .. } = self.cursor.position();
        let allowance = self.input.limit.allowance();
        let allowed = self.input.workload.share(split, allowance.records);
        if SIZE != ANY && self.input.makes_ahead {
            let mut records = [[0; SIZE]; MADE_AHEAD];
            while allowed.saturating_sub(emitted) >= MADE_AHEAD as u64 && out.has_room() {
                for record in &mut records {
                    self.cursor.next().map_err(input_error)?.write(record);
                }
                let taken = out.emit_from(records.iter().map(|record| &record[..]));
                // The cursor has passed the rest too.
                records[taken..].iter().for_each(|record| out.emit(record));
                emitted += MADE_AHEAD as u64;
            }
        }
        while emitted < allowed && out.has_room() {
            let spec = self.cursor.next().map_err(input_error)?;
            let is_bare = SIZE == ANY && emitted < self.bare_records;
            Bytes::emit(if is_bare { spec.bare() } else { spec }, buffer, out);
            emitted += 1;
        }
        if emitted < allowed {
            return Ok(None);
        }
        if emitted > self.counted && !matches!(allowance.then, Afterwards::Due(_)) {
            self.input.limit.count(emitted - std::mem::replace(&mut self.counted, emitted));
        }
        Ok(Some(allowance.then))
    }
}

#[cold]
fn input_error(failure: Failure) -> Error {
    Error::new(ErrorKind::Input, failure.to_string())
}
