//! Ctrl-C and SIGTERM as a flag, so that a scenario can clean up and keep what it has measured.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::cli::{Failure, Result};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From here on, a signal sets the flag and does not end the process.
pub fn catch() -> Result<()> {
    set_on(&[SIGINT, SIGTERM, SIGHUP], &INTERRUPTED)
}

/// The same with other signals and another flag, which [`check`] does not see.
pub fn set_on(signals: &[i32], flag: &Arc<AtomicBool>) -> Result<()> {
    for &signal in signals {
        signal_hook::flag::register(signal, Arc::clone(flag))
            .map_err(|cause| Failure::new(format!("cannot catch signal {signal}: {cause}")))?;
    }
    Ok(())
}

/// Fails once a signal has come.
pub fn check() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) { Err(Failure::new("interrupted")) } else { Ok(()) }
}
