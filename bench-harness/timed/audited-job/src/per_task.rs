//! Notes that each task keeps for itself, with no sharing, and hands in when it ends.

use std::sync::{Arc, Mutex, PoisonError};

/// The engine clones an operator's closure for each task, and each clone of this starts afresh.
#[derive(Default)]
pub struct PerTask<T: Default> {
    own: T,
    handed_in: Arc<Mutex<Vec<T>>>,
}

impl<T: Default> PerTask<T> {
    #[inline(always)]
    pub fn own(&mut self) -> &mut T {
        &mut self.own
    }

    /// The notes of the clones that have been dropped, which is all of them once the job has
    /// ended. Clones that never ran leave blank ones.
    pub fn collect(self) -> Vec<T> {
        std::mem::take(&mut self.handed_in.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T: Default> Clone for PerTask<T> {
    fn clone(&self) -> Self {
        Self { own: T::default(), handed_in: Arc::clone(&self.handed_in) }
    }
}

impl<T: Default> Drop for PerTask<T> {
    fn drop(&mut self) {
        let mut handed_in = self.handed_in.lock().unwrap_or_else(PoisonError::into_inner);
        handed_in.push(std::mem::take(&mut self.own));
    }
}
