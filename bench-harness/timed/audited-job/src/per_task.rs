//! A value that each task updates without sharing, and that is collected when the task ends.

use std::sync::{Arc, Mutex, PoisonError};

/// The engine clones an operator's closure for each task, and each clone of this starts afresh.
#[derive(Default)]
pub(crate) struct PerTask<T: Default> {
    own: T,
    finished: Arc<Mutex<Vec<T>>>,
}

impl<T: Default> PerTask<T> {
    #[inline(always)]
    pub(crate) fn own(&mut self) -> &mut T {
        &mut self.own
    }

    /// The values of the clones that have been dropped, which is all of them once the job has
    /// ended. Clones that never ran leave default values.
    pub(crate) fn collect(self) -> Vec<T> {
        std::mem::take(&mut self.finished.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T: Default> Clone for PerTask<T> {
    fn clone(&self) -> Self {
        Self { own: T::default(), finished: Arc::clone(&self.finished) }
    }
}

impl<T: Default> Drop for PerTask<T> {
    fn drop(&mut self) {
        let mut finished = self.finished.lock().unwrap_or_else(PoisonError::into_inner);
        finished.push(std::mem::take(&mut self.own));
    }
}
