//! What each process held as its work went on.

use maud::Markup;

use super::chart::{Chart, Point, Series};
use crate::results::{Document, metric};

pub(super) const NOTE: &str = "Each curve is one run's, and shows the change since before the first work. \
    Slopes are fitted to the last three quarters.";

/// A chart per reading and result, since one leak would flatten every other curve.
pub(crate) fn figures(document: &Document) -> Vec<Markup> {
    let mut figures = Vec::new();
    for result in &document.results {
        let Some(growth) = &result.growth else { continue };
        for (name, curve) in &growth.curves {
            let (Some(&(_, start)), Some(&(end, _))) = (curve.first(), curve.last()) else {
                continue;
            };
            let points = curve.iter().map(|&(x, y)| Point { x, y: y - start, range: None });
            let label = |x| (x, metric::three_digits(x));
            let chart = Chart {
                title: format!("{name} by {}s", growth.unit),
                metric: name,
                x_labels: [0.0, (end / 2.0).round(), end].map(label).to_vec(),
                series: vec![Series { label: document.label(result), points: points.collect() }],
            };
            figures.push(chart.draw());
        }
    }
    figures
}
