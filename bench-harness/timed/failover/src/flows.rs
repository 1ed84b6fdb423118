//! Resurge's job for each workload, on the public API. Its first keyed operator reports progress.

use std::cell::RefCell;
use std::io::Write;
use std::time::Duration;

use resurge::connectors::{Discard, FileSink};
use resurge::{Dataflow, Plain, Stream, Window, Windows};
use resurge_nexmark::Subject;

use crate::job::{Job, SLIDE_MS, WINDOW_MS, Workload, mix};
use crate::progress::Reporter;
use crate::source::{Numbered, Paced};

const WINDOW: Duration = Duration::from_millis(WINDOW_MS as u64);
const SLIDE: Duration = Duration::from_millis(SLIDE_MS as u64);

/// The first two numbers of a line, and its third if it has one.
type Line = (u64, u64, Option<u64>);

/// A record's number, its key, and that key's count so far.
pub(crate) type Counted = Plain<[u64; 3]>;

/// `place` is this process's rank, and the number of processes.
pub fn flow(job: &Job, tasks: usize, place: (usize, usize)) -> std::io::Result<Dataflow> {
    let (flow, reporter) = (Dataflow::new("failover"), Reporter::new(job, tasks, place)?);
    #[cfg(feature = "kafka")]
    if let Some(topics) = &job.topics {
        let records = crate::topics::read(&flow, topics);
        crate::topics::write(counts(records, job.padding_bytes, reporter), topics);
        return Ok(flow);
    }
    let records = flow.source("records", Paced(job.clone().into()));
    let lines = match job.workload {
        Workload::Count => counts(records, job.padding_bytes, reporter)
            .map::<Line>(|[number, _, count]| (number, count, None)),
        Workload::Q5 => hot_items(windows(records, job, SLIDE, reporter)),
        Workload::Q8 => windows(records, job, WINDOW, reporter).flat_map::<Line>(
            |(id, window, (people, others)), out| {
                if people > 0 && others > 0 {
                    out.emit((window.start.cast_unsigned(), id, None));
                }
            },
        ),
    };
    let sink = FileSink::<Line>::new(&job.out_dir, "csv", |line, to| {
        let written = match line {
            (first, second, None) => writeln!(to, "{first},{second}"),
            (first, second, Some(third)) => writeln!(to, "{first},{second},{third}"),
        };
        written.expect("a vector takes all");
        Ok(())
    });
    lines.sink("lines", sink);
    Ok(flow)
}

fn counts(
    records: Stream<Numbered>,
    padding_bytes: u64,
    mut reporter: Reporter,
) -> Stream<Counted> {
    records.key_by(|[_, key]| key).process::<(u64, String), Counted>(
        "count",
        move |state, [number, key], out| {
            let (count, _) = state.or_insert_with(|| {
                let words = (0..padding_bytes.div_ceil(8))
                    .map(|word| (mix(key << 32 | word) & 0x7f7f_7f7f_7f7f_7f7f).to_le_bytes());
                (0, String::from_utf8(Vec::from_iter(words).into_flattened()).expect("it is ASCII"))
            });
            *count += 1;
            reporter.processed([number, key]);
            out.emit([number, key, *count]);
        },
    )
}

/// For each key and window, how many of its records are people, and how many are not.
fn windows(
    records: Stream<Numbered>,
    job: &Job,
    size: Duration,
    reporter: Reporter,
) -> Stream<(u64, Window, (u64, u64))> {
    let (time, subject, reporter) =
        (job.events().times(), job.events().subjects(), RefCell::new(reporter));
    let (counts, late) = records.key_by(|[_, key]| key).window(
        "count",
        Windows::tumbling(size),
        move |&[number, key]| {
            reporter.borrow_mut().processed([number, key]);
            time(number)
        },
        move |(people, others): &mut (u64, u64), &[number, _]| match subject(number) {
            Subject::Person { .. } => *people += 1,
            _ => *others += 1,
        },
    );
    late.sink("late records", Discard::new());
    counts
}

fn hot_items(panes: Stream<(u64, Window, (u64, u64))>) -> Stream<Line> {
    let (counts, late) = panes.key_by(|(auction, ..)| auction).window(
        "bids per window",
        Windows::sliding(WINDOW, SLIDE),
        |(_, pane, _)| pane.end - 1,
        |sum: &mut u64, (.., (_, bids))| *sum += bids,
    );
    late.sink("late panes", Discard::new());
    let (tops, late) = counts.key_by(|(_, window, _)| &window.start).window(
        "most bids",
        Windows::tumbling(SLIDE),
        |(_, window, _)| window.end - 1,
        |(most, auctions): &mut (u64, Vec<u64>), &(auction, _, bids)| {
            if bids > *most {
                (*most, *auctions) = (bids, Vec::new());
            }
            auctions.extend((bids == *most).then_some(auction));
        },
    );
    late.sink("late counts", Discard::new());
    tops.flat_map::<Line>(|(start, _, (most, auctions)), out| {
        auctions
            .into_iter()
            .for_each(|auction| out.emit((start.cast_unsigned(), auction, Some(most))));
    })
}
