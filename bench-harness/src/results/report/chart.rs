//! A line chart in SVG. Places are percentages, so it fits any width and its text keeps its size.

use maud::{Markup, html};

use super::colour;
use crate::results::metric;

/// Values that span more than this factor get a logarithmic axis.
const LINEAR_SPAN: f64 = 30.0;
/// The least distance between two labels on the horizontal axis, in percent.
const LABEL_GAP: f64 = 19.0;

pub struct Series {
    pub label: String,
    pub points: Vec<Point>,
}

pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The lowest and the highest run.
    pub range: Option<(f64, f64)>,
}

pub struct Chart<'a> {
    pub title: String,
    /// Gives the vertical axis its unit.
    pub metric: &'a str,
    /// Rising, and the ends of the horizontal axis.
    pub x_labels: Vec<(f64, String)>,
    pub series: Vec<Series>,
}

impl Chart<'_> {
    pub fn draw(&self) -> Markup {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let across = Scale::between(self.x_labels.iter().map(|(x, _)| *x));
        let ends = points().flat_map(|it| <[f64; 2]>::from(it.range.unwrap_or((it.y, it.y))));
        let (up, y_ticks) = Scale::between(ends).rounded(self.metric.contains("_bytes"));
        let x = |value| format!("{:.2}%", across.percent(value));
        let y = |value| format!("{:.2}%", 100.0 - up.percent(value));
        let mut free_from = 0.0;
        let x_labels = self.x_labels.iter().filter(|(value, _)| {
            let has_room = across.percent(*value) >= free_from;
            if has_room {
                free_from = across.percent(*value) + LABEL_GAP;
            }
            has_room
        });
        html! {
            figure.card {
                figcaption { (self.title) @if up.logarithmic { " " small { "logarithmic" } } }
                div.plot { svg role="img" aria-label=(self.title) {
                    @for tick in y_ticks {
                        line.grid x1="0" x2="100%" y1=(y(tick)) y2=(y(tick)) {}
                        text x="-8" y=(y(tick)) dy="4" text-anchor="end" {
                            @if tick == 0.0 { "0" } @else { (metric::format(self.metric, tick)) }
                        }
                    }
                    @for (value, label) in x_labels {
                        line.grid x1=(x(*value)) x2=(x(*value)) y1="0" y2="100%" {}
                        text x=(x(*value)) y="100%" dy="20" text-anchor="middle" { (label) }
                    }
                    @for (index, series) in self.series.iter().enumerate() {
                        g.(colour(index)) {
                            @for (from, to) in series.points.iter().zip(series.points.iter().skip(1)) {
                                line x1=(x(from.x)) y1=(y(from.y)) x2=(x(to.x)) y2=(y(to.y)) {}
                            }
                            @for point in &series.points {
                                @if let Some((low, high)) = point.range {
                                    line x1=(x(point.x)) x2=(x(point.x)) y1=(y(low)) y2=(y(high)) {}
                                    circle cx=(x(point.x)) cy=(y(point.y)) r="4" {
                                        title { (metric::format(self.metric, point.y)) }
                                    }
                                }
                            }
                        }
                    }
                } }
                ul.legend {
                    @for (index, series) in self.series.iter().enumerate() {
                        @if !series.points.is_empty() {
                            li.(colour(index)) { i.swatch {} (series.label) }
                        }
                    }
                }
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Scale {
    low: f64,
    high: f64,
    logarithmic: bool,
}

impl Scale {
    fn between(values: impl Iterator<Item = f64>) -> Self {
        let ends = (f64::INFINITY, f64::NEG_INFINITY);
        let (low, high) = values.fold(ends, |(low, high), it| (low.min(it), high.max(it)));
        Self { low, high, logarithmic: low > 0.0 && high > low * LINEAR_SPAN }
    }

    /// Widens the scale to round ticks. A linear one takes in zero.
    fn rounded(self, binary: bool) -> (Self, Vec<f64>) {
        let ticks: Vec<_> = if self.logarithmic {
            let base: f64 = if binary { 32.0 } else { 10.0 };
            let powers = self.low.log(base).floor() as i32..=self.high.log(base).ceil() as i32;
            powers.map(|power| base.powi(power)).collect()
        } else {
            let (low, high) = (self.low.min(0.0), self.high.max(0.0));
            let least = if high > low { (high - low) / 5.0 } else { 1.0 };
            let decade = 10f64.powf(least.log10().floor());
            let decimal = [1.0, 2.0, 5.0].map(|it| it * decade).into_iter().find(|it| *it >= least);
            let step = match binary {
                true => least.log2().ceil().max(0.0).exp2(),
                false => decimal.unwrap_or(10.0 * decade),
            };
            let steps = (low / step).floor() as i32..=((high / step).ceil() as i32).max(1);
            steps.map(|steps| f64::from(steps) * step).collect()
        };
        (Self { low: ticks[0], high: ticks[ticks.len() - 1], ..self }, ticks)
    }

    fn percent(self, value: f64) -> f64 {
        let place = |value: f64| if self.logarithmic { value.ln() } else { value };
        100.0 * (place(value) - place(self.low)) / (place(self.high) - place(self.low))
    }
}
