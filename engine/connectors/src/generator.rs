//! A source that computes its records.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use resurge_core::{
    Context, Error, ErrorKind, Out, Record, Result, Source, SourceReader, SourceStatus, TaskInfo,
    Watermark,
};

/// The number of splits is more than most jobs have tasks. It is fixed, so that it does not depend
/// on the parallelism of the first attempt.
const SPLITS: u64 = 120;

/// Makes a record of each number from 0 up to a count.
///
/// The numbers are dealt in turn to 120 splits, and a task takes from its splits in turn. So
/// records come roughly in order, and up to 120 tasks have work.
///
/// ```
/// use resurge::connectors::{Discard, Generator};
/// use resurge::{Config, Dataflow};
///
/// let flow = Dataflow::new("a reading every second");
/// let time = |n| n as i64 * 1000;
/// let readings = Generator::new(100, move |n| (time(n), n % 30)).timed(time);
/// flow.source("readings", readings).sink("nowhere", Discard::new());
/// flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
#[derive(Clone)]
pub struct Generator<F> {
    count: u64,
    make: F,
    time: Option<Arc<dyn Fn(u64) -> i64 + Send + Sync>>,
}

impl<F> Generator<F> {
    /// `make` must depend on the number alone, since a restart calls it again.
    pub fn new<T>(count: u64, make: F) -> Self
    where
        F: Fn(u64) -> T,
    {
        Self { count, make, time: None }
    }

    /// Moves event time on. No record of a number from `n` on may be older than `time(n)`.
    #[must_use]
    pub fn timed(self, time: impl Fn(u64) -> i64 + Send + Sync + 'static) -> Self {
        Self { time: Some(Arc::new(time)), ..self }
    }
}

impl<F> fmt::Debug for Generator<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("count", &self.count).finish_non_exhaustive()
    }
}

/// One split's position, as checkpoints store it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    next: u64,
    /// The generator's count, so that a restart with another count is refused.
    count: u64,
}

pub struct Reader<F> {
    generator: Generator<F>,
    /// Each unfinished split's next number.
    splits: Vec<u64>,
    turn: usize,
}

impl<T, F> Source for Generator<F>
where
    T: for<'a> Record<View<'a> = T>,
    F: Fn(u64) -> T + Clone + Send + Sync + 'static,
{
    type Record = T;
    type Split = Split;
    type Reader = Reader<F>;

    fn splits(&self, restored: Option<Vec<Split>>) -> Result<Vec<Split>> {
        let splits = restored
            .unwrap_or_else(|| (0..SPLITS).map(|next| Split { next, count: self.count }).collect());
        match splits.iter().find(|split| split.count != self.count) {
            None => Ok(splits),
            Some(Split { count, .. }) => {
                let message =
                    format!("the generator was started for {count} records, not {}", self.count);
                Err(Error::new(ErrorKind::Mismatch, message)
                    .with_hint("that count, or a new state folder"))
            }
        }
    }

    fn open(&self, splits: Vec<Split>, _: &TaskInfo) -> Result<Reader<F>> {
        let splits =
            splits.into_iter().map(|split| split.next).filter(|&next| next < self.count).collect();
        Ok(Reader { generator: self.clone(), splits, turn: 0 })
    }
}

impl<T, F> SourceReader for Reader<F>
where
    T: for<'a> Record<View<'a> = T>,
    F: Fn(u64) -> T + 'static,
{
    type Record = T;
    type Split = Split;

    fn poll(&mut self, out: &mut Out<'_, T>, _: &mut Context<'_>) -> Result<SourceStatus> {
        while out.has_room() {
            if self.turn >= self.splits.len() {
                self.turn = 0;
            }
            let Some(next) = self.splits.get_mut(self.turn) else {
                return Ok(SourceStatus::Finished);
            };
            out.emit((self.generator.make)(*next));
            *next = next.saturating_add(SPLITS);
            if *next < self.generator.count {
                self.turn += 1;
            } else {
                self.splits.remove(self.turn);
            }
        }
        Ok(SourceStatus::Active)
    }

    fn watermark(&self) -> Watermark {
        let time =
            self.generator.time.as_ref().and_then(|time| Some(time(*self.splits.iter().min()?)));
        time.map_or(Watermark::START, Watermark::At)
    }

    fn positions(&self) -> Vec<Split> {
        self.splits.iter().map(|&next| Split { next, count: self.generator.count }).collect()
    }
}
