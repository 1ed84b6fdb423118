//! Writes each account's running balance to `balances/`. Kill it and run it again: it resumes.

use resurge::connectors::{FileSink, Generator};
use resurge::{Config, Dataflow, Throttle};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Payment {
    account: String,
    cents: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Balance {
    payments: u64,
    cents: u64,
}

fn main() -> resurge::Result<()> {
    let payment = |n: u64| Payment { account: format!("account-{}", n % 1000), cents: n };
    let flow = Dataflow::new("balances");
    flow.source("payments", Generator::new(200_000, payment))
        .key_by(|payment| payment.account.as_str())
        .throttle(Throttle::per_second(20_000)) // slow enough to be killed on the way
        .process::<Balance, (String, Balance)>("balances", |state, payment, out| {
            let balance = state.or_default();
            balance.payments += 1;
            balance.cents += payment.cents;
            out.emit((payment.account, *balance));
        })
        .sink("files", FileSink::json_lines("balances"));
    flow.start(Config::default().state_dir("balances/.state"))?.wait()
}
