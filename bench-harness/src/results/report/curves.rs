//! Which curves a document holds: each metric against each swept number, and latency percentiles.

use maud::Markup;

use super::chart::{Chart, Point, Series};
use crate::results::document::setting_words;
use crate::results::{Document, EngineResult, metric};

pub(super) const SWEEPS_NOTE: &str =
    "A dot is the median, and its upright line runs from the lowest run to the highest.";
pub(super) const LATENCY_NOTE: &str =
    "How long after it was due each record was processed, over all runs.";

/// The settings that are numbers of bytes.
const SIZES: [&str; 4] = ["in_flight", "record_size", "state_size", "memory"];

pub(crate) fn sweeps(document: &Document) -> Vec<Markup> {
    let mut metrics: Vec<_> = document.results.iter().flat_map(|it| it.metrics.keys()).collect();
    metrics.sort_by_key(|name| metric::rank(name));
    metrics.dedup();
    let mut charts = Vec::new();
    for axis in axes(document) {
        let lines = lines(document, axis);
        let mut places: Vec<_> = lines.iter().flat_map(|it| &it.results).map(|it| it.0).collect();
        places.sort_by(f64::total_cmp);
        places.dedup();
        let flag = format!("--{}", axis.trim_end_matches("_s").replace('_', "-"));
        let unit = if SIZES.contains(&axis) { "_bytes" } else { axis };
        let x_labels: Vec<_> = places.into_iter().map(|x| (x, metric::format(unit, x))).collect();
        for name in metrics.iter().filter(|name| metric::better(name) != metric::Better::Neither) {
            let series: Vec<_> = lines.iter().map(|line| line.series(name)).collect();
            if series.iter().any(|series| series.points.len() > 1) {
                let (title, x_labels) = (format!("{name} against {flag}"), x_labels.clone());
                charts.push(Chart { title, metric: name, x_labels, series }.draw());
            }
        }
    }
    charts
}

/// The numbers that vary, less those that only follow another, as a default memory size does.
fn axes(document: &Document) -> Vec<&str> {
    let mut axes = Vec::new();
    for result in &document.results {
        for (name, _) in document.distinguishing(result).filter(|(_, value)| value.is_number()) {
            if !axes.iter().any(|axis: &&str| follows(document, result, name, axis)) {
                axes.push(name.as_str());
            }
        }
    }
    axes
}

/// Whether, among this engine's results, the value of `axis` settles that of `name`.
fn follows(document: &Document, result: &EngineResult, name: &str, axis: &str) -> bool {
    let siblings = || document.results.iter().filter(|it| it.engine == result.engine);
    let agree = |one: &EngineResult, other: &EngineResult, name| {
        one.params.get(name) == other.params.get(name)
    };
    siblings().all(|one| siblings().all(|it| !agree(one, it, axis) || agree(one, it, name)))
}

/// The results that differ only along the axis, each with its place on it.
struct Line<'a> {
    label: String,
    results: Vec<(f64, &'a EngineResult)>,
}

fn lines<'a>(document: &'a Document, axis: &str) -> Vec<Line<'a>> {
    let mut lines: Vec<Line<'a>> = Vec::new();
    for result in &document.results {
        let Some(x) = result.params.get(axis).and_then(|value| value.as_f64()) else { continue };
        let own = document.distinguishing(result);
        let own = own.filter(|(name, _)| !follows(document, result, name, axis));
        let label = result.engine.clone() + &own.map(setting_words).collect::<String>();
        match lines.iter_mut().find(|line| line.label == label) {
            Some(line) => line.results.push((x, result)),
            None => lines.push(Line { label, results: vec![(x, result)] }),
        }
    }
    lines.iter_mut().for_each(|line| line.results.sort_by(|one, other| one.0.total_cmp(&other.0)));
    lines
}

impl Line<'_> {
    fn series(&self, metric: &str) -> Series {
        let points = self.results.iter().filter_map(|&(x, result)| {
            let spread = result.metrics.get(metric)?;
            Some(Point { x, y: spread.median, range: Some((spread.min, spread.max)) })
        });
        Series { label: self.label.clone(), points: points.collect() }
    }
}

/// The horizontal axis counts nines, which stretches the tail.
pub(crate) fn latency(document: &Document) -> Vec<Markup> {
    let series = document.results.iter().map(|result| {
        let steps = result.percentiles.iter().filter(|step| step.quantile < 1.0);
        let points = steps.map(|step| Point {
            x: -(1.0 - step.quantile).log10(),
            // A logarithmic axis has no place for zero.
            y: step.latency_s.max(1e-6),
            range: None,
        });
        Series { label: document.label(result), points: points.collect() }
    });
    let series: Vec<_> = series.collect();
    let Some(nines) = series.iter().flat_map(|it| &it.points).map(|it| it.x).reduce(f64::max)
    else {
        return Vec::new();
    };
    let x_labels = (0..=(nines.ceil() as i32).max(1)).map(|nines| {
        let decimals = (nines - 2).max(0) as usize;
        (f64::from(nines), format!("{:.decimals$}%", 100.0 - 10f64.powi(2 - nines)))
    });
    let title = "Latency by percentile".into();
    vec![Chart { title, metric: "latency_s", x_labels: x_labels.collect(), series }.draw()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::document;
    use super::*;

    #[test]
    fn a_setting_that_follows_the_axis_neither_splits_a_line_nor_becomes_an_axis() {
        let document = document(json!([
            {"engine": "resurge", "params": {"to": 3, "memory": 12}},
            {"engine": "flink", "params": {"to": 3, "during_recovery": false}},
            {"engine": "flink", "params": {"to": 3, "during_recovery": true}},
            {"engine": "resurge", "params": {"to": 1, "memory": 4}},
            {"engine": "flink", "params": {"to": 1, "during_recovery": false}},
            {"engine": "flink", "params": {"to": 1, "during_recovery": true}},
        ]));
        assert_eq!(axes(&document), ["to"]);
        let lines = lines(&document, "to");
        let labels: Vec<_> = lines.iter().map(|line| line.label.as_str()).collect();
        assert_eq!(
            labels,
            ["resurge", "flink during_recovery=false", "flink during_recovery=true"]
        );
        assert!(lines.iter().all(|line| line.results.iter().map(|it| it.0).eq([1.0, 3.0])));
    }
}
