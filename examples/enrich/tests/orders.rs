use std::process::Command;

use enrich::{Enriched, Order, customers};
use resurge::connectors::StreamSource;
use resurge::testing::TestSink;
use resurge::{Config, Dataflow, Result};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

#[tokio::test]
async fn each_order_is_enriched_once_although_the_job_is_cancelled_on_the_way() -> Result<()> {
    let (state, service, enriched) =
        (tempfile::tempdir()?, customers::start_mock().await?, TestSink::new());
    for (tasks, orders) in [(2, 100), (3, 200), (1, 300)] {
        let ((queue, receiver), flow) = (mpsc::channel(1), Dataflow::new("enrich"));
        let source = flow.source("orders", StreamSource::from_channel(receiver));
        enrich::enrich(source, service, Handle::current()).sink("out", enriched.clone());
        let job = flow.start(Config::default().state_dir(state.path()).parallelism(tasks))?;
        // The queue delivers everything again each time.
        for id in 0..orders {
            queue.send((id, Order { id, customer: id % 20, cents: 5 })).await.unwrap();
        }
        if orders < 300 {
            job.checkpoint_async().await?;
            job.cancel();
        } else {
            drop(queue);
            job.wait_async().await?;
        }
    }
    let tier = |customer| match customer {
        0 | 10 => "gold",
        customers::LOST_CUSTOMER => "unknown",
        _ => "basic",
    };
    let expected = (0..300).map(|id| Enriched { id, tier: tier(id % 20).into(), cents: 5 });
    assert_eq!(enriched.take_sorted(), Vec::from_iter(expected));
    Ok(())
}

#[test]
fn the_program_goes_on_where_it_stopped() {
    let folder = tempfile::tempdir().unwrap();
    for last in [1999, 3999] {
        let output =
            Command::new(env!("CARGO_BIN_EXE_enrich")).arg(folder.path()).output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success() && said.starts_with(&format!("orders up to {last} are safe")),
            "{output:?}"
        );
    }
}
