//! One task's writer: formats records into a buffer, for the next checkpoint or for its thread.

use std::sync::Arc;

use resurge::{Context, Record, Result, SinkWriter, TaskInfo};

use super::direct::DirectSender;
use super::staged::{Draft, Staged};
use super::{Format, KafkaSink};

/// A task asks for a checkpoint once it has staged this much. That bounds its memory, the manifest
/// and the transaction.
const FULL_BYTES: usize = 8 << 20;

/// The core's side of a [`KafkaSink`].
pub struct Writer<T: Record> {
    format: Arc<Format<T>>,
    draft: Draft,
    staged: Staged,
    /// Present for at least once.
    direct: Option<DirectSender>,
    /// Whether a checkpoint awaits a flush that the thread has not yet been asked for.
    owes_flush: bool,
}

impl<T: Record> Writer<T> {
    pub(super) fn open(sink: &KafkaSink<T>, task: &TaskInfo) -> Result<Self> {
        let direct = sink.is_at_least_once.then(|| DirectSender::spawn(&sink.settings, task));
        let (sink_id, records) = (sink.settings.id.clone(), Vec::new());
        Ok(Self {
            format: sink.format.clone(),
            draft: Draft::default(),
            staged: Staged {
                sink_id,
                run: task.run(),
                task: task.index(),
                start: 0,
                end: 0,
                records,
            },
            direct: direct.transpose()?,
            owes_flush: false,
        })
    }

    /// Passes the buffer to the thread, if there is one and it has room. A flush cannot wait for room.
    fn pass_on(&mut self, cx: &Context<'_>) -> Result<()> {
        let Some(direct) = &mut self.direct else { return Ok(()) };
        direct.collect()?;
        let flushes = std::mem::take(&mut self.owes_flush);
        if flushes || (direct.has_room() && !self.staged.records.is_empty()) {
            direct.send(&mut self.staged.records, flushes, cx.waker());
        }
        Ok(())
    }
}

impl<T: Record> SinkWriter for Writer<T> {
    type Record = T;
    type Pending = Staged;

    #[inline]
    fn write(&mut self, record: T::View<'_>) -> Result<()> {
        self.draft.clear();
        (self.format)(record, &mut self.draft)?;
        self.draft.as_record().append_to(&mut self.staged.records);
        self.staged.end += 1;
        Ok(())
    }

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        self.pass_on(cx)?;
        Ok(self.direct.as_ref().is_none_or(DirectSender::has_room))
    }

    fn is_full(&self) -> bool {
        self.direct.is_none() && self.staged.records.len() >= FULL_BYTES
    }

    fn prepare(&mut self) -> Result<Option<Staged>> {
        let Staged { run, task, start, end, .. } = self.staged;
        let sink_id = self.staged.sink_id.clone();
        self.staged.start = end;
        Ok(Some(if self.direct.is_some() {
            self.owes_flush |= start < end;
            Staged { sink_id, run, task, start: 0, end: 0, records: Vec::new() }
        } else {
            let next = Vec::with_capacity(self.staged.records.len());
            let records = std::mem::replace(&mut self.staged.records, next);
            Staged { sink_id, run, task, start, end, records }
        }))
    }

    fn poll_durable(&mut self, cx: &mut Context<'_>) -> Result<bool> {
        self.pass_on(cx)?;
        Ok(self.direct.as_ref().is_none_or(DirectSender::is_flushed))
    }
}
