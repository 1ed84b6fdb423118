//! `run` as one of several processes that a launcher has started.

use std::collections::BTreeSet;

use resurge::Cluster;
use resurge_cli::{EngineFlags, Failure, Result};

use super::flags::RunFlags;

/// `None` if this is the job's only process.
pub(crate) fn cluster(flags: &RunFlags) -> Result<Option<Cluster>> {
    let processes = flags.engine.processes;
    if processes > 1 {
        return Err(Failure::usage("`run` does not start processes; a launcher does")
            .with_hint(format!("mpirun -n {processes} resurge run ..., without --processes")));
    }
    let Some(cluster) = Cluster::from_env().map_err(super::as_usage)? else { return Ok(None) };
    let (rank, size) = (cluster.rank(), cluster.size());
    if rank >= size {
        return Err(Failure::usage(format!("there is no rank {rank} among {size} processes"))
            .with_hint("ranks counted from 0"));
    }
    if size > 1 && flags.out.is_none() {
        let message = format!("this is one of {size} processes, which cannot print one table");
        return Err(Failure::usage(message).with_hint("--out with a folder that all can reach"));
    }
    let shared = EngineFlags { processes: size, ..flags.engine.clone() };
    shared.check_shared("--parallelism", shared.tasks())?;
    Ok((size > 1).then(|| cluster.agree_on(reading_flags(flags))))
}

/// The flags that decide which rows are read and how, and that the query's identity lacks.
fn reading_flags(flags: &RunFlags) -> String {
    let (input, time) = (&flags.input, &flags.time);
    // Hosts may reach one input by different paths.
    let name = |path| std::path::absolute(path).ok()?.file_name().map(ToOwned::to_owned);
    let names = BTreeSet::from_iter(flags.inputs.iter().filter_map(name));
    let words = [
        Some(format!("the inputs {names:?}")),
        (!input.include.is_empty()).then(|| format!("--include {:?}", input.include)),
        (!input.exclude.is_empty()).then(|| format!("--exclude {:?}", input.exclude)),
        input.skip_missing.then(|| "--skip-missing".to_owned()),
        input.reread_changed.then(|| "--reread-changed".to_owned()),
        Some(if input.follow { "--follow" } else { "no --follow" }.to_owned()),
        input.tail.then(|| "--tail".to_owned()),
        input.decimal.map(|mark| format!("--decimal {mark:?}")),
        input.quote.map(|quote| format!("--quote {quote:?}")),
        input.encoding.as_ref().map(|name| format!("--encoding {name}")),
        time.time.as_ref().map(|_| format!("--time-format {:?}", time.time_format)),
        time.max_jump.map(|jump| format!("--max-jump {jump:?}")),
    ];
    Vec::from_iter(words.into_iter().flatten()).join(" ")
}
