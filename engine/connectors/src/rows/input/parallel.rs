//! Parses a large file on several threads.
//!
//! The text is cut at line ends that are likely to end rows, and each thread parses a chunk as if a
//! row began there. Chunks are accepted in order, and only if they parsed to their last byte, which
//! proves that the next one did begin with a row. So rows, line numbers, lateness and checkpoints
//! are those of one thread. Whatever cannot be accepted is put back for `Input::fill`.

use std::collections::VecDeque;
use std::sync::mpsc::channel;
use std::thread;

use memchr::{memchr_iter, memrchr_iter};

use super::{BATCH_BYTES, Input};
use crate::rows::batch::RowBatch;
use crate::rows::clock::FileClock;
use crate::rows::reader::Pass;
use crate::rows::text::read_error;
use resurge_core::{Error, Result};

/// After so many chunks, the caller decides again how many threads the file may have.
const CHUNKS_PER_ROUND: usize = 512;
const CHUNKS_PER_THREAD: usize = 3;
/// How far back from a chunk's end to look for a line end outside quotes.
const LINES_TRIED: usize = 64;

impl Input<'_> {
    /// Gives batches to `emit`, which may swap them for used ones. It stops short of the file's end.
    pub(in crate::rows) fn fill_in_parallel(
        &mut self,
        threads: usize,
        mut emit: impl FnMut(&Self, &mut RowBatch) -> Result<()>,
    ) -> Result<()> {
        thread::scope(|scope| {
            let mut workers = Vec::new();
            for _ in 0..threads {
                let ((to_worker, chunks), (to_input, parsed)) = (channel(), channel());
                let mut reader = self.reader.clone();
                let work = move || {
                    chunks.into_iter().try_for_each(|mut batch: RowBatch| {
                        let length = batch.raw.len();
                        let pass = reader.parse(&mut batch, length, false, 0, |_, _| Ok(false));
                        to_input.send((batch, pass)).ok()
                    })
                };
                let spawned =
                    thread::Builder::new().name("parser".into()).spawn_scoped(scope, work);
                spawned.map_err(|cause| Error::io("start a thread for", &self.file.path, cause))?;
                workers.push((to_worker, parsed));
            }
            let mut turns = workers.iter().cycle().take(CHUNKS_PER_ROUND);
            let (mut busy, mut spare, mut refused) = (VecDeque::new(), Vec::new(), Vec::new());
            let mut has_chunks = true;
            loop {
                while has_chunks
                    && busy.len() < threads * CHUNKS_PER_THREAD
                    && let Some((to_worker, parsed)) = turns.next()
                {
                    let mut batch: RowBatch = spare.pop().unwrap_or_default();
                    has_chunks = self.take_chunk(&mut batch.raw)?;
                    if has_chunks {
                        to_worker.send(batch).expect("a parser thread has panicked");
                        busy.push_back(parsed);
                    }
                }
                let Some(parsed) = busy.pop_front() else { break };
                let (mut batch, pass) = parsed.recv().expect("a parser thread has panicked");
                if refused.is_empty() && self.accept(&mut batch, pass) {
                    emit(self, &mut batch)?;
                    spare.push(batch);
                } else {
                    has_chunks = false;
                    refused.push(batch.raw);
                }
            }
            self.text.put_back(&refused.concat());
            Ok(())
        })
    }

    /// Takes the next chunk, unless the text ends within it or it has no line end.
    fn take_chunk(&mut self, raw: &mut Vec<u8>) -> Result<bool> {
        raw.resize(BATCH_BYTES, 0);
        let length = self.text.fill(raw).map_err(|cause| read_error(&self.file.path, cause))?;
        let end = if length == BATCH_BYTES { likely_row_end(raw) } else { 0 };
        self.text.put_back(&raw[end..length]);
        raw.truncate(end);
        Ok(end > 0)
    }

    fn accept(&mut self, batch: &mut RowBatch, mut pass: Pass) -> bool {
        let Self { source, file, position, .. } = self;
        let mut clock = FileClock::new(source, &file.path, position.newest_ms);
        let lines = position.read.lines;
        if pass.obstacle.is_some() || batch.rows.place_after(lines, &mut clock).is_err() {
            return false;
        }
        pass.shift(lines);
        batch.begin(position);
        position.newest_ms = clock.newest_ms;
        self.end_batch(batch, &pass);
        true
    }
}

/// The end of the last line that has an even number of quotes before it, or else of the last line.
fn likely_row_end(text: &[u8]) -> usize {
    let count = |text| memchr_iter(b'"', text).count();
    let mut ends = memrchr_iter(b'\n', text).map(|at| at + 1).take(LINES_TRIED).peekable();
    let last = ends.peek().copied().unwrap_or(0);
    let (mut quotes, mut counted) = (count(text), text.len());
    let is_outside_quotes = |&end: &usize| {
        quotes -= count(&text[end..counted]);
        counted = end;
        quotes % 2 == 0
    };
    ends.find(is_outside_quotes).unwrap_or(last)
}
