//! Makes and deletes keys without end, and shows that memory, store size and restart time stay flat.
//!
//! Usage: `churn [KEYS [STATE_MEMORY_BYTES]]`. It makes 100 million keys of 1 KiB, 100,000 alive at a
//! time, and crashes and rescales after each tenth.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, thread};

use resurge::connectors::{Discard, Generator};
use resurge::{Config, Dataflow, Error, ErrorKind, Job, Result};

use self::usage::{resident_bytes, scratch, stored_bytes};

#[expect(dead_code, reason = "this example takes no median")]
mod usage;

/// The generator deals numbers to this many splits, and only a split's own records stay in order.
const SPLITS: u64 = 120;
const ALIVE: u64 = 100_000_u64.next_multiple_of(SPLITS);
const VALUE_BYTES: usize = 1024;
const PHASES: u64 = 10;

/// Each split in turn makes a key and deletes the one made `ALIVE` keys before. The job fails if a
/// key is there too soon, or is missing or wrong when it is deleted.
fn start(keys: u64, config: Config, made: Arc<AtomicU64>) -> Result<Job> {
    let flow = Dataflow::new("churn");
    let record = |n: u64| (n / (2 * SPLITS) * SPLITS + n % SPLITS, n % (2 * SPLITS) < SPLITS);
    flow.source("records", Generator::new(2 * (keys + ALIVE), record))
        .filter(move |&(n, makes)| if makes { n < keys } else { n >= ALIVE })
        .map(|(n, makes)| (if makes { n } else { n - ALIVE }, makes))
        .key_by(|(key, _)| key)
        .process_to_end::<String, u64>(
            "keys",
            move |state, (key, makes), out| {
                let letter = b'a' + (key % 26) as u8;
                let is_right =
                    |value: String| value.len() == VALUE_BYTES && value.as_bytes()[0] == letter;
                if makes && state.get().is_none() {
                    state.set(char::from(letter).to_string().repeat(VALUE_BYTES));
                } else if makes || !state.take().is_some_and(is_right) {
                    out.fail(Error::new(
                        ErrorKind::Other,
                        format!("key {key} has the wrong state"),
                    ));
                }
                if key % 1024 == 0 {
                    made.fetch_max(key, Relaxed);
                }
            },
            |key, _, out| {
                out.fail(Error::new(ErrorKind::Other, format!("key {key} was left over")))
            },
        )
        .sink("nowhere", Discard::new());
    flow.start(config)
}

fn main() -> Result<()> {
    let argument =
        |index| env::args().nth(index).map(|text| text.parse::<u64>().expect("a number"));
    let keys = argument(1).unwrap_or(100_000_000).next_multiple_of(SPLITS);
    let dir = scratch();
    println!("keys made   restart ms   peak RSS MiB   peak store MiB");
    for phase in 1..=PHASES {
        let config = Config::default().state_dir(dir.path()).parallelism(2 + phase as usize % 2);
        let config = argument(2).into_iter().fold(config, Config::state_memory);
        let (made, began) = (Arc::<AtomicU64>::default(), Instant::now());
        let job = start(keys, config, made.clone())?;
        while job.stats().processed_records == 0 && job.wait_timeout(Duration::ZERO).is_none() {
            thread::sleep(Duration::from_micros(200));
        }
        let (restart, mut resident, mut stored) = (began.elapsed(), 0, 0);
        while phase == PHASES || made.load(Relaxed) < keys / PHASES * phase {
            if job.wait_timeout(Duration::from_millis(50)).transpose()?.is_some() {
                break;
            }
            (resident, stored) =
                (resident.max(resident_bytes()), stored.max(stored_bytes(dir.path())));
        }
        let (made, restart_ms) = (made.load(Relaxed), restart.as_secs_f64() * 1e3);
        println!("{made:>9}   {restart_ms:>10.1}   {:>12}   {:>14}", resident >> 20, stored >> 20);
    }
    Ok(())
}
