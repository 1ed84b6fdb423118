//! What the engine gets from this machine, found by running an empty job.

use resurge::connectors::{Discard, Generator};
use resurge::{Config, Dataflow, IoMode, Platform};

pub(crate) fn probe_engine(io: IoMode) -> resurge::Result<Platform> {
    let flow = Dataflow::new("probe");
    flow.source("nothing", Generator::new(0, |n: u64| n))
        .rebalance()
        .sink("nowhere", Discard::default());
    let job = flow.start(Config::default().io(io))?;
    let platform = job.platform().clone();
    job.wait().map(|()| platform)
}

pub(crate) fn io_name(platform: &Platform) -> &'static str {
    if platform.io == IoMode::Uring { "uring" } else { "blocking" }
}
