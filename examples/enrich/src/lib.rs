//! Adds each order's tier from a customer service, and keeps a total for each tier.

pub mod customers;

use std::net::SocketAddr;
use std::time::Duration;

use resurge::{AsyncCalls, RetryPolicy, Stream};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub id: u64,
    pub customer: u64,
    pub cents: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Enriched {
    pub id: u64,
    pub tier: String,
    pub cents: u64,
}

/// The state of the operator `totals` is the cents of each tier, for the service to read.
pub fn enrich(orders: Stream<Order>, service: SocketAddr, runtime: Handle) -> Stream<Enriched> {
    let retries = RetryPolicy::new(2).backoff(Duration::from_millis(10), Duration::from_secs(1));
    let calls =
        AsyncCalls::new(50).timeout(Duration::from_secs(10)).retries(retries).runtime(runtime);
    orders
        .key_by(|order| &order.customer)
        .flat_map_async::<Enriched, _, _, _>(
            "tiers",
            calls,
            // A crash may repeat a call, which does no harm to a lookup.
            move |order| customers::tier_of(service, order.customer),
            |Order { id, cents, .. }, tier, out| {
                out.emit(Enriched { id, tier: tier.unwrap_or_else(|_| "unknown".into()), cents });
            },
        )
        .key_by(|order| order.tier.as_str())
        .process::<u64, Enriched>("totals", |total, order, out| {
            *total.or_default() += order.cents;
            out.emit(order);
        })
}
