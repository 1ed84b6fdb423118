//! Measures async calls of 5 ms, 1,000 in flight, against the rate that their own duration allows.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use resurge::connectors::{Discard, Generator};
use resurge::{AsyncCalls, Config, Dataflow, Error, ErrorKind, Result, Stream, Throttle};
use tokio::runtime::{Builder, Handle};

#[expect(dead_code, reason = "this example measures no sizes")]
mod usage;

const RECORDS: u64 = 500_000;
const TASKS: usize = 2;
const IN_FLIGHT: usize = 1000;
const ROUNDS: usize = 5;

#[derive(Default)]
struct Totals {
    call_nanos: AtomicU64,
    numbers: AtomicU64,
}

/// Gives the job's seconds, and those of its median checkpoint.
fn run(
    describe: impl FnOnce(Stream<u64>, Arc<Totals>) -> Stream<()>,
) -> Result<(f64, f64, Arc<Totals>)> {
    let (flow, dir, totals) = (Dataflow::new("calls"), usage::scratch(), Arc::<Totals>::default());
    describe(flow.source("numbers", Generator::new(RECORDS, |n| n)), totals.clone())
        .sink("nowhere", Discard::new());
    let (began, mut checkpoints) = (Instant::now(), Vec::new());
    let job = flow
        .start(Config::default().state_dir(dir.path()).parallelism(TASKS).checkpoint_every(None))?;
    while job.wait_timeout(Duration::from_millis(250)).is_none() {
        let asked = Instant::now();
        checkpoints.extend(job.checkpoint().map(|_| asked.elapsed().as_secs_f64()));
    }
    job.wait()?;
    assert_eq!(totals.numbers.load(Relaxed), (0..RECORDS).sum::<u64>());
    Ok((began.elapsed().as_secs_f64(), usage::median(checkpoints), totals))
}

fn with_calls(numbers: Stream<u64>, totals: Arc<Totals>, runtime: &Handle) -> Stream<()> {
    let call = |number: &u64| {
        let number = *number;
        async move {
            let began = Instant::now();
            tokio::time::sleep(Duration::from_millis(5)).await;
            Result::Ok((number, began.elapsed()))
        }
    };
    let calls = AsyncCalls::new(IN_FLIGHT / TASKS).runtime(runtime.clone());
    numbers.flat_map_async::<(), _, Error, _>("calls", calls, call, move |number, answer, out| {
        match answer {
            Ok((answered, took)) if answered == number => {
                totals.numbers.fetch_add(number, Relaxed);
                totals.call_nanos.fetch_add(took.as_nanos() as u64, Relaxed);
            }
            _ => out
                .fail(Error::new(ErrorKind::Other, format!("{number} had the answer {answer:?}"))),
        }
    })
}

/// The same back-pressure from a throttle, so that a checkpoint has as much to save.
fn without_calls(numbers: Stream<u64>, totals: Arc<Totals>, rate: f64) -> Stream<()> {
    let keyed = numbers.key_by(|number| number).throttle(Throttle::per_second(rate as u64));
    keyed.process::<(), ()>("no calls", move |_, number, _| {
        _ = totals.numbers.fetch_add(number, Relaxed)
    })
}

fn main() -> Result<()> {
    let runtime = Builder::new_multi_thread().enable_time().build()?;
    println!("calls/s   a call ms   share of the limit   checkpoint ms   without calls ms");
    for _ in 0..ROUNDS {
        let (seconds, checkpoint, totals) =
            run(|numbers, totals| with_calls(numbers, totals, runtime.handle()))?;
        let (rate, call) = (
            RECORDS as f64 / seconds,
            totals.call_nanos.load(Relaxed) as f64 / 1e9 / RECORDS as f64,
        );
        let (_, plain, _) = run(|numbers, totals| without_calls(numbers, totals, rate))?;
        let share = rate * call / IN_FLIGHT as f64;
        println!(
            "{rate:>7.0}   {:>9.2}   {share:>18.2}   {:>13.1}   {:>16.1}",
            call * 1e3,
            checkpoint * 1e3,
            plain * 1e3
        );
    }
    Ok(())
}
