//! Retries a failed request. Every request that the engine sends may safely arrive twice.
//!
//! The client's own retries are off. They skip a write whose connection broke and S3's
//! `RequestTimeout`, and a second loop around them could keep to no limit.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use object_store::path::Path;

use super::errors::{is_transient, is_unanswered};
use crate::io::Clock;

/// Jitter lengthens each pause by up to as much again, so pauses last from 0.1 to 5 seconds.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter();
/// No retry begins later than this after the first request's time limit.
const DEADLINE: Duration = Duration::from_secs(60);

/// A connection that has died ends within a minute, by TCP's own time-outs. So this limit is only
/// for a server that is silent, and leaves room for a slow link that many requests share.
fn time_limit(bytes: u64) -> Duration {
    const SLOWEST_BYTES_PER_S: u64 = 16 << 10;
    Duration::from_secs(60 + bytes / SLOWEST_BYTES_PER_S)
}

async fn in_time<T>(
    limit: Duration,
    request: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    tokio::time::timeout(limit, request).await.unwrap_or_else(|_| {
        let source = format!("there was no answer in {} s", limit.as_secs()).into();
        Err(object_store::Error::Generic { store: "S3", source })
    })
}

/// `bytes` is the size of what the request sends or fetches.
pub(super) async fn with_retries<T, F: Future<Output = object_store::Result<T>>>(
    attempts_max: u32,
    bytes: u64,
    path: Path,
    request: impl Fn(Path) -> F,
) -> object_store::Result<T> {
    let (clock, mut failures) = (Clock::start(), 0);
    let adjust = move |failure: &object_store::Error, pause: Option<Duration>| {
        let mut pause = pause?;
        failures += 1;
        if failures == 1 && is_unanswered(failure) {
            // Most likely the store had just closed a connection that was kept for reuse.
            pause = Duration::ZERO;
        }
        (clock.now() + pause <= time_limit(bytes) + DEADLINE).then_some(pause)
    };
    let backoff = BACKOFF.with_max_times(attempts_max as usize - 1);
    (move || in_time(time_limit(bytes), request(path.clone())))
        .retry(backoff)
        .when(is_transient)
        .adjust(adjust)
        .await
}

#[cfg(test)]
mod tests {
    use backon::BackoffBuilder;

    use super::*;

    #[test]
    fn a_part_may_go_up_a_slow_link_and_a_time_out_counts_as_transient() {
        // Eight parts are under way at once, here on a link of 1 Mbit/s.
        assert!(time_limit(8 << 20) > Duration::from_secs(8 * (8 << 20) / 125_000));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let silent = in_time::<()>(Duration::ZERO, std::future::pending());
        assert!(is_transient(&runtime.block_on(silent).unwrap_err()));
    }

    #[test]
    fn pauses_double_from_a_tenth_of_a_second_and_stay_within_five() {
        let shortest = [100, 200, 400, 800, 1600, 2500, 2500, 2500, 2500];
        let pauses: Vec<_> = BACKOFF.with_max_times(shortest.len()).build().collect();
        assert_eq!(pauses.len(), shortest.len());
        for (pause, shortest) in pauses.iter().zip(shortest) {
            assert!((shortest..=2 * shortest).contains(&pause.as_millis()), "{pauses:?}");
        }
    }
}
