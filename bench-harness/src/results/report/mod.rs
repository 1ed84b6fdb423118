//! A result document as one web page, with no scripts and nothing to fetch.

mod chart;
mod curves;
mod failover;
mod growth;
mod timeline;

use std::path::Path;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::style::RGBColor;
use resurge_cli::{Failure, Result};
use serde_json::Value;

use self::chart::Chart;
use super::{Document, EngineResult, Params, Spread, metric, table};

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [u32; 8] =
    [0x0072b2, 0xd55e00, 0x009e73, 0xcc79a7, 0xe69f00, 0x56b4e9, 0xb8ab1a, 0x888888];
/// These have the first colours in every report.
const ENGINES: [&str; 5] = ["resurge", "flink", "timely", "spark", "kafka-streams"];
/// An engine's further modes have its colour, mixed with so much white, or below zero black.
const SHADES: [f64; 5] = [0.0, 0.45, -0.45, 0.7, -0.7];

pub(crate) fn write(path: &Path, document: &Document) -> Result<()> {
    std::fs::write(path, page(document).into_string())
        .map_err(|cause| Failure::io("write", path, cause))
}

/// Writes each chart as a file, named after its title.
pub(crate) fn write_pictures(folder: &Path, document: &Document) -> Result<()> {
    std::fs::create_dir_all(folder).map_err(|cause| Failure::io("create", folder, cause))?;
    let kinds =
        [failover::charts, curves::sweeps, curves::side_by_side, curves::latency, growth::charts];
    let mut names = Vec::new();
    for chart in kinds.iter().flat_map(|charts| charts(document)) {
        let words = chart
            .title
            .split(|it: char| !it.is_ascii_alphanumeric() && it != '_')
            .filter(|it| !it.is_empty());
        let name = Vec::from_iter(words).join("-").to_lowercase();
        let earlier = names.iter().filter(|it| **it == name).count();
        let path = folder.join(if earlier == 0 {
            format!("{name}.svg")
        } else {
            format!("{name}-{}.svg", earlier + 1)
        });
        std::fs::write(&path, chart.picture())
            .map_err(|cause| Failure::io("write", &path, cause))?;
        names.push(name);
    }
    Ok(())
}

fn page(document: &Document) -> Markup {
    let figures = |charts: Vec<Chart>| charts.iter().map(Chart::figure).collect();
    let command = shlex::try_join(document.command.iter().map(String::as_str));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Resurge: " (document.scenario) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { "Resurge: " (document.scenario) }
                p.note {
                    (document.host)
                    @if let Some(provenance) = &document.provenance { "; " (provenance) }
                    @if let Some(seed) = document.order_seed { "; turns as with --order-seed " (seed) }
                }
                @if !document.command.is_empty() { pre { (command.unwrap_or_default()) } }
                @if document.complete == Some(false) { p.failed { (table::INCOMPLETE) } }
                @for result in document.results.iter().filter(|it| !it.failed.is_empty()) {
                    p.failed {
                        b { (document.label(result)) ", failed runs: " (result.failed.len()) ". " }
                        (result.failed[0])
                    }
                }
                (section("Through the fault", failover::NOTE, figures(failover::charts(document))))
                (section("Recovery timeline", timeline::NOTE, timeline::figures(document)))
                (section("Sweeps", curves::SWEEPS_NOTE, figures(curves::sweeps(document))))
                (section("Latency", curves::LATENCY_NOTE, figures(curves::latency(document))))
                (section("Growth", growth::NOTE, figures(growth::charts(document))))
                (results(document))
            }
        }
    }
}

/// A titled section, or nothing if there are no figures.
fn section(title: &str, note: &str, figures: Vec<Markup>) -> Markup {
    html! {
        @if !figures.is_empty() {
            h2 { (title) }
            p.note { (note) }
            div.figures { @for figure in figures { (figure) } }
        }
    }
}

fn results(document: &Document) -> Markup {
    html! {
        h2 { "Results" }
        p.note {
            "A ratio is of the medians, with its 90% confidence interval. A rank test says whether it is more than noise."
        }
        div.beside {
            div {
                @for result in &document.results { (card(document, result)) }
            }
            @if !document.host.limits.is_empty() {
                aside.card {
                    h3 { "This machine’s limits" }
                    p.note { "On one core, just before the first run." }
                    table {
                        @for (name, &value) in &document.host.limits {
                            tr {
                                th { (limit_words(name)) }
                                td.number { (metric::format(name, value)) }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn card(document: &Document, result: &EngineResult) -> Markup {
    let baseline = document.baseline_of(result);
    html! {
        section.card style=(colour_style(colour_of(document, result))) {
            h3 { i.swatch {} (document.readable_label(result)) " " small { "version " (result.version) } }
            @if let Some(baseline) = baseline {
                p.note { "Ratios are to " (document.readable_label(baseline)) "." }
            }
            @if result.metrics.is_empty() {
                p { "No run was completed." }
            } @else {
                table.metrics {
                    tr.head { th { "Metric" } td.number { "Median" } td { "Every run" } td {} }
                    @for (name, spread) in result.metrics_in_reading_order() {
                        tr {
                            th { (name) }
                            td.number { b { (metric::format(name, spread.median)) } }
                            td.note { (runs(name, spread)) }
                            td { (baseline.and_then(|it| table::against(name, result, it)).unwrap_or_default()) }
                        }
                    }
                }
            }
            @if result.audit.records > 0 {
                p.failed[!result.audit.is_clean()] { "Audit: " (result.audit) "." }
            }
            @if let Some(growth) = &result.growth {
                p { "Verdict: " b { (growth.verdict()) } "." }
            }
            details { summary { "Settings" } (settings(&result.params)) }
        }
    }
}

/// A long list is folded away behind its range.
fn runs(name: &str, spread: &Spread) -> Markup {
    let format = |value| metric::format(name, value).replace(' ', "\u{a0}");
    let all: Vec<_> = spread.runs.iter().copied().map(format).collect();
    html! {
        @if all.len() > 10 {
            details {
                summary { (format(spread.min)) " to " (format(spread.max)) }
                (all.join(", "))
            }
        } @else {
            (all.join(", "))
        }
    }
}

fn settings(params: &Params) -> Markup {
    html! {
        ul.settings {
            @for (name, value) in params {
                li {
                    (name) ": "
                    @match value {
                        Value::Object(nested) => (settings(nested)),
                        Value::String(text) => b { (text) },
                        other => b { (other) },
                    }
                }
            }
        }
    }
}

fn limit_words(name: &str) -> String {
    name.trim_end_matches("_bytes_per_s").trim_end_matches("_s").replace('_', " ")
}

/// A result's colour is the same in every chart: its engine's, in the shade of its mode.
fn colour_of(document: &Document, result: &EngineResult) -> RGBColor {
    let mut engines = ENGINES.to_vec();
    let mut modes = Vec::new();
    for other in &document.results {
        if !engines.contains(&&*other.engine) {
            engines.push(&other.engine);
        }
        let mode = curves::line_label(document, other, None);
        if other.engine == result.engine && !modes.contains(&mode) {
            modes.push(mode);
        }
    }
    let engine = engines.iter().take_while(|it| **it != result.engine).count();
    let own = curves::line_label(document, result, None);
    let shade = SHADES[modes.iter().take_while(|it| **it != own).count() % SHADES.len()];
    let mixed = |part: u8| (f64::from(part) * (1.0 - shade.abs()) + 255.0 * shade.max(0.0)) as u8;
    let [_, red, green, blue] = COLOURS[engine % COLOURS.len()].to_be_bytes().map(mixed);
    RGBColor(red, green, blue)
}

/// A colour as a `style` attribute, for the style sheet to use.
fn colour_style(RGBColor(red, green, blue): RGBColor) -> String {
    format!("--colour: #{red:02x}{green:02x}{blue:02x}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    pub(crate) fn document(results: Value) -> Document {
        let results = results.as_array().unwrap().iter().map(|result| {
            let metrics =
                result["metrics"].as_object().into_iter().flatten().map(|(name, it)| {
                    (name.clone(), Spread::of(vec![it.as_f64().unwrap()]).unwrap())
                });
            EngineResult {
                engine: result["engine"].as_str().unwrap().into(),
                params: result["params"].as_object().cloned().unwrap_or_default(),
                metrics: metrics.collect(),
                ..EngineResult::default()
            }
        });
        let empty = json!({"schema": 1, "scenario": "recovery", "results": [],
            "host": {"cpu": "cpu", "cores": 2, "io": "uring", "memory_locked": true}});
        Document { results: results.collect(), ..serde_json::from_value(empty).unwrap() }
    }

    #[test]
    fn the_users_text_stays_text() {
        const TEXT: &str = "<script>a b";
        let mut document = document(json!([
            {"engine": "resurge", "params": {"key": TEXT, "to": 1}, "metrics": {"drained_s": 1}},
            {"engine": "resurge", "params": {"key": "k", "to": 2}, "metrics": {"drained_s": 2}},
        ]));
        document.command = vec!["resurge".into(), TEXT.into()];
        document.results[0].failed.push(TEXT.into());
        let page = page(&document).into_string();
        assert!(!page.contains("<script"));
        assert!(page.contains("<pre>resurge '&lt;script&gt;a b'</pre>"));
    }

    #[test]
    fn zeros_and_results_without_figures_still_draw() {
        let document = document(json!([
            {"engine": "resurge", "params": {"to": 1}, "metrics": {"drained_s": 0}},
            {"engine": "resurge", "params": {"to": 2}, "metrics": {"drained_s": 0}},
            {"engine": "flink"},
        ]));
        let page = page(&document).into_string();
        assert!(page.contains("<svg") && page.contains("No run was completed"));
        assert!(!page.contains("NaN") && !page.contains("inf%"));
    }
}
