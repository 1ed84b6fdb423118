//! Slots let a job be described from source to sink, although each operator can be built only after
//! the one that follows it.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use crate::error::Result;
use crate::graph::{Build, Wiring};
use crate::operator::{Next, Push};
use crate::record::Record;

/// The place for whatever will come after an operator, in one stage.
pub(super) struct Slot<T: Record> {
    pub stage: usize,
    next: Arc<OnceLock<Build<dyn Push<T>>>>,
}

impl<T: Record> Clone for Slot<T> {
    fn clone(&self) -> Self {
        Self { stage: self.stage, next: self.next.clone() }
    }
}

impl<T: Record> Slot<T> {
    pub(super) fn new(stage: usize) -> Self {
        Self { stage, next: Arc::default() }
    }

    pub(super) fn fill<P: Push<T> + 'static>(
        self,
        build: impl Fn(&mut Wiring) -> Result<P> + Send + Sync + 'static,
    ) {
        let filled = self.next.set(Box::new(move |wiring| Ok(Box::new(build(wiring)?))));
        assert!(filled.is_ok(), "a stream is used once");
    }

    pub(super) fn build(&self, wiring: &mut Wiring) -> Result<Next<T>> {
        let operator = self.next.get().expect("a job starts with no open ends")(wiring)?;
        Ok(Next::new(operator, wiring.interrupt.clone()))
    }
}

/// A user's closure, of which each task gets a clone. With the lock, the closure need not be
/// `Sync`.
pub(super) struct Template<F>(Mutex<F>);

impl<F: Clone> Template<F> {
    pub(super) fn new(value: F) -> Self {
        Self(Mutex::new(value))
    }

    pub(super) fn instance(&self) -> F {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
