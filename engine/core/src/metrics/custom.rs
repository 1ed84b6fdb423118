//! Series that a connector adds.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::series::{Buckets, Name, Series, Value};
use super::tree::{Attached, Group};
use crate::error::{Error, ErrorKind, Result};

/// Prometheus infers a series' kind from these endings of its name.
const SUFFIXES: [&str; 4] = ["_total", "_bucket", "_sum", "_count"];

/// A task's or a split's place among a job's [metrics](crate::Metrics).
///
/// A series is shown until it or its group is dropped, and then costs nothing more. Any thread may
/// update one; each update is an atomic operation, so make it once per batch. Series with the same
/// name and labels are shown as their sum. Give each name one kind and one set of bounds: series
/// that disagree with the first that a reader meets are left out.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow, Result, Sink, TaskInfo};
/// # struct Shop;
/// # impl Sink for Shop {
/// # type Record = u64;
/// # type Pending = ();
/// # type Writer = Discard<u64>;
/// # fn recover(&self, _: Option<Vec<()>>) -> Result<()> { Ok(()) }
/// # fn commit(&self, _: Vec<()>) -> Result<()> { Ok(()) }
/// # fn open(&self, task: &TaskInfo) -> Result<Discard<u64>> {
/// let split = task.split_metrics("orders/2024-05.csv");
/// let rows = split.counter("shop_rows_total", "Rows read from the file.")?;
/// rows.add(1024);
/// drop(split); // The file is finished, and its series are gone.
/// # Ok(Discard::new())
/// # }
/// # }
/// # let flow = Dataflow::new("shop");
/// # flow.source("orders", Generator::new(1, |n| n)).sink("shop", Shop);
/// # flow.start(Config::default())?.wait()?;
/// # Ok::<(), resurge::Error>(())
/// ```
pub struct MetricGroup(pub(super) Group);

/// A total that only rises. See [`MetricGroup::counter`].
#[derive(Debug)]
pub struct Counter(Handle<Count>);

/// A value that rises and falls. See [`MetricGroup::gauge`].
#[derive(Debug)]
pub struct Gauge(Handle<Level>);

/// Counts of values by size. See [`MetricGroup::histogram`].
#[derive(Debug)]
pub struct Histogram(Handle<Buckets>);

impl fmt::Debug for MetricGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MetricGroup").finish_non_exhaustive()
    }
}

impl MetricGroup {
    /// Adds a counter. Its name has ASCII letters, digits and underscores, and ends in `_total`.
    pub fn counter(&self, name: &'static str, help: &'static str) -> Result<Counter> {
        self.add(Name { name, help }, Some("_total"), Count::default()).map(Counter)
    }

    /// Adds a gauge. Its name does not end in `_total`, `_bucket`, `_sum` or `_count`.
    pub fn gauge(&self, name: &'static str, help: &'static str) -> Result<Gauge> {
        self.add(Name { name, help }, None, Level::default()).map(Gauge)
    }

    /// Adds a histogram, named as a gauge is. `bounds` are its buckets' upper ends, rising.
    pub fn histogram(
        &self,
        name: &'static str,
        help: &'static str,
        bounds: &'static [f64],
    ) -> Result<Histogram> {
        if !bounds.iter().all(|bound| bound.is_finite()) || !bounds.is_sorted_by(|a, b| a < b) {
            let message = format!("the histogram {name:?} cannot have the bounds {bounds:?}");
            return Err(Error::new(ErrorKind::Config, message)
                .with_hint("finite numbers, each above the one before"));
        }
        self.add(Name { name, help }, None, Buckets::new(bounds)).map(Histogram)
    }

    pub(crate) fn split(&self, name: &str) -> Self {
        Self(self.0.child("split", name))
    }

    fn add<C: Cell>(&self, name: Name, suffix: Option<&str>, cell: C) -> Result<Handle<C>> {
        check_name(name.name, suffix)?;
        let series = Arc::new(Named { name, cell });
        Ok(Handle { _place: self.0.attach(series.clone()), series })
    }
}

fn check_name(name: &str, suffix: Option<&str>) -> Result<()> {
    let hint = if !name.starts_with(|first: char| first.is_ascii_alphabetic())
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        "an ASCII letter, and then letters, digits and underscores"
    } else if SUFFIXES.into_iter().find(|suffix| name.ends_with(suffix)) != suffix {
        "end a counter's name in _total, and no other in _total, _bucket, _sum or _count"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Config, format!("this metric cannot be named {name:?}"))
        .with_hint(hint))
}

impl Counter {
    /// Raises the total.
    pub fn add(&self, amount: u64) {
        self.0.series.cell.0.fetch_add(amount, Relaxed);
    }
}

impl Gauge {
    /// Replaces the value, which starts at 0.
    pub fn set(&self, value: f64) {
        self.0.series.cell.0.store(value.to_bits(), Relaxed);
    }
}

impl Histogram {
    /// Counts one value, unless it is not a number.
    pub fn observe(&self, value: f64) {
        self.0.series.cell.observe(value);
    }
}

struct Handle<C> {
    series: Arc<Named<C>>,
    _place: Attached,
}

impl<C> fmt::Debug for Handle<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.series.name.name)
    }
}

struct Named<C> {
    name: Name,
    cell: C,
}

impl<C: Cell> Series for Named<C> {
    fn read(&self, _: Duration, each: &mut dyn FnMut(Name, Value)) {
        each(self.name, self.cell.value());
    }
}

trait Cell: Send + Sync + 'static {
    fn value(&self) -> Value;
}

#[derive(Default)]
struct Count(AtomicU64);

/// The bits of an `f64`.
#[derive(Default)]
struct Level(AtomicU64);

impl Cell for Count {
    fn value(&self) -> Value {
        Value::Counter(self.0.load(Relaxed) as f64)
    }
}

impl Cell for Level {
    fn value(&self) -> Value {
        Value::Gauge(f64::from_bits(self.0.load(Relaxed)))
    }
}

impl Cell for Buckets {
    fn value(&self) -> Value {
        self.histogram()
    }
}
