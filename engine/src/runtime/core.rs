//! A core's loop: step each task in turn, and sleep when none can move.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::seed::Planted;
use crate::error::{Error, Result};
use crate::io::{Clock, Io, Parker};
use crate::operator::Context;
use crate::sync::Doorbell;

/// Waking from a park takes about this long, so a shorter wait is cheaper spent looking.
const SPIN: Duration = Duration::from_micros(50);
/// Batches grow and shrink to take about this long, so that slow operators do not delay the mail.
const STEP_TARGET: Duration = Duration::from_micros(250);
const BATCH_MAX: usize = 4096;

pub struct Core {
    /// Each with the size of its next batch.
    tasks: Vec<(Planted, usize)>,
    io: Io,
    clock: Clock,
    waker: Waker,
    wake_at: Option<Duration>,
}

impl Core {
    pub fn new(tasks: Vec<Planted>, io: Io, clock: Clock, doorbell: Arc<Doorbell>) -> Self {
        let tasks = tasks.into_iter().map(|task| (task, 1)).collect();
        Self { tasks, io, clock, waker: doorbell.into(), wake_at: None }
    }

    /// Runs until a task fails or is cancelled.
    pub fn run(
        &mut self,
        doorbell: &Doorbell,
        parker: &Parker,
    ) -> Result<std::convert::Infallible> {
        let mut busy_at = self.clock.now();
        loop {
            if self.round()? {
                busy_at = self.clock.now();
            } else if self.clock.now() < busy_at + SPIN {
                std::hint::spin_loop();
            } else {
                let (io, clock, mut last_look) = (self.io.clone(), self.clock, Ok(false));
                let wake_at = std::cell::Cell::new(None);
                let found_work = || {
                    last_look = self.round();
                    wake_at.set(self.wake_at);
                    !matches!(last_look, Ok(false))
                };
                let timeout =
                    || wake_at.get().map(|time: Duration| time.saturating_sub(clock.now()));
                doorbell
                    .park_unless(found_work, || parker.park(io.backend().descriptor(), timeout()));
                last_look?;
            }
        }
    }

    /// Steps every task once, and says whether anything moved.
    fn round(&mut self) -> Result<bool> {
        let mut cx = Context::new(&self.waker, self.clock.now());
        let mut any = false;
        for (Planted { name, task }, batch) in &mut self.tasks {
            if Error::catch(name, || task.step(*batch, &mut cx))? {
                let started = std::mem::replace(&mut cx.now, self.clock.now());
                *batch = next_batch(*batch, cx.now - started);
                any = true;
            }
        }
        self.wake_at = cx.wake_at;
        self.io.poll();
        Ok(self.io.take_progress() | any)
    }
}

fn next_batch(batch: usize, took: Duration) -> usize {
    if took > STEP_TARGET * 2 {
        batch.div_ceil(2)
    } else if took < STEP_TARGET {
        BATCH_MAX.min(batch + batch.div_ceil(4))
    } else {
        batch
    }
}
