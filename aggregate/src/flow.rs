//! The dataflow of `run`: read, pack, exchange by key, and aggregate.

use std::sync::Arc;

use resurge::connectors::RowSource;
use resurge::{Dataflow, Out, State, Stream, Throttle};

use super::entry::{Aside, CELL_END, Entries, Entry};
use super::flags::Emit;
use super::key::Key;
use super::packer::Packer;
use super::query::Query;
use super::totals::Totals;

pub(crate) fn read_files(
    flow: &Dataflow,
    source: RowSource,
    mut packer: Packer,
) -> Stream<Entries> {
    flow.source("rows", source.keep_bad_rows(true)).flat_map(move |row, out| {
        if let Err(cause) = packer.pack(row, row.is_late(), out) {
            let hint = "mend that line and run the same command, or add --on-bad-row set-aside";
            out.fail(row.error(&cause).with_hint(hint));
        }
    })
}

pub(crate) fn aggregate(
    entries: Stream<Entries>,
    query: &Arc<Query>,
    throttle: Throttle,
) -> Stream<Entries> {
    let mut each_row = Aggregator { query: query.clone(), body: Vec::new() };
    let mut at_end = each_row.clone();
    let keyed = entries.key_by(|entry| Key::new(entry.key)).throttle(throttle);
    match query.window.clone() {
        None => keyed.process_to_end::<Totals, Entries>(
            "totals",
            move |state, entry, out| each_row.add(state, entry, out),
            move |key, totals, out| at_end.emit_if(Emit::Final, key.bytes(), &totals, out),
        ),
        // The window is part of the key, so a checkpoint writes only the windows that changed.
        Some(window) => keyed.process_with_timers::<Totals, Entries>(
            "windows",
            move |state, timers, mut entry, out| {
                if entry.aside().is_none() {
                    let end_ms = window.end_of(split_window(entry.key).1);
                    // The row was on time within its own file, but that file appeared after the
                    // window had closed.
                    if end_ms <= timers.watermark() {
                        let row = entry.after_values(each_row.query.values.len());
                        entry = Entry::set_aside(Aside::Late, row);
                    } else if state.get().is_none() {
                        timers.set(end_ms);
                    }
                }
                if entry.aside() == Some(Aside::Late) {
                    timers.count_late();
                }
                each_row.add(state, entry, out);
            },
            move |key, state, _, _, out| {
                if let Some(totals) = state.take() {
                    at_end.emit_if(Emit::Final, &key.0, &totals, out);
                }
            },
        ),
    }
}

/// The cells of a key, and the start of its window.
#[inline]
fn split_window(key: &[u8]) -> (&[u8], i64) {
    let (cells, start) = key.split_last_chunk().expect("the packer has added it");
    (cells, i64::from_le_bytes(*start))
}

#[derive(Clone)]
struct Aggregator {
    query: Arc<Query>,
    body: Vec<u8>,
}

impl Aggregator {
    #[inline]
    fn add(&mut self, state: &mut State<'_, Totals>, entry: Entry<'_>, out: &mut Out<'_, Entries>) {
        if entry.aside().is_some() {
            return out.emit(entry);
        }
        let totals = state.or_insert_with(|| Totals::new(&self.query));
        totals.add(entry.values());
        self.emit_if(Emit::Updates, entry.key, totals, out);
    }

    #[inline]
    fn emit_if(&mut self, when: Emit, mut key: &[u8], totals: &Totals, out: &mut Out<'_, Entries>) {
        if self.query.emit != when {
            return;
        }
        self.body.clear();
        if let Some(window) = &self.query.window {
            let start_ms;
            (key, start_ms) = split_window(key);
            window.push_time(start_ms, &mut self.body);
            window.push_time(window.end_of(start_ms), &mut self.body);
        }
        for &aggregate in &self.query.aggregates {
            totals.write(aggregate, &mut self.body);
            self.body.push(CELL_END);
        }
        out.emit(Entry { key, body: &self.body });
    }
}
