//! The `compare` command: two result documents side by side, and a gate for CI.

use std::path::PathBuf;

use clap::Args;
use comfy_table::{CellAlignment, Table, presets};
use resurge_cli::{Failure, Result, output};
use serde::Serialize;
use serde_json::{Value, json};

use crate::results::metric::{self, Better};
use crate::results::statistics::{Evidence, Ratio, evidence, is_glaring};
use crate::results::{Document, EngineResult, Spread};

#[derive(Args)]
pub(crate) struct CompareFlags {
    /// What a scenario printed with --json before the change
    #[arg(value_name = "OLD.json")]
    old: PathBuf,
    /// The same after it
    #[arg(value_name = "NEW.json")]
    new: PathBuf,
    /// Exit with 1 on a worse metric, a missing result, or a failed run or audit
    #[arg(long)]
    fail_on_regression: bool,
    /// How far a median must move to count
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = fraction)]
    threshold: f64,
    /// The metrics that gate [default: all]. Fewer make each test more sensitive
    #[arg(long = "metric", value_name = "LIST", value_delimiter = ',')]
    metrics: Vec<String>,
    /// Print the verdicts as JSON
    #[arg(long)]
    json: bool,
}

impl CompareFlags {
    fn gates(&self, metric: &str) -> bool {
        self.metrics.is_empty() || self.metrics.iter().any(|name| name == metric)
    }
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let percent = text.strip_suffix('%').unwrap_or(text).parse::<f64>().ok();
    let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
    percent.map(|percent| percent / 100.0).ok_or("expected a percentage such as 10%")
}

pub(crate) fn run(flags: &CompareFlags) -> Result<()> {
    let (old, new) =
        (Document::read(&flags.old, "compare")?, Document::read(&flags.new, "compare")?);
    if old.scenario != new.scenario {
        return Err(Failure::new(format!(
            "{} holds results of {}, but {} of {}",
            flags.old.display(),
            old.scenario,
            flags.new.display(),
            new.scenario
        ))
        .with_hint("two runs of one scenario"));
    }
    let (old_host, new_host) = (old.host.to_string(), new.host.to_string());
    if old_host != new_host {
        resurge_cli::notice!("warning: the hosts differ\n  old: {old_host}\n  new: {new_host}");
    }
    let metrics = || old.results.iter().flat_map(|result| &result.metrics);
    if let Some(unknown) = flags.metrics.iter().find(|name| metrics().all(|(it, _)| it != *name)) {
        return Err(Failure::usage(format!("{} has no metric {unknown:?}", flags.old.display()))
            .with_hint("the names that `compare` lists without --metric"));
    }
    let is_tested = |(name, runs): &(&String, &Spread)| {
        flags.gates(name) && metric::better(name) != Better::Neither && runs.min < runs.max
    };
    let (tests, (text, verdicts, regressions)) =
        (metrics().filter(is_tested).count(), Default::default());
    let mut comparison = Comparison { flags, tests, text, verdicts, regressions };
    comparison.add_documents(&old, &new);
    let is_scant = |result: &EngineResult| result.metrics.values().any(|it| it.runs.len() < 3);
    if old.results.iter().chain(&new.results).any(is_scant)
        || comparison
            .verdicts
            .iter()
            .any(|it| it["verdict"] == json!(Verdict::TooFewRuns) && it["gates"] == true)
    {
        resurge_cli::notice!(
            "warning: there are too few runs to tell some changes from noise\n  try: --runs 7 or more, or --metric"
        );
    }
    if flags.json {
        output::json(
            &json!({"verdicts": comparison.verdicts, "regressions": comparison.regressions}),
        )?;
    } else {
        output::text(comparison.text.trim_start())?;
    }
    if flags.fail_on_regression && !comparison.regressions.is_empty() {
        return Err(Failure::new(comparison.regressions.join("\nerror: ")));
    }
    Ok(())
}

struct Comparison<'a> {
    flags: &'a CompareFlags,
    /// How many metrics could differ by chance, in all results together.
    tests: usize,
    text: String,
    verdicts: Vec<Value>,
    regressions: Vec<String>,
}

impl Comparison<'_> {
    fn add_documents(&mut self, old: &Document, new: &Document) {
        if old.results.is_empty() {
            self.flag(&old.scenario, "the old file has no results");
        }
        if new.complete == Some(false) {
            self.flag(&new.scenario, "the new file is incomplete: not every planned run was made");
        }
        if old.complete == Some(false) {
            resurge_cli::notice!(
                "warning: the old file is incomplete: not every planned run was made"
            );
        }
        let mut unmatched: Vec<_> = new.results.iter().collect();
        for before in &old.results {
            let label = old.label(before);
            self.text += &format!("\n{label}\n");
            let Some(after) = take_counterpart(&mut unmatched, before, |it| new.label(it) == label)
            else {
                self.flag(&label, "the new file has no such result");
                continue;
            };
            self.add_metrics(&label, before, after);
            let changed = changed_settings(before, after);
            if !changed.is_empty() {
                let changed = changed.join(", ");
                self.flag(&label, &format!("the new result has other settings: {changed}"));
            }
            self.add_failures(&label, after);
        }
        for after in unmatched {
            let label = new.label(after);
            self.text += &format!("\n{label}\n only in the new file\n");
            self.add_failures(&label, after);
        }
    }

    fn add_metrics(&mut self, label: &str, before: &EngineResult, after: &EngineResult) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(["metric", "old", "new", "change", ""]);
        for (name, old) in before.metrics_in_reading_order() {
            let (was, gates) = (metric::format(name, old.median), self.flags.gates(name));
            let Some(new) = after.metrics.get(name) else {
                self.regressions.extend(gates.then(|| format!("{label}: {name} is missing")));
                self.verdicts.push(
                    json!({"result": label, "metric": name, "gates": gates, "verdict": "missing"}),
                );
                table.add_row([name, &was, "", "", "MISSING"]);
                continue;
            };
            let is = metric::format(name, new.median);
            let verdict = judge(name, old, new, self.flags.threshold, self.tests);
            self.verdicts.push(json!({
                "result": label, "metric": name, "gates": gates, "verdict": verdict,
                "old": old.median, "new": new.median, "ratio": Ratio::of(new, old),
            }));
            if verdict == Verdict::Worse && gates {
                self.regressions.push(format!("{label}: {name} went from {was} to {is}"));
            }
            let change = Some(change(old, new) * 100.0).filter(|percent| percent.is_finite());
            let change = change.map_or(String::new(), |percent| format!("{percent:+.1}%"));
            table.add_row([name, &was, &is, &change, verdict.words()]);
        }
        for column in table.column_iter_mut().skip(1).take(3) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        if before.metrics.is_empty() {
            self.flag(label, "the old result has no figures");
        } else {
            self.text += &format!("{}\n", table.trim_fmt());
        }
    }

    fn add_failures(&mut self, label: &str, after: &EngineResult) {
        if !after.audit.is_clean() {
            self.flag(label, &format!("the audit failed: {}", after.audit));
        } else if let Some(cause) = after.failed.first() {
            self.flag(label, &format!("a run failed: {}", cause.lines().next().unwrap_or("")));
        }
    }

    fn flag(&mut self, label: &str, problem: &str) {
        self.text += &format!(" FAILED: {problem}\n");
        self.regressions.push(format!("{label}: {problem}"));
    }
}

/// Removes and returns the candidate with the same settings, or else the one that holds the same
/// place in its sweep.
fn take_counterpart<'a>(
    candidates: &mut Vec<&'a EngineResult>,
    before: &EngineResult,
    has_same_label: impl Fn(&EngineResult) -> bool,
) -> Option<&'a EngineResult> {
    let alike = candidates.iter().enumerate().filter(|(_, after)| {
        after.engine == before.engine && changed_settings(before, after).is_empty()
    });
    let index = alike.min_by_key(|(_, after)| after.params.len()).map(|(index, _)| index);
    let index = index.or_else(|| candidates.iter().position(|after| has_same_label(after)))?;
    Some(candidates.remove(index))
}

/// A setting that the old result lacks had its default. One with no known default is not looked at,
/// since a newer build may record more about the same run.
fn changed_settings<'a>(before: &'a EngineResult, after: &'a EngineResult) -> Vec<&'a str> {
    let changed =
        before.params.iter().filter(|(name, value)| after.params.get(*name) != Some(value));
    let added = after.params.iter().filter(|(name, value)| {
        !before.params.contains_key(*name) && default_of(name).is_some_and(|it| it != **value)
    });
    changed.chain(added).map(|(name, _)| name.as_str()).collect()
}

/// The default of a setting that a result may lack. It is null if it is recorded only when given.
fn default_of(setting: &str) -> Option<Value> {
    Some(match setting {
        "key_distribution" => "turn".into(),
        "restore" => "lazy".into(),
        "cache" => "warm".into(),
        "collector" => "g1".into(),
        "pause_sources" | "premade" => false.into(),
        "processes" => 1.into(),
        "state_memory" | "state_size" | "state" | "throttle" | "stall_s" => Value::Null,
        _ => return None,
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Better,
    Worse,
    WithinNoise,
    TooFewRuns,
    UnderThreshold,
    NotJudged,
}

impl Verdict {
    fn words(self) -> &'static str {
        match self {
            Self::Better => "better",
            Self::Worse => "WORSE",
            Self::WithinNoise => "within noise",
            Self::TooFewRuns => "too few runs to tell",
            Self::UnderThreshold => "under the threshold",
            Self::NotJudged => "",
        }
    }
}

fn judge(name: &str, old: &Spread, new: &Spread, threshold: f64, tests: usize) -> Verdict {
    // A gate that has one or two runs must still stop a glaring regression.
    let evidence = if is_glaring(old, new) { Evidence::Differs } else { evidence(old, new, tests) };
    match (metric::better(name), new.median > old.median) {
        (Better::Neither, _) => Verdict::NotJudged,
        _ if evidence == Evidence::Noise => Verdict::WithinNoise,
        _ if change(old, new).abs() <= threshold => Verdict::UnderThreshold,
        _ if evidence == Evidence::TooFewRuns => Verdict::TooFewRuns,
        (Better::Higher, true) | (Better::Lower, false) => Verdict::Better,
        _ => Verdict::Worse,
    }
}

/// The change as a fraction of the old median. It is infinite if that median was zero.
fn change(old: &Spread, new: &Spread) -> f64 {
    (new.median - old.median) / old.median.abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(name: &str, old: &[f64], new: &[f64]) -> Verdict {
        judge(name, &Spread::of(old.to_vec()).unwrap(), &Spread::of(new.to_vec()).unwrap(), 0.1, 1)
    }

    #[test]
    fn a_change_needs_both_the_threshold_and_ranges_apart() {
        let old = [0.99, 1.0, 1.01];
        assert_eq!(judged("drained_s", &old, &[1.2, 1.2, 1.3]), Verdict::Worse);
        assert_eq!(judged("drained_s", &old, &[1.0, 1.4, 1.6]), Verdict::WithinNoise);
        assert_eq!(judged("drained_s", &[1.0], &[2.0]), Verdict::Worse);
        assert_eq!(judged("drained_s", &old, &[1.05, 1.05, 1.3]), Verdict::UnderThreshold);
        assert_eq!(judged("records_per_s", &old, &[1.2, 1.2, 1.3]), Verdict::Better);
        assert_eq!(judged("records_per_s", &old, &[0.5, 0.5, 0.6]), Verdict::Worse);
        assert_eq!(judged("in_flight_bytes", &old, &[2.0; 3]), Verdict::NotJudged);
    }

    #[test]
    fn anything_is_worse_than_nothing_and_nothing_equals_nothing() {
        assert_eq!(judged("spilled_bytes", &[0.0; 3], &[1.0; 3]), Verdict::Worse);
        assert_eq!(judged("spilled_bytes", &[0.0; 3], &[0.0; 3]), Verdict::WithinNoise);
    }
}
