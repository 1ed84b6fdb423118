//! `resurge inspect`: lists a state folder's checkpoints, and checks them for damage.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use comfy_table::{CellAlignment, Table, presets};
use jiff::Timestamp;
use resurge::{CheckpointInfo, OperatorInfo, TypeInfo};
use resurge_cli::{Failure, Result, output};
use serde_json::json;

#[derive(Args)]
pub(crate) struct InspectFlags {
    /// A state folder, such as OUT/.state or s3://BUCKET/PREFIX. A job may be running on it
    #[arg(value_name = "STATE")]
    state: PathBuf,
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
    /// Read every checksum, and exit with status 1 on damage or if a running job keeps overtaking the reading
    #[arg(long)]
    verify: bool,
}

pub(crate) fn run(flags: &InspectFlags) -> Result<()> {
    let checkpoints = resurge::inspect(&flags.state)?;
    if flags.json {
        output::json(&json!({ "checkpoints": checkpoints }))?;
    } else if checkpoints.is_empty() {
        resurge_cli::notice!("{} holds no checkpoint", flags.state.display());
        let nested = flags.state.join(".state");
        if nested.is_dir() {
            resurge_cli::notice!("  try: resurge inspect {}", nested.display());
        }
    } else {
        output::text(&table(&checkpoints))?;
        checkpoints.last().into_iter().try_for_each(|latest| output::text(&operators(latest)))?;
    }
    if flags.verify && checkpoints.is_empty() {
        return Err(Failure::new("there is nothing to verify"));
    } else if flags.verify {
        resurge::verify(&flags.state)?;
        resurge_cli::notice!("every checksum is right");
    }
    Ok(())
}

fn table(checkpoints: &[CheckpointInfo]) -> String {
    let header =
        ["checkpoint", "parallelism", "in flight", "state", "written", "began", "took", "taken"];
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for checkpoint in checkpoints {
        let sizes = [checkpoint.in_flight_bytes, checkpoint.state_bytes, checkpoint.written_bytes];
        let mut row = vec![checkpoint.id.to_string(), checkpoint.parallelism.to_string()];
        row.extend(sizes.map(|bytes| ByteSize(bytes).to_string()));
        row.extend([began(checkpoint), took(checkpoint)].map(|time| time.unwrap_or("-".into())));
        row.push(String::from(match (checkpoint.finished, checkpoint.during_recovery) {
            (true, _) => "at the end",
            (false, true) => "during recovery",
            (false, false) => "while running",
        }));
        table.add_row(row);
    }
    for column in table.column_iter_mut().take(header.len() - 1) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table.trim_fmt() + "\n"
}

/// Each operator's sizes, with its stored types below them.
fn operators(checkpoint: &CheckpointInfo) -> String {
    let mut text = format!("\ncheckpoint {} holds:\n", checkpoint.id);
    for OperatorInfo { name, in_flight_bytes, state_bytes, windows, types, .. } in
        &checkpoint.operators
    {
        let (in_flight, state) = (ByteSize(*in_flight_bytes), ByteSize(*state_bytes));
        text += &format!("  {name:?}: {in_flight} in flight, {state} of state\n");
        text.extend(windows.iter().map(|windows| format!("    windows: {windows}\n")));
        for TypeInfo { role, shape, is_older, migrations, .. } in types {
            text += &format!("    {}{role}: {shape}", if *is_older { "older " } else { "" });
            text.extend(migrations.iter().map(|label| format!(", needs the migration {label:?}")));
            text.push('\n');
        }
    }
    text
}

fn began(checkpoint: &CheckpointInfo) -> Option<String> {
    Some(format!("{:.0}", Timestamp::from_millisecond(checkpoint.began_ms?).ok()?))
}

fn took(checkpoint: &CheckpointInfo) -> Option<String> {
    let milliseconds = checkpoint.completed_ms?.checked_sub(checkpoint.began_ms?)?;
    Some(format!("{:.3} s", Duration::from_millis(milliseconds.try_into().ok()?).as_secs_f64()))
}
