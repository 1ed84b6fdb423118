//! Watches the job from inside its process: scrapes it, and reads what the process holds.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use crate::cli::{Failure, Result};
use crate::results::Growth;
use crate::{exporter, host};

const SCRAPE_EVERY: Duration = Duration::from_millis(50);
/// A periodic checkpoint or a delete may be under way, so a reading is the least of several.
const LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(5);
const FROM_PAGE: [(&str, &str); 2] =
    [("metric_groups", "resurge_metric_groups "), ("segments", "resurge_segments_in_use{")];

pub struct Watch {
    address: SocketAddr,
    store: PathBuf,
    scraped_at: Instant,
    /// A second scraper, which never finishes its request.
    stalled: Option<TcpStream>,
    /// The work done, and each reading then. Reserved at the start, so that it is not itself seen
    /// to grow.
    readings: Vec<(u64, &'static str, f64)>,
}

impl Watch {
    pub fn new(address: SocketAddr, store: PathBuf) -> Self {
        host::track_heap();
        let readings = Vec::with_capacity(256);
        Self { address, store, scraped_at: Instant::now(), stalled: None, readings }
    }

    pub fn scrape_if_due(&mut self) -> Result<()> {
        if self.scraped_at.elapsed() >= SCRAPE_EVERY {
            exporter::scrape(self.address).map_err(cannot_scrape)?;
            self.scraped_at = Instant::now();
        }
        Ok(())
    }

    /// `settle` runs before each look.
    pub fn read(&mut self, done: u64, settle: impl Fn() -> Result<()>) -> Result<()> {
        // A new one, since the server gives up on a client in the end.
        let stream = TcpStream::connect(self.address).map_err(cannot_scrape)?;
        self.stalled.insert(stream).write_all(b"GET /metrics").map_err(cannot_scrape)?;
        let mut least = BTreeMap::new();
        for _ in 0..LOOKS {
            settle()?;
            std::thread::sleep(BETWEEN_LOOKS);
            for (name, value) in self.look()? {
                least.entry(name).and_modify(|it| *it = value.min(*it)).or_insert(value);
            }
        }
        self.readings.extend(least.into_iter().map(|(name, value)| (done, name, value)));
        Ok(())
    }

    fn look(&self) -> Result<Vec<(&'static str, f64)>> {
        let page = exporter::scrape(self.address).map_err(cannot_scrape)?;
        let shown = FROM_PAGE.map(|(name, start)| (name, total(&page, start)));
        drop(page);
        let stored = ("store_bytes", Some(host::bytes_under(&self.store) as f64));
        let files = ("store_files", Some(host::files_under(&self.store).len() as f64));
        let all = host::holdings().into_iter().chain(shown).chain([stored, files]);
        Ok(all.filter_map(|(name, value)| Some((name, value?))).collect())
    }

    pub fn growth(self, unit: &str) -> Growth {
        let mut growth = Growth::per(unit);
        self.readings.into_iter().for_each(|(done, name, value)| growth.note(done, name, value));
        growth
    }
}

fn total(page: &str, start: &str) -> Option<f64> {
    let lines = page.lines().filter(|line| line.starts_with(start));
    lines.filter_map(|line| line.rsplit_once(' ')?.1.parse().ok()).reduce(|sum: f64, it| sum + it)
}

fn cannot_scrape(cause: io::Error) -> Failure {
    Failure::new(format!("cannot scrape the job's metrics: {cause}"))
}
