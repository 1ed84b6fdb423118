//! Real jobs inside a tokio runtime.

use std::error::Error as _;
use std::io;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use resurge::connectors::{Discard, Generator, StreamSource};
use resurge::testing::TestSink;
use resurge::{AsyncCalls, Config, Dataflow, ErrorKind, Job, RetryPolicy};
use tokio::runtime::{Builder, Handle};
use tokio::sync::mpsc;

use crate::support::{config, ms, total, until};

/// Sums the numbers by their last digit.
fn start_sums(source: StreamSource<u64>, out: &TestSink<(u64, u64)>, config: Config) -> Job {
    let flow = Dataflow::new("sums");
    flow.source("numbers", source)
        .key_by_value(|number| number % 10)
        .fold("sum", |sum: &mut u64, number| *sum += number)
        .sink("out", out.clone());
    flow.start(config).unwrap()
}

async fn await_sum(job: &Job, digit: u64, expected: u64) {
    while job.state_async("sum", &digit, |sum: &u64| *sum).await.unwrap() != Some(expected) {}
}

#[tokio::test]
async fn a_channel_hears_what_is_safe_and_what_is_sent_again_after_a_stop_counts_once() {
    let (dir, out) = (tempfile::tempdir().unwrap(), TestSink::new());
    let start = |parallelism| {
        let (sender, receiver) = mpsc::channel(100);
        let source = StreamSource::from_channel(receiver);
        (sender, source.safe(), start_sums(source, &out, config(dir.path(), parallelism)))
    };
    let (sender, safe, job) = start(2);
    sender.send((1, 11)).await.unwrap();
    await_sum(&job, 1, 11).await;
    assert_eq!(*safe.borrow(), None);
    job.checkpoint_async().await.unwrap();
    assert_eq!(*safe.borrow(), Some(1));
    sender.send((5, 21)).await.unwrap();
    await_sum(&job, 1, 32).await;
    job.stop_async().await.unwrap();
    assert_eq!(*safe.borrow(), Some(5));
    drop(job);

    let (sender, safe, job) = start(3);
    assert_eq!(*safe.borrow(), Some(5));
    for message in [(1, 11), (5, 21), (6, 31)] {
        sender.send(message).await.unwrap();
    }
    assert!(tokio::time::timeout(ms(5), job.wait_async()).await.is_err());
    drop(sender);
    job.wait_async().await.unwrap();
    assert_eq!((out.take(), *safe.borrow()), (vec![(1, 63)], Some(6)));
}

#[tokio::test]
async fn a_stream_that_fails_is_opened_again_after_the_checkpoints_offset() {
    let (dir, out, opened) =
        (tempfile::tempdir().unwrap(), TestSink::new(), Arc::new(Mutex::new(Vec::new())));
    let (seen, failure) = (opened.clone(), Arc::new(tokio::sync::Notify::new()));
    let told_to_fail = failure.clone();
    let source = StreamSource::new(Handle::current(), move |after| {
        seen.lock().unwrap().push(after);
        let (told, offsets) = (told_to_fail.clone(), after.map_or(0..3, |after| after + 1..5));
        let fails = async move { Err(io::Error::other(format!("{:?}", told.notified().await))) };
        let numbers = stream::iter(offsets.map(|offset| Ok((offset, 7))));
        numbers.chain(stream::once(fails).take(after.is_none().into()))
    });
    let restarts = RetryPolicy::new(1).backoff(ms(0), ms(0));
    let job = start_sums(source, &out, config(dir.path(), 2).restarts(restarts));
    await_sum(&job, 7, 21).await;
    job.checkpoint_async().await.unwrap();
    failure.notify_one();
    job.wait_async().await.unwrap();
    assert_eq!((out.take(), &opened.lock().unwrap()[..]), (vec![(7, 35)], &[None, Some(2)][..]));
}

#[tokio::test]
async fn an_offset_that_does_not_rise_fails_the_job() {
    let source = StreamSource::new(Handle::current(), |_| {
        stream::iter([(4, 0), (4, 0)].map(io::Result::Ok))
    });
    let error =
        start_sums(source, &TestSink::new(), Config::default()).wait_async().await.unwrap_err();
    assert_eq!(error.to_string(), "the source's offset 4 came after 4");
}

#[test]
fn a_runtime_that_shuts_down_fails_the_job_and_neither_ends_its_input_nor_fails_a_call() {
    let runtime = Builder::new_current_thread().build().unwrap();
    let silent =
        StreamSource::new(runtime.handle().clone(), |_| stream::pending::<io::Result<_>>());
    let reading = start_sums(silent, &TestSink::new(), Config::default());
    let (flow, calls) =
        (Dataflow::new("calls"), AsyncCalls::new(4).runtime(runtime.handle().clone()));
    flow.source("numbers", Generator::new(100, |n| n))
        .flat_map_async::<(), _, _, _>(
            "calls",
            calls,
            |_| std::future::pending::<io::Result<()>>(),
            |_, _, _| {},
        )
        .sink("nowhere", Discard::new());
    let calling = flow.start(Config::default().parallelism(2)).unwrap();
    until(|| total(&calling.metrics(), "calls_in_flight") == 8.0);
    drop(runtime);
    for job in [reading, calling] {
        assert!(job.wait().unwrap_err().to_string().contains("shut down"));
    }
}

#[test]
fn state_that_is_only_on_disk_can_be_read_and_a_wrong_question_is_refused() {
    let (dir, flow) = (tempfile::tempdir().unwrap(), Dataflow::new("pages"));
    let pages = resurge::testing::TestSource::new();
    (0..20_000).for_each(|page| pages.push(format!("page {page}")));
    flow.source("pages", pages)
        .key_by(|page| page.as_str())
        .fold("lengths", |length: &mut usize, page| *length = page.len())
        .sink("nowhere", Discard::new());
    let job = flow.start(config(dir.path(), 2).state_memory(0)).unwrap();
    until(|| job.stats().processed_records == 20_000);
    let (misses, length) = (job.stats().state_misses, |length: &usize| *length);
    for page in (0..20_000).step_by(199).map(|page| format!("page {page}")) {
        assert_eq!(job.state("lengths", page.as_str(), length).unwrap(), Some(page.len()));
    }
    assert!(job.stats().state_misses > misses);
    for error in [
        job.state("pages", "page 1", length).unwrap_err(),
        job.state("lengths", &1_u8, length).unwrap_err(),
        job.state("lengths", "page 1", |length: &u8| *length).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Config);
    }
    let panics = |_: &usize| std::panic::resume_unwind(Box::new("no"));
    assert_eq!(
        job.state::<_, _, ()>("lengths", "page 1", panics).unwrap_err().kind(),
        ErrorKind::Panic
    );
    job.stop().unwrap();
    assert!(job.state("lengths", "page 1", length).is_err());
}

#[test]
fn an_io_error_passes_through_a_question_mark_and_stays_the_source() {
    let read = || -> resurge::Result<String> { Ok(std::fs::read_to_string("/no/such/file")?) };
    let error = read().unwrap_err();
    let source = error.source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!((error.kind(), source.kind()), (ErrorKind::Io, io::ErrorKind::NotFound));
}
