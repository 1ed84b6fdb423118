//! Sends a request again. Any request here may safely arrive twice.
//!
//! The client's own retries are off: they pass over a write whose connection broke, and over S3's
//! `RequestTimeout`, and a second loop around them could keep to no limit.

use std::time::Duration;

use object_store::path::Path;

use super::errors::{is_passing, is_unanswered};
use crate::io::Clock;

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(5);
/// No attempt begins later than this after the first.
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn persist<T, F: Future<Output = object_store::Result<T>>>(
    attempts_max: u32,
    path: Path,
    request: impl Fn(Path) -> F,
) -> object_store::Result<T> {
    let (clock, mut attempts) = (Clock::start(), 0);
    loop {
        attempts += 1;
        let failure = match request(path.clone()).await {
            Err(failure) if attempts < attempts_max && is_passing(&failure) => failure,
            result => return result,
        };
        let pause = match attempts {
            // Most likely the store had just closed a connection that was kept for reuse.
            1 if is_unanswered(&failure) => Duration::ZERO,
            _ => pause_after(attempts, clock.now().subsec_nanos()),
        };
        if clock.now() + pause > PATIENCE {
            return Err(failure);
        }
        tokio::time::sleep(pause).await;
    }
}

/// `noise` spreads out the requests that were turned away together.
fn pause_after(attempts: u32, noise: u32) -> Duration {
    let longest = PAUSE_MIN.saturating_mul(2u32.saturating_pow(attempts)).min(PAUSE_MAX);
    longest / 2 + longest / 2 * (noise % 1009) / 1008
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_grow_from_the_least_to_the_most() {
        let milliseconds = |attempts| [0, 1008].map(|it| pause_after(attempts, it).as_millis());
        assert_eq!([1, 2, u32::MAX].map(milliseconds), [[100, 200], [200, 400], [2500, 5000]]);
    }
}
