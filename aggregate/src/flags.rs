//! The flags of `resurge run`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, ValueEnum};
use resurge::connectors::TimeFormat;
use resurge_cli::{EngineFlags, units};

use super::kafka_flags::{Address, KafkaFlags};
use super::window::Size;

#[derive(Args)]
pub struct RunFlags {
    /// CSV, TSV or JSON Lines files, gzipped or not, folders of them, or kafka://HOST:PORT/TOPIC
    #[arg(value_name = "INPUT", required = true)]
    pub(crate) inputs: Vec<PathBuf>,
    /// The columns to group by: a,b or "with, comma" or nested.member [default: one total]
    #[arg(long, value_name = "COL")]
    pub(crate) key: Vec<String>,
    /// A list of count, sum:COL, min:COL, max:COL and mean:COL
    #[arg(long, value_name = "LIST", default_value = "count")]
    pub(crate) agg: Vec<String>,
    /// When a key's values are written
    #[arg(long, value_name = "WHEN", default_value = "final")]
    pub(crate) emit: Emit,
    /// Write DIR/part-* or a topic, and resume after a crash [default: print a table, store nothing]
    #[arg(long, value_name = "DIR|kafka://…", value_parser = folder_or_topic())]
    pub(crate) out: Option<PathBuf>,
    /// The format of the parts
    #[arg(long, value_name = "FORMAT", default_value = "jsonl", requires = "out")]
    pub(crate) format: Format,
    /// Keep each part open across checkpoints, until it has this size
    #[arg(long, value_name = "SIZE", requires = "out", value_parser = units::size)]
    pub(crate) roll_size: Option<u64>,
    /// Keep each part open across checkpoints, until its first row is this old
    #[arg(long, value_name = "DURATION", requires = "out", value_parser = units::duration)]
    pub(crate) roll_age: Option<Duration>,
    /// Slow the keyed stage, all tasks together, to cause back-pressure
    #[arg(long, value_name = "RECORDS_PER_S", value_parser = units::positive_count)]
    pub(crate) throttle: Option<u64>,
    #[command(flatten)]
    pub(crate) input: InputFlags,
    #[command(flatten)]
    pub(crate) time: TimeFlags,
    #[command(flatten)]
    pub(crate) state: StateFlags,
    #[command(flatten)]
    pub(crate) kafka: KafkaFlags,
    #[command(flatten)]
    pub(crate) engine: EngineFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Input")]
pub(crate) struct InputFlags {
    /// What to do about a row that cannot be read
    #[arg(long, value_name = "ACTION", default_value = "stop")]
    pub on_bad_row: OnBadRow,
    /// What stands before a number's fraction [default: told from each file's numbers]
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<Decimal>,
    /// The encoding of the files, such as shift_jis [default: UTF-8, UTF-16 or Windows-1252]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// What a double quote in CSV means [default: double, with a check for stray ones]
    #[arg(long, value_name = "KIND")]
    pub quote: Option<Quote>,
    /// Read only those files of a folder that match, as in '*.csv'; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave out the files and subfolders of a folder that match; may be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Go on without a file that the job knew and that has gone
    #[arg(long, requires = "out")]
    pub skip_missing: bool,
    /// Read a followed file again from its start if it was truncated or rewritten, and has no copy
    #[arg(long, requires = "out")]
    pub reread_changed: bool,
    /// Keep watching the inputs for new files and rows, until SIGINT or SIGTERM
    #[arg(long, requires = "out")]
    pub follow: bool,
    /// Read a followed file's whole lines as they arrive, without waiting for it to be complete
    #[arg(long, requires = "follow")]
    pub tail: bool,
    /// How long a followed file must be left alone before it is read
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "follow")]
    #[arg(value_parser = units::duration)]
    pub settle: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "Windows")]
pub(crate) struct TimeFlags {
    /// The column that holds each row's time
    #[arg(long, value_name = "COL", requires = "window")]
    pub time: Option<String>,
    /// Group by tumbling windows of this size too, such as 10s, 1h, 1d, 1w or 1mo
    #[arg(long, value_name = "SIZE", requires = "time", value_parser = Size::parse)]
    pub window: Option<Size>,
    /// The zone whose clock cuts the windows, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "time")]
    pub window_zone: Option<String>,
    /// A row further ahead than this of its file's newest time is a bad row
    #[arg(long, value_name = "DURATION", requires = "time", value_parser = units::duration)]
    pub max_jump: Option<Duration>,
    /// Put a row in OUT/late/ if its file has had one newer by more than this [default: never]
    #[arg(long, value_name = "DURATION", requires = "time", value_parser = units::duration)]
    pub lateness: Option<Duration>,
    /// day-first, month-first, seconds, milliseconds, spreadsheet, or a pattern such as %Y%m%d
    #[arg(long, value_name = "FORMAT", default_value = "auto", requires = "time")]
    pub time_format: TimeFormat,
    /// The zone of times without an offset, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", requires = "time")]
    pub time_zone: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "State")]
pub(crate) struct StateFlags {
    /// Where checkpoints are kept [default: OUT/.state]
    #[arg(long, value_name = "DIR|s3://…", requires = "out")]
    pub state: Option<PathBuf>,
    /// On SIGINT or SIGTERM, finish the rows in flight and write a savepoint to this new folder
    #[arg(long, value_name = "DIR", requires = "out")]
    pub savepoint_on_stop: Option<PathBuf>,
    /// Start from a savepoint. Repeating the command resumes, and does not go back again
    #[arg(long, value_name = "DIR", requires = "out")]
    pub from_savepoint: Option<PathBuf>,
    /// Go back to a retained checkpoint, and publish again what came after it
    #[arg(long, value_name = "ID", requires = "out", conflicts_with = "from_savepoint")]
    pub from_checkpoint: Option<u64>,
    /// How many checkpoints to keep [default: 2]
    #[arg(long, value_name = "N", requires = "out", value_parser = units::count_up_to::<100_000>)]
    pub retain: Option<u64>,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub(crate) enum Emit {
    /// One row per key and window, at its end
    Final,
    /// One row per input row, with its key's running values
    Updates,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Jsonl,
    Csv,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub(crate) enum OnBadRow {
    /// Stop with its file, line and cause
    Stop,
    /// Put those in OUT/rejected/ and go on
    SetAside,
}

#[derive(ValueEnum, Clone, Copy, Debug)]
pub(crate) enum Decimal {
    /// As in 1,234.5
    Point,
    /// As in 1.234,5
    Comma,
}

#[derive(ValueEnum, Clone, Copy, Debug, PartialEq)]
pub(crate) enum Quote {
    /// It encloses a field, which may span lines
    Double,
    /// It is text
    None,
}

/// A URL would otherwise become a folder named `s3:`.
fn folder_or_topic() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        match path.to_string_lossy().contains("://") && !Address::is_meant(&path) {
            true => Err("it must be a local or mounted folder, or kafka://HOST:PORT/TOPIC"),
            false => Ok(path),
        }
    })
}
