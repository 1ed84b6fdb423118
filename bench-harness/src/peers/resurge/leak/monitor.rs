//! Watches the job from inside its process: scrapes it, and reads what the process holds.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use resurge_cli::{Failure, Result};

use crate::host;
use crate::results::Growth;

const SCRAPE_EVERY: Duration = Duration::from_millis(50);
/// A periodic checkpoint or a delete may be under way, so a reading is the least of several
/// samples.
const SAMPLES: usize = 3;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(5);
const FROM_PAGE: [(&str, &str); 2] =
    [("metric_groups", "resurge_metric_groups "), ("segments", "resurge_segments_in_use{")];

pub(super) struct Monitor {
    address: SocketAddr,
    store: PathBuf,
    scraped_at: Instant,
    /// A second scraper, which never finishes its request.
    stalled: Option<TcpStream>,
    /// The work done, and each reading's name and value then. The room is reserved at the start, so
    /// that this list is not mistaken for a leak.
    readings: Vec<(u64, &'static str, f64)>,
}

impl Monitor {
    pub(super) fn new(address: SocketAddr, store: PathBuf) -> Self {
        resurge_workload::allocator::track_heap();
        let readings = Vec::with_capacity(256);
        Self { address, store, scraped_at: Instant::now(), stalled: None, readings }
    }

    pub(super) fn scrape_if_due(&mut self) -> Result<()> {
        if self.scraped_at.elapsed() >= SCRAPE_EVERY {
            scrape(self.address).map_err(cannot_scrape)?;
            self.scraped_at = Instant::now();
        }
        Ok(())
    }

    /// Takes a reading after `done` units of work. `settle` runs before each sample.
    pub(super) fn read(&mut self, done: u64, settle: impl Fn() -> Result<()>) -> Result<()> {
        // The stalled client is replaced each time, because the server closes it after a while.
        let stream = TcpStream::connect(self.address).map_err(cannot_scrape)?;
        self.stalled.insert(stream).write_all(b"GET /metrics").map_err(cannot_scrape)?;
        let mut least = BTreeMap::new();
        for _ in 0..SAMPLES {
            settle()?;
            std::thread::sleep(BETWEEN_SAMPLES);
            for (name, value) in self.sample()? {
                least.entry(name).and_modify(|it| *it = value.min(*it)).or_insert(value);
            }
        }
        self.readings.extend(least.into_iter().map(|(name, value)| (done, name, value)));
        Ok(())
    }

    fn sample(&self) -> Result<Vec<(&'static str, f64)>> {
        let page = scrape(self.address).map_err(cannot_scrape)?;
        let shown = FROM_PAGE.map(|(name, start)| (name, total(&page, start)));
        drop(page);
        let stored = ("store_bytes", Some(host::bytes_under(&self.store) as f64));
        let files = ("store_files", Some(host::files_under(&self.store).len() as f64));
        let all = host::resources_held().into_iter().chain(shown).chain([stored, files]);
        Ok(all.filter_map(|(name, value)| Some((name, value?))).collect())
    }

    pub(super) fn growth(self, unit: &str) -> Growth {
        let mut growth = Growth::per(unit);
        self.readings.into_iter().for_each(|(done, name, value)| growth.note(done, name, value));
        growth
    }
}

/// Fetches the metrics page.
fn scrape(address: SocketAddr) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")?;
    let reply = io::read_to_string(stream)?;
    match reply.split_once("\r\n\r\n") {
        Some((head, page)) if head.starts_with("HTTP/1.1 200") => Ok(page.to_owned()),
        _ => Err(io::Error::other(reply)),
    }
}

/// Adds up the series whose lines begin with `start`.
fn total(page: &str, start: &str) -> Option<f64> {
    let lines = page.lines().filter(|line| line.starts_with(start));
    lines.filter_map(|line| line.rsplit_once(' ')?.1.parse().ok()).reduce(|sum: f64, it| sum + it)
}

fn cannot_scrape(cause: io::Error) -> Failure {
    Failure::new(format!("cannot scrape the job's metrics: {cause}"))
}
