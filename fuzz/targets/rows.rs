//! A user's file, read by a job for a key, a number and a time.
#![no_main]

use resurge::connectors::{Discard, RowSource};
use resurge::{Config, Dataflow};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let source = RowSource::new([file.path()], ["k"]).numbers(["v"]).time("t").keep_bad_rows(true);
    let flow = Dataflow::new("rows");
    flow.source("rows", source).sink("nowhere", Discard::new());
    // The engine turns a panic into an error, but the fuzzer's hook sees it first.
    let config = Config::default().parallelism(1).cores(1).memory(1 << 20).pin(false);
    let _ = flow.start(config).and_then(|job| job.wait());
});
