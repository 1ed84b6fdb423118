//! Progress on standard error: a bar on a terminal, and a line per trial anywhere else.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn new(runs: u64) -> Self {
        let style = ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}");
        let bar = ProgressBar::new(runs).with_style(style.expect("the template is well formed"));
        if !bar.is_hidden() {
            // The bar is redrawn seldom, since it shares its cores with what is measured.
            bar.enable_steady_tick(Duration::from_secs(1));
        }
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub(crate) fn begin(&self, what: String) {
        if self.0.is_hidden() {
            resurge_cli::notice!(
                "[{}/{}] {what}",
                self.0.position() + 1,
                self.0.length().unwrap_or_default()
            );
        }
        self.0.set_message(what);
    }

    pub(super) fn advance(&self) {
        self.0.inc(1);
    }
}
