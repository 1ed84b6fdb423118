//! A file's event time: which rows are late, and which lie too far ahead to be believed.

use std::path::Path;

use jiff::Timestamp;

use super::RowSource;
use super::notices::Topic;
use super::row::NO_TIME;

/// Without a `max_jump`, a jump gets a warning if it is longer than this and than ten latenesses.
/// Monthly figures stay below it.
const SUSPICIOUS_JUMP_MS: i64 = 40 * 86_400_000;

pub(super) struct FileClock<'a> {
    source: &'a RowSource,
    path: &'a Path,
    pub newest_ms: i64,
    /// A longer jump is bad, or gets a warning.
    longest_jump_ms: i64,
}

impl<'a> FileClock<'a> {
    pub(super) fn new(source: &'a RowSource, path: &'a Path, newest_ms: i64) -> Self {
        let suspicious = source.lateness_ms.map(|it| it.saturating_mul(10).max(SUSPICIOUS_JUMP_MS));
        let longest_jump_ms = source.max_jump_ms.or(suspicious).unwrap_or(i64::MAX);
        Self { source, path, newest_ms, longest_jump_ms }
    }

    /// Takes the next row's time. Tells whether the row is late, or why it is bad.
    #[inline]
    pub(super) fn judge(&mut self, time_ms: i64, line: u64) -> Result<bool, String> {
        if time_ms <= self.newest_ms {
            return Ok(time_ms < self.source.watermark_ms(self.newest_ms));
        }
        if time_ms.saturating_sub(self.newest_ms) > self.longest_jump_ms {
            self.judge_jump(time_ms, line)?;
        }
        self.newest_ms = time_ms;
        Ok(false)
    }

    #[cold]
    fn judge_jump(&self, time_ms: i64, line: u64) -> Result<(), String> {
        // A file's first row has no earlier one to be compared with.
        let (base_ms, base) = match self.newest_ms {
            NO_TIME => (Timestamp::now().as_millisecond(), "the present"),
            newest_ms => (newest_ms, "the file's newest time"),
        };
        if time_ms.saturating_sub(base_ms) <= self.longest_jump_ms {
            return Ok(());
        }
        let time = Timestamp::from_millisecond(time_ms).unwrap_or(Timestamp::MAX);
        if self.source.max_jump_ms.is_some() {
            return Err(format!("{time} is more than --max-jump ahead of {base}"));
        }
        let text = format!(
            "warning: {}, line {line}: {time} is far ahead of {base}, and makes older rows late; \
             --max-jump keeps such a row from moving time on",
            self.path.display()
        );
        self.source.notices.tell(Topic::Jump, text);
        Ok(())
    }
}
