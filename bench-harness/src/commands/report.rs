//! The `report` command: redraws saved results, and merges them.

use std::path::PathBuf;

use clap::Args;
use resurge_cli::{Failure, Result, output};

use crate::results::{Document, csv, report, table};

#[derive(Args)]
pub(crate) struct ReportFlags {
    /// What one scenario printed with --json. Runs with the same engine and settings are merged
    #[arg(value_name = "FILE.json", required = true)]
    files: Vec<PathBuf>,
    /// Write a self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a row for each run and metric
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write each chart into this folder, as a picture that stands alone
    #[arg(long, value_name = "DIR")]
    svg: Option<PathBuf>,
}

pub(crate) fn run(flags: &ReportFlags) -> Result<()> {
    let (mut document, mut seen) = (Document::read(&flags.files[0], "report")?, Vec::new());
    for path in &flags.files {
        let other = Document::read(path, "report")?;
        // A copy would make each run count twice, and every interval too narrow.
        let runs = serde_json::to_string(&other.results).expect("it is plain data");
        if seen.contains(&runs) {
            resurge_cli::notice!(
                "notice: {} repeats an earlier file, and is left out",
                path.display()
            );
        } else if other.scenario != document.scenario {
            let (path, scenario) = (path.display(), &document.scenario);
            return Err(Failure::new(format!(
                "{path} holds results of {}, and not of {scenario}",
                other.scenario
            ))
            .with_hint("one report for each scenario"));
        } else if !seen.is_empty() {
            if other.host.to_string() != document.host.to_string() {
                resurge_cli::notice!(
                    "warning: {} is from another host: {}",
                    path.display(),
                    other.host
                );
            }
            let commit = |it: &Document| it.provenance.as_ref()?.commit.clone();
            if commit(&other) != commit(&document) {
                resurge_cli::notice!(
                    "warning: {} is from another commit, but runs of one version and setting are merged\n  try: resurge compare",
                    path.display()
                );
            }
            document.merge(other);
        }
        seen.push(runs);
    }
    if seen.len() > 1 || document.results.iter().all(|result| result.baseline.is_none()) {
        document.choose_baselines();
    }
    flags.html.iter().try_for_each(|path| report::write(path, &document))?;
    flags.csv.iter().try_for_each(|path| csv::write(path, &document))?;
    flags.svg.iter().try_for_each(|folder| report::write_pictures(folder, &document))?;
    output::text(&table::render(&document))
}
