//! How often, and how soon, to try again after a failure.

use std::time::Duration;

/// How often to try again after failures in a row, and how long to wait before each try. It is for
/// [commits](crate::Config::commit_retries) and for [restarts](crate::Config::restarts).
///
/// ```
/// # use std::time::Duration;
/// use resurge::{Config, RetryPolicy};
///
/// let policy = RetryPolicy::new(10).backoff(Duration::from_secs(1), Duration::from_secs(60));
/// let config = Config::default().state_dir("state").restarts(policy);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct RetryPolicy {
    retries: u32,
    first: Duration,
    longest: Duration,
}

impl RetryPolicy {
    /// Up to `retries` further tries, or none with 0. The waits double from 100 ms, up to 10 s.
    pub fn new(retries: u32) -> Self {
        Self { retries, first: Duration::from_millis(100), longest: Duration::from_secs(10) }
    }

    /// Waits for `first` before the first retry, and twice as long before each further one, but
    /// never for more than `longest`.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    /// The wait before the next try, after so many `retries`. `None` if there is to be none.
    pub(crate) fn delay(self, retries: u32) -> Option<Duration> {
        let doubled = self.first.saturating_mul(2u32.saturating_pow(retries));
        (retries < self.retries).then_some(doubled.min(self.longest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_the_longest_until_the_retries_are_used_up() {
        let second = Duration::from_secs(1);
        let policy = RetryPolicy::new(4).backoff(second, second * 5);
        let waits = Vec::from_iter((0..).map_while(|retries| policy.delay(retries)));
        assert_eq!(waits, [1, 2, 4, 5].map(Duration::from_secs));
        assert_eq!(RetryPolicy::new(u32::MAX).delay(1_000_000), Some(second * 10));
    }
}
