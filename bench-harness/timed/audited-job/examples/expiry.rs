//! Measures what expiry costs, and shows that memory and store stay flat over short-lived keys.
//!
//! Usage: `expiry [KEYS]`. The second part writes 100 million keys once each, a million alive at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use resurge::connectors::{Discard, Generator};
use resurge::{Config, Dataflow, Job, Out, Result, State};

mod usage;

const HOT_KEYS: u64 = 100_000;
const HOT_RECORDS: u64 = 60_000_000;
const ROUNDS: usize = 9;
/// A record's event time is its number over this.
const RECORDS_PER_MS: u64 = 1000;
const ALIVE: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expires {
    Never,
    ByWall,
    ByEvent,
}

fn time(number: u64) -> i64 {
    (number / RECORDS_PER_MS) as i64
}

/// Counts each key's records. `counted` gets the counts that are left at the end.
fn start(
    records: u64,
    keys: u64,
    expires: Expires,
    config: Config,
    counted: Arc<AtomicU64>,
) -> Result<Job> {
    let flow = Dataflow::new("expiry");
    let keyed = flow
        .source("records", Generator::new(records, move |n| (n % keys, time(n))).timed(time))
        .key_by(|(key, _)| key);
    let add = |count: &mut State<'_, u64>, _, _: &mut Out<'_, ()>| *count.or_default() += 1;
    let end = move |_, count, _: &mut Out<'_, ()>| _ = counted.fetch_add(count, Relaxed);
    let lifetime = Duration::from_millis(ALIVE / RECORDS_PER_MS);
    let ended = match expires {
        Expires::Never => keyed.process_to_end("count", add, end),
        Expires::ByWall => keyed.expire_after(lifetime).process_to_end("count", add, end),
        Expires::ByEvent => {
            keyed.expire_after_event_time(lifetime, |it| it.1).process_to_end("count", add, end)
        }
    };
    ended.sink("nowhere", Discard::new());
    flow.start(config)
}

/// Every key is written again within its lifetime, so the counts must add up.
fn hot_rate(expires: Expires) -> Result<f64> {
    let (dir, counted, began) = (usage::scratch(), Arc::<AtomicU64>::default(), Instant::now());
    start(
        HOT_RECORDS,
        HOT_KEYS,
        expires,
        Config::default().state_dir(dir.path()),
        counted.clone(),
    )?
    .wait()?;
    assert_eq!(counted.load(Relaxed), HOT_RECORDS, "with {expires:?}");
    Ok(HOT_RECORDS as f64 / began.elapsed().as_secs_f64())
}

fn compare_rates() -> Result<()> {
    let (modes, mut rates) =
        ([Expires::Never, Expires::ByWall, Expires::ByEvent], [const { Vec::new() }; 3]);
    for round in 0..ROUNDS {
        for index in (round..round + 3).map(|turn| turn % 3) {
            rates[index].push(hot_rate(modes[index])?);
        }
    }
    let medians = rates.map(usage::median);
    println!("expires   million records/s   share");
    for (mode, rate) in modes.iter().zip(medians) {
        println!("{:<7}   {:>17.1}   {:>5.2}", format!("{mode:?}"), rate / 1e6, rate / medians[0]);
    }
    Ok(())
}

fn show_growth(keys: u64, state_memory: u64) -> Result<()> {
    let (dir, counted) = (usage::scratch(), Arc::<AtomicU64>::default());
    let config = Config::default().state_dir(dir.path()).state_memory(state_memory);
    let job = start(keys, keys, Expires::ByEvent, config, counted.clone())?;
    println!(
        "\nwith {} MiB for state\nkeys made   peak RSS MiB   peak store MiB",
        state_memory >> 20
    );
    for made in (1..=10).map(|tenth| keys / 10 * tenth) {
        let (mut resident, mut stored) = (0, 0);
        while job.stats().processed_records < made
            && job.wait_timeout(Duration::from_millis(20)).is_none()
        {
            resident = resident.max(usage::resident_bytes());
            stored = stored.max(usage::stored_bytes(dir.path()));
        }
        println!("{made:>9}   {:>12}   {:>14}", resident >> 20, stored >> 20);
    }
    job.wait()?;
    // The last watermark lies a little before the end.
    let alive = counted.load(Relaxed);
    assert!((ALIVE - RECORDS_PER_MS..2 * ALIVE).contains(&alive), "{alive} keys were left");
    Ok(())
}

fn main() -> Result<()> {
    let keys = std::env::args().nth(1).map_or(100_000_000, |text| text.parse().expect("a number"));
    compare_rates()?;
    show_growth(keys, 16 << 20)?;
    show_growth(keys, 1 << 30)
}
