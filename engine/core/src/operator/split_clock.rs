//! Tells the late records in one split of a source.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A split's watermark: its newest time so far, less the lateness that is allowed.
///
/// A reader keeps one in each [split](crate::Source::Split), so that it is saved with the position.
/// Whether a record is late then depends on its own split alone, and so is the same at any
/// parallelism and through any crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SplitClock(i64);

impl Default for SplitClock {
    /// A split that has not begun holds event time back.
    fn default() -> Self {
        Self(i64::MIN)
    }
}

impl SplitClock {
    /// Notes the time of the split's next record, and says whether that is timely.
    #[inline]
    pub fn admit(&mut self, time: i64, lateness: Duration) -> bool {
        let timely = time >= self.0;
        let lateness = i64::try_from(lateness.as_millis()).unwrap_or(i64::MAX);
        self.0 = self.0.max(time.saturating_sub(lateness));
        timely
    }

    /// A reader's [watermark](crate::SourceReader::watermark) is the least of its active splits'.
    pub fn watermark(self) -> i64 {
        self.0
    }
}
