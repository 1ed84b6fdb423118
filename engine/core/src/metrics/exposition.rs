//! The tree as Prometheus's text format, version 0.0.4.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::sync::{Arc, Mutex, PoisonError};

use super::builtin::JobTree;
use super::series::{Name, Value};
use super::tree::{Label, Tree};
use super::twins::{self, History, Reading};
use crate::io::Clock;

const GROUPS: Name = Name {
    name: "resurge_metric_groups",
    help: "Groups in the metric tree: the job, and its cores, stages, tasks and open splits.",
};

/// A view of a job's metrics, for any thread. It keeps neither the job nor its series alive.
///
/// ```
/// # use resurge::connectors::{Discard, Generator};
/// # use resurge::{Config, Dataflow};
/// let flow = Dataflow::new("endless");
/// flow.source("numbers", Generator::new(u64::MAX, |n| n)).sink("nowhere", Discard::new());
/// let job = flow.start(Config::default())?;
/// let metrics = job.metrics();
/// let page = std::thread::spawn(move || metrics.render()).join().unwrap();
/// assert!(page.contains("resurge_source_records_total"));
/// # Ok::<(), resurge::Error>(())
/// ```
#[derive(Clone)]
pub struct Metrics {
    tree: Tree,
    history: Arc<Mutex<History>>,
    clock: Clock,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Metrics {
    pub(crate) fn new(job: &JobTree, clock: Clock) -> Self {
        Self { tree: job.tree.clone(), history: job.history.clone(), clock }
    }

    /// Every series as it is now, in Prometheus's text format (`text/plain; version=0.0.4`). This
    /// holds up no task, only other callers.
    pub fn render(&self) -> String {
        let mut history = self.history.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut page, now) = (Page::default(), self.clock.now());
        let groups = self.tree.walk(&mut |labels, series| {
            let labels = format_labels(labels);
            let address = std::ptr::from_ref(series).addr();
            series.read(now, &mut |name, value| page.add(name, &labels, address, value));
        });
        page.add(GROUPS, "", 0, Value::Gauge(groups as f64));
        page.sum_twins(&mut history);
        page.to_string()
    }
}

/// Series grouped by name, since the format wants those of one name together, and none twice.
#[derive(Default)]
struct Page(BTreeMap<&'static str, Family>);

struct Family {
    help: &'static str,
    kind: Kind,
    /// Each list has one reading once the twins are summed.
    by_labels: BTreeMap<String, Vec<Reading>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Counter,
    Gauge,
    Histogram(&'static [f64]),
}

impl Page {
    fn add(&mut self, Name { name, help }: Name, labels: &str, address: usize, value: Value) {
        let (kind, numbers) = match value {
            Value::Counter(total) => (Kind::Counter, vec![total]),
            Value::Gauge(level) => (Kind::Gauge, vec![level]),
            Value::Histogram(bounds, numbers) => (Kind::Histogram(bounds), numbers),
        };
        let family =
            self.0.entry(name).or_insert(Family { help, kind, by_labels: BTreeMap::new() });
        if family.kind != kind {
            tracing::warn!(
                target: "resurge::metrics::exposition",
                name,
                "a series is left out: its name has another kind or other bounds"
            );
        } else {
            family.by_labels.entry(labels.to_owned()).or_default().push((address, numbers));
        }
    }

    fn sum_twins(&mut self, history: &mut History) {
        let mut last = std::mem::take(history);
        for (&name, family) in &mut self.0 {
            for (labels, readings) in &mut family.by_labels {
                let mut sum = Vec::new();
                if family.kind == Kind::Gauge {
                    readings.iter().for_each(|(_, numbers)| twins::add(&mut sum, numbers));
                } else {
                    sum = history.sum(&mut last, (name, labels.clone()), std::mem::take(readings));
                }
                *readings = vec![(0, sum)];
            }
        }
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, Family { help, kind, by_labels }) in &self.0 {
            let word = match kind {
                Kind::Counter => "counter",
                Kind::Gauge => "gauge",
                Kind::Histogram(_) => "histogram",
            };
            let help = help.replace('\\', r"\\").replace('\n', r"\n");
            writeln!(f, "# HELP {name} {help}\n# TYPE {name} {word}")?;
            for (labels, readings) in by_labels {
                let numbers = &readings[0].1;
                match kind {
                    Kind::Histogram(bounds) => histogram(f, name, labels, bounds, numbers)?,
                    _ => line(f, name, "", labels, numbers[0])?,
                }
            }
        }
        Ok(())
    }
}

fn histogram(
    f: &mut fmt::Formatter<'_>,
    name: &str,
    labels: &str,
    bounds: &[f64],
    numbers: &[f64],
) -> fmt::Result {
    let mut total = 0.0;
    for (bound, count) in bounds.iter().map(f64::to_string).chain(["+Inf".into()]).zip(numbers) {
        total += count;
        line(f, name, "_bucket", &format!("{labels}le=\"{bound}\","), total)?;
    }
    line(f, name, "_sum", labels, numbers[bounds.len() + 1])?;
    line(f, name, "_count", labels, total)
}

fn line(f: &mut impl Write, name: &str, suffix: &str, labels: &str, value: f64) -> fmt::Result {
    let value: &dyn fmt::Display = if value == f64::NEG_INFINITY { &"-Inf" } else { &value };
    match labels.strip_suffix(',') {
        Some(labels) => writeln!(f, "{name}{suffix}{{{labels}}} {value}"),
        None => writeln!(f, "{name}{suffix} {value}"),
    }
}

/// Formats labels as `name="value",`, with a comma after each.
fn format_labels(labels: &[Label<'_>]) -> String {
    let mut text = String::new();
    for (name, value) in labels {
        text.extend([name, "=\""]);
        for character in value.chars() {
            match character {
                '\n' => text.push_str(r"\n"),
                '\\' | '"' => text.extend(['\\', character]),
                _ => text.push(character),
            }
        }
        text.push_str("\",");
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::MetricGroup;

    fn stage() -> (JobTree, Arc<MetricGroup>, Metrics) {
        let mut job = JobTree::default();
        let (stage, metrics) = (job.add_stage("s"), Metrics::new(&job, Clock::start()));
        (job, stage, metrics)
    }

    fn shown(metrics: &Metrics) -> Vec<String> {
        metrics.render().lines().filter(|line| !line.contains("resurge_")).map(Into::into).collect()
    }

    #[test]
    fn a_users_text_stays_one_label_or_one_help_line() {
        let (_job, stage, metrics) = stage();
        let split = stage.split("a\"} 1\n\\é");
        let gauge = split.gauge("level", "one\ntwo\\").unwrap();
        gauge.set(-1.5);
        let series = r#"level{stage="s",split="a\"} 1\n\\é"} -1.5"#;
        assert_eq!(shown(&metrics), [r"# HELP level one\ntwo\\", "# TYPE level gauge", series]);
    }

    #[test]
    fn a_histogram_is_cumulative_and_its_bounds_are_inclusive() {
        let (_job, stage, metrics) = stage();
        let sizes = stage.histogram("size", "Sizes.", &[1.0, 2.5]).unwrap();
        [1.0, 2.0, 2.0, 7.0, f64::NAN].into_iter().for_each(|value| sizes.observe(value));
        let expected = [
            r#"size_bucket{stage="s",le="1"} 1"#,
            r#"size_bucket{stage="s",le="2.5"} 3"#,
            r#"size_bucket{stage="s",le="+Inf"} 4"#,
            r#"size_sum{stage="s"} 12"#,
            r#"size_count{stage="s"} 4"#,
        ];
        assert_eq!(shown(&metrics)[2..], expected);
    }

    #[test]
    fn the_sum_of_twins_never_falls_and_leaves_with_the_last_of_them() {
        let (_job, stage, metrics) = stage();
        let splits = [stage.split("twin"), stage.split("twin")];
        let [one, other] = splits.each_ref().map(|it| it.counter("rows_total", "Rows.").unwrap());
        one.add(1);
        other.add(2);
        assert_eq!(shown(&metrics)[2..], [r#"rows_total{stage="s",split="twin"} 3"#]);
        drop(one);
        for total in 4..6 {
            other.add(1);
            let line = format!(r#"rows_total{{stage="s",split="twin"}} {total}"#);
            assert_eq!(shown(&metrics)[2..], [line]);
        }
        drop(splits);
        assert!(shown(&metrics).is_empty());
        let again = stage.split("twin");
        let _new = again.counter("rows_total", "Rows.").unwrap();
        assert_eq!(shown(&metrics)[2..], [r#"rows_total{stage="s",split="twin"} 0"#]);
    }

    #[test]
    fn a_name_is_shown_with_one_kind() {
        let (_job, stage, metrics) = stage();
        let _both = (stage.histogram("size", "A.", &[1.0]).unwrap(), stage.gauge("size", "B."));
        assert_eq!(shown(&metrics), ["# HELP size B.", "# TYPE size gauge", "size{stage=\"s\"} 0"]);
    }

    #[test]
    fn names_and_bounds_that_prometheus_would_misread_are_refused() {
        let (_job, stage, _) = stage();
        for name in ["", "1st", "a b", "é", "rows_total", "size_count"] {
            assert!(stage.gauge(name, "Help.").is_err(), "{name}");
        }
        assert!(stage.counter("rows", "Help.").is_err());
        for bounds in [&[2.0, 1.0][..], &[1.0, 1.0], &[f64::NAN], &[f64::INFINITY]] {
            assert!(stage.histogram("size", "Help.", bounds).is_err(), "{bounds:?}");
        }
    }
}
