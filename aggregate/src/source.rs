//! The row source that the flags describe.

use std::path::Path;

use resurge::Result;
use resurge::connectors::{DecimalMark, Quoting, RowSource};

use super::flags::{Decimal, Quote, RunFlags, StateFlags};
use super::ledger;
use super::query::Query;

/// How many checkpoints the engine keeps without `--retain`.
const DEFAULT_RETAINED: u64 = 2;

pub(crate) fn of(flags: &RunFlags, files: &[&Path], query: &Query) -> Result<RowSource> {
    let (input, time) = (&flags.input, &flags.time);
    let mut source = RowSource::new(files, &query.keys)
        .numbers(&query.values)
        .tail(input.tail)
        .skip_missing(input.skip_missing)
        .reread_changed(input.reread_changed);
    if let Some(column) = &time.time {
        source = source.time(column).time_format(time.time_format.clone());
    }
    source = time.lateness.into_iter().fold(source, RowSource::lateness);
    source = time.max_jump.into_iter().fold(source, RowSource::max_jump);
    source = time.time_zone.as_deref().into_iter().try_fold(source, RowSource::time_zone)?;
    source = input.encoding.as_deref().into_iter().try_fold(source, RowSource::encoding)?;
    source = input.include.iter().try_fold(source, |source, glob| source.include_glob(glob))?;
    source = input.exclude.iter().try_fold(source, |source, glob| source.exclude_glob(glob))?;
    source = match input.quote {
        Some(Quote::Double) => source.quoting(Quoting::Double),
        Some(Quote::None) => source.quoting(Quoting::None),
        None => source,
    };
    source = match input.decimal {
        Some(Decimal::Point) => source.decimal_mark(DecimalMark::Point),
        Some(Decimal::Comma) => source.decimal_mark(DecimalMark::Comma),
        None => source,
    };
    let StateFlags { state, savepoint_on_stop, from_savepoint, retain, .. } = &flags.state;
    let own_folders = [&flags.out, state, savepoint_on_stop, from_savepoint];
    source = own_folders.into_iter().flatten().fold(source, RowSource::exclude);
    if let Some(folder) = ledger::folder(flags) {
        source = source.ledger(folder, retain.unwrap_or(DEFAULT_RETAINED) as usize);
    }
    Ok(if input.follow { source.follow(input.settle) } else { source })
}
