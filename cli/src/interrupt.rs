//! Turns signals into flags, so that a command can clean up and keep its results.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::{Failure, Result};

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes SIGINT, SIGTERM and SIGHUP fail [`check`] instead of ending the process.
pub fn catch() -> Result<()> {
    set_on(&[SIGINT, SIGTERM, SIGHUP], &INTERRUPTED)
}

/// Fails once one of the signals that [`catch`] handles has arrived.
#[inline]
pub fn check() -> Result<()> {
    if INTERRUPTED.load(Ordering::Relaxed) { Err(Failure::new("interrupted")) } else { Ok(()) }
}

/// Returns a flag that SIGINT and SIGTERM set. SIGHUP is left alone, so that `nohup` works.
pub fn stop_flag() -> Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    set_on(&[SIGINT, SIGTERM], &flag)?;
    Ok(flag)
}

fn set_on(signals: &[i32], flag: &Arc<AtomicBool>) -> Result<()> {
    for &signal in signals {
        signal_hook::flag::register(signal, Arc::clone(flag))
            .map_err(|cause| Failure::new(format!("cannot catch signal {signal}: {cause}")))?;
    }
    Ok(())
}
