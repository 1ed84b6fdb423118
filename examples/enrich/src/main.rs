//! `enrich FOLDER` takes 2,000 more orders from a mock queue, and writes them to `FOLDER/orders`. Kill
//! it, or let it end, and run it again: it goes on after the last order that was safe.

use std::path::PathBuf;

use enrich::{Order, customers};
use resurge::connectors::{FileSink, StreamSource};
use resurge::{Config, Dataflow, Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

const ORDERS: u64 = 2_000;

#[tokio::main]
async fn main() -> Result<()> {
    let usage = || Error::new(ErrorKind::Config, "usage: enrich FOLDER");
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or_else(usage)?);
    let service = customers::start_mock().await?;

    let (queue, receiver) = mpsc::channel(1000);
    let (flow, source) = (Dataflow::new("enrich"), StreamSource::from_channel(receiver));
    let mut safe = source.safe();
    enrich::enrich(flow.source("orders", source), service, Handle::current())
        .sink("files", FileSink::json_lines(folder.join("orders")));
    let job = flow.start(Config::default().state_dir(folder.join("state")))?;

    // A real queue would deliver again all that was not acknowledged.
    let first = safe.borrow().map_or(0, |id| id + 1);
    let feed = async {
        for id in first..first + ORDERS {
            queue.send((id, Order { id, customer: id % 100, cents: 250 })).await.ok()?;
        }
        // This is where a real service would acknowledge each new offset upstream.
        safe.wait_for(|id| *id >= Some(first + ORDERS - 1)).await.ok().map(drop)
    };
    tokio::select! {
        Some(()) = feed => println!("orders up to {} are safe", first + ORDERS - 1),
        ended = job.wait_async() => return ended,
    }

    let gold = job.state_async("totals", "gold", |cents: &u64| *cents).await?;
    println!("gold customers have spent {} cents so far", gold.unwrap_or(0));
    // Dropping the queue first would end the input for good.
    job.stop_async().await
}
